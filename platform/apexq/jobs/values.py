"""Turns users' values into JSON, but only if they come back equal."""

import dataclasses
import inspect
import operator
import sys
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any, Generic, TypeVar

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError
from pydantic_core import from_json, to_json

from apexq.errors import InvalidJob
from apexq.jobs import details
from apexq.jobs.hidden import Hidden, Secrets

T = TypeVar("T")

JSON_CONFIG = ConfigDict(
    ser_json_bytes="base64", val_json_bytes="base64", ser_json_inf_nan="constants"
)

_FIX = (
    "Untyped values must be plain JSON: declare a type such as datetime, Decimal or a pydantic "
    "model. For a database object or a secret, pass its id or name and look it up in the job."
)


class Codec(Generic[T]):
    """What it stores is one line of JSON and, if that leaves out any details, a second."""

    def __init__(
        self,
        adapter: TypeAdapter[T],
        what: str,
        is_model: bool = False,
        fix: str = _FIX,
        hidden: Hidden | None = None,
    ) -> None:
        self._adapter, self._what, self._fix, self._hidden = adapter, what, fix, hidden
        self._may_differ: Callable[[Any, Any], object] = _fields_differ if is_model else operator.ne
        is_nested = details.may_be_nested_in(adapter.core_schema, own_models=is_model)
        self._details_of = details.of if is_nested else details.of_model_alone

    def dump(self, value: T) -> str:
        try:
            try:
                stored = self._write(value)
                returned = self.load(stored)
            except (
                ValidationError
            ):  # perhaps for a default that is not valid, as in `x: int = None`
                stored = self._write(value, exclude_unset=True)
                returned = self.load(stored)
        except ValidationError as error:
            raise self._refusal(explain(error, self._hidden)) from None
        except ValueError as error:  # also pydantic's error for an unknown type
            raise self._refusal(f"{error}.") from None
        if self._may_differ(value, returned) and (difference := _first_difference(value, returned)):
            raise self._refusal(difference)
        return stored

    def load(self, stored: str) -> T:
        json, _, left_out = stored.partition("\n")
        loaded: T = self._adapter.validator.validate_json(json, by_name=True)
        return details.restore(loaded, from_json(left_out)) if left_out else loaded

    def fingerprint(self, value: T) -> bytes:
        """Differs once the value has been changed."""
        return self._adapter.serializer.to_json(value, round_trip=True, warnings=False, fallback=id)

    def _write(self, value: T, exclude_unset: bool = False) -> str:
        json = self._adapter.serializer.to_json(
            value, round_trip=True, warnings=False, exclude_unset=exclude_unset
        )
        left_out = self._details_of(value)
        return (b"%b\n%b" % (json, to_json(left_out)) if left_out else json).decode()

    def _refusal(self, cause: str) -> InvalidJob:
        return InvalidJob(f"{self._what} cannot be stored: {cause} {self._fix}")


class IdsCodec(Codec[list[Any]]):
    """For the records that most batches have. Integers and text need not be read back."""

    def dump(self, value: list[Any]) -> str:
        try:
            stored = self._adapter.serializer.to_json(value, warnings="error").decode()
        except ValueError:  # one is of another type, which may or may not come back equal
            return super().dump(value)
        # pydantic writes None as null for any type, without a warning. One letter is quick to find.
        return super().dump(value) if "u" in stored and None in value else stored


def plain_json(what: str, subject: str = "Without the job's code, its values") -> Codec[Any]:
    """For values whose types are not known."""
    fix = f"{subject} must be plain JSON: pass a datetime as its "
    return Codec(_ANY, what, fix=fix + "isoformat(), and a model as its model_dump(mode='json').")


_ANY: TypeAdapter[Any] = TypeAdapter(Any, config=JSON_CONFIG)
CHECKPOINTS = plain_json("The checkpoint's value", "A checkpoint's value")


def json_of(stored: str) -> Any:
    """What a Codec stored, as plain values."""
    return from_json(stored.partition("\n")[0])


def result_json(value: object) -> str:
    """A result only goes one way, so it need not come back equal."""
    return _ANY.serializer.to_json(value, fallback=_as_list).decode()


def _as_list(value: object) -> list[object]:
    if isinstance(value, Sequence):
        return list(value)
    raise TypeError(f"it has a value of the unknown type {type(value).__name__}.")


def signature_of(function: Callable[..., object]) -> inspect.Signature:
    """A type that is not defined yet stays a name, which pydantic looks up on first use."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    return inspect.signature(function)


def require_size(stored: str, what: str, job_bytes: float) -> None:
    if (size := len(stored.encode())) > job_bytes:
        raise InvalidJob(
            f"{what} take {size:,} bytes, and limits.job_bytes is {job_bytes:,}. "
            f"Keep the data in your database or a file store, and pass its id."
        )


def explain(error: ValidationError, hidden: Hidden | None = None) -> str:
    """Pydantic's first complaints, without the values, which may be large or secret."""
    complaints = []
    for problem in error.errors()[:3]:
        place, message = problem["loc"], problem["msg"]
        if hidden:  # a validator's own message may quote its input
            within = Hidden(is_whole=True) if hidden.names.intersection(place) else hidden
            message = Secrets(hidden.names, within.texts_in(problem["input"])).scrub(message)
        complaints.append(f"{'.'.join(map(str, place)) or 'the value'}: {message}.")
    return " ".join(complaints)


def _fields_differ(sent: BaseModel, returned: BaseModel) -> bool:
    """Several times as fast as pydantic's own comparison."""
    extra_differs = sent.__pydantic_extra__ != returned.__pydantic_extra__
    return extra_differs or sent.__dict__ != returned.__dict__


def _first_difference(sent: object, returned: object, path: str = "") -> str | None:
    """None if they are as good as equal. A job's private attributes belong to one step, and Python
    takes no time of the repeated hour to equal one in another kind of zone.
    """
    if type(sent) is type(returned) is datetime and str(sent) == str(returned):
        return None
    sent_parts, returned_parts = _parts(sent), _parts(returned)
    if type(sent) is type(returned) and sent_parts.keys() == returned_parts.keys():
        differing = [step for step, part in sent_parts.items() if part != returned_parts[step]]
        if differing or (isinstance(sent, BaseModel) and not path):
            inner = (
                _first_difference(sent_parts[each], returned_parts[each], path + each)
                for each in differing
            )
            return next(filter(None, inner), None)
    before, after = type(sent).__name__, type(returned).__name__
    outcome = "changed" if before == after else f"as {after}"
    return f"{path.lstrip('.') or 'the value'} ({before}) would come back {outcome}."


def _parts(value: object) -> dict[str, object]:
    if isinstance(value, BaseModel):
        fields = type(value).model_fields
        own = {info.alias or name: getattr(value, name) for name, info in fields.items()}
        return {f".{name}": part for name, part in (own | (value.model_extra or {})).items()}
    if dataclasses.is_dataclass(value):
        return {f".{each.name}": getattr(value, each.name) for each in dataclasses.fields(value)}
    if isinstance(value, dict):
        return {f"[{key!r}]": item for key, item in value.items()}
    if isinstance(value, list | tuple):
        return {f"[{index}]": item for index, item in enumerate(value)}
    return {}
