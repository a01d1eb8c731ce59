"""Turns users' values into JSON, but only if they come back equal."""

import dataclasses
from typing import Any, Generic, TypeVar

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError

from apexq.errors import InvalidJob

T = TypeVar("T")

JSON_CONFIG = ConfigDict(
    ser_json_bytes="base64", val_json_bytes="base64", ser_json_inf_nan="constants"
)

_FIX = (
    "Untyped values must be plain JSON: declare a type such as datetime, Decimal or a pydantic "
    "model. For a database object or a secret, pass its id or name and look it up in the job."
)


class Codec(Generic[T]):
    def __init__(self, adapter: TypeAdapter[T], what: str) -> None:
        self._adapter = adapter
        self._what = what

    def dump(self, value: T) -> str:
        try:
            stored = self._adapter.serializer.to_json(value, round_trip=True, warnings=False)
            returned = self.load(stored)
        except ValidationError as error:
            raise self._refusal(explain(error)) from None
        except ValueError as error:  # also pydantic's error for an unknown type
            raise self._refusal(f"{error}.") from None
        # Of a job, only the fields travel; its private attributes belong to one step.
        if returned != value and not (
            isinstance(value, BaseModel) and _same_fields(value, returned)
        ):
            raise self._refusal(_first_difference(value, returned, ""))
        return stored.decode()

    def load(self, stored: str | bytes) -> T:
        loaded: T = self._adapter.validator.validate_json(stored, by_name=True)
        return loaded

    def _refusal(self, cause: str) -> InvalidJob:
        return InvalidJob(f"{self._what} cannot be stored: {cause} {_FIX}")


def plain_json(what: str) -> Codec[Any]:
    return Codec(_ANY, what)


_ANY: TypeAdapter[Any] = TypeAdapter(Any, config=JSON_CONFIG)


def explain(error: ValidationError) -> str:
    """Pydantic's first complaints, without the values, which may be large or secret."""
    return " ".join(
        f"{'.'.join(map(str, problem['loc'])) or 'the value'}: {problem['msg']}."
        for problem in error.errors()[:3]
    )


def _same_fields(sent: BaseModel, returned: object) -> bool:
    return type(sent) is type(returned) and _parts(sent) == _parts(returned)


def _first_difference(sent: object, returned: object, path: str) -> str:
    sent_parts, returned_parts = _parts(sent), _parts(returned)
    if type(sent) is type(returned) and sent_parts.keys() == returned_parts.keys():
        for step, part in sent_parts.items():
            if part != returned_parts[step]:
                return _first_difference(part, returned_parts[step], path + step)
    before, after = type(sent).__name__, type(returned).__name__
    outcome = "changed" if before == after else f"as {after}"
    return f"{path.lstrip('.') or 'the value'} ({before}) would come back {outcome}."


def _parts(value: object) -> dict[str, object]:
    if isinstance(value, BaseModel):
        fields = type(value).model_fields
        return {f".{info.alias or name}": getattr(value, name) for name, info in fields.items()}
    if dataclasses.is_dataclass(value):
        return {f".{each.name}": getattr(value, each.name) for each in dataclasses.fields(value)}
    if isinstance(value, dict):
        return {f"[{key!r}]": item for key, item in value.items()}
    if isinstance(value, list | tuple):
        return {f"[{index}]": item for index, item in enumerate(value)}
    return {}
