"""A result on its way to the step that reads it."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any, get_type_hints

from pydantic import (
    PydanticUserError,
    Secret,
    SecretBytes,
    SecretStr,
    TypeAdapter,
    ValidationError,
)
from pydantic_core import from_json

from apexq.errors import InvalidJob
from apexq.jobs import details
from apexq.jobs.hidden import Hidden
from apexq.jobs.values import JSON_CONFIG, Codec, explain, json_of, signature_of


class ResultCodec:
    """Keeps the type that a method is annotated to return. What that leaves untyped becomes JSON.

    It is stored in a list of one, since pydantic takes no config for a model that stands alone.
    """

    def __init__(self, method: Callable[..., object] | None, name: str) -> None:
        self._method, self._what = method, f"The result of {name}"

    def dump(self, value: object, as_json: str) -> str:
        """Raises InvalidJob if the reader would get something else without noticing.

        Only the reader complains of a misfit, so a corrected annotation and a retry will do.
        """
        with suppress(Exception):
            if self._typed:
                return self._typed.dump([value])
        if from_json(as_json) != value and (hidden := _hidden_part(value)):
            raise InvalidJob(
                f"{self._what} has {hidden}, which would not reach the step that reads it. "
                f"Return an id or a name, and look the value up there."
            )
        return f"[{as_json}]"

    def load(self, stored: str) -> Any:
        try:
            return (self._typed.load(stored) if self._typed else json_of(stored))[0]
        except (ValidationError, NameError, PydanticUserError) as error:
            why = explain(error) if isinstance(error, ValidationError) else f"{error}."
            raise InvalidJob(
                f"{self._what} does not fit its return annotation: {why} Fix that, and retry."
            ) from None

    @cached_property
    def hidden(self) -> Hidden:
        try:
            return Hidden.of(_return_annotation(self._method) if self._method else Any)
        except Exception:  # only a step that reads the result needs its annotation to work
            return Hidden()

    @cached_property
    def _typed(self) -> Codec[list[Any]] | None:
        returns = _return_annotation(self._method) if self._method else Any
        if returns in (inspect.Signature.empty, Any, object):
            return None
        return Codec(TypeAdapter(list[returns], config=JSON_CONFIG), self._what)  # type: ignore[valid-type]


def _hidden_part(value: object) -> str | None:
    """Describes something in the value that its JSON masks or leaves out, if anything is."""
    if isinstance(value, Secret | SecretStr | SecretBytes):
        return f"a {type(value).__name__}"
    for name, field in getattr(type(value), "__pydantic_fields__", {}).items():
        exclude_if = getattr(field, "exclude_if", None)  # which is new in pydantic 2.12
        is_excluded = field.exclude or (exclude_if and exclude_if(getattr(value, name)))
        if is_excluded and getattr(value, name) != field.get_default():
            return f"the excluded field {name!r}"
    parts = (_hidden_part(part) for _, part in details.parts_of(value))
    return next(filter(None, parts), None)


def _return_annotation(method: Callable[..., object]) -> Any:
    """Alone, since the type of a parameter may be imported only for type checkers."""

    def only_returning() -> None: ...

    only_returning.__annotations__ = {"return": signature_of(method).return_annotation}
    namespace = getattr(inspect.unwrap(method), "__globals__", {})
    return get_type_hints(only_returning, namespace, include_extras=True)["return"]
