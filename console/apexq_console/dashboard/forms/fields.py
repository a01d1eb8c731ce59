"""The inputs for a job's fields. A nested model gets one for each of its own."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from functools import cache
from typing import Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic_core import PydanticUndefined, to_json, to_jsonable_python

from apexq.jobs.hidden import HIDDEN, Hidden
from apexq_console.typed_values import is_a, sole_type

_DEEPEST = 3
_KINDS = {int: "number", float: "number", Decimal: "number", date: "date"}
_HINTS = {datetime: "Such as 2030-01-31T15:00Z", timedelta: "Such as 90s or 5m"}
_COLLECTIONS = (list, tuple, set, frozenset, dict, BaseModel)


@dataclass(frozen=True)
class Input:
    path: str
    kind: str  # an <input> type; or select, json, or group for a nested model
    choices: list[str]
    default: str
    is_required: bool
    offers_none: bool  # leaving it empty would not give None
    hint: str


@cache
def inputs_for(model: type[BaseModel]) -> list[Input]:
    names = Hidden.of(model).names
    return [_without_hidden(names, each) for each in _inputs(model, "", None, is_needed=True)]


def _without_hidden(names: frozenset[str], shown: Input) -> Input:
    """A default in the code may be as secret as any other value."""
    has_hidden = any(
        name in shown.path.split(".") or f'"{name}":' in shown.default for name in names
    )
    return replace(shown, default=HIDDEN) if has_hidden and shown.default else shown


def _inputs(model: type[BaseModel], prefix: str, given: object, is_needed: bool) -> Iterator[Input]:
    for name, info in model.model_fields.items():
        path, default = prefix + (info.alias or name), getattr(given, name, info.default)
        annotation, may_be_none = sole_type(info.annotation)
        is_required = is_needed and info.is_required() and not may_be_none
        is_group = is_a(annotation, BaseModel) and path.count(".") < _DEEPEST - 1
        choices = [_as_typed(each) for each in _choices(annotation)]
        is_json = is_a(get_origin(annotation) or annotation, _COLLECTIONS)
        kind = "select" if choices else "json" if is_json else _KINDS.get(annotation, "text")
        yield Input(
            path=path,
            kind="group" if is_group else kind,
            choices=choices,
            default="" if default in (None, PydanticUndefined) else _as_typed(default),
            is_required=is_required,
            offers_none=may_be_none and default is not None,
            hint=info.description or _HINTS.get(annotation, "JSON" * (is_json and not is_group)),
        )
        if is_group:
            yield from _inputs(
                annotation,
                f"{path}.",
                default if isinstance(default, BaseModel) else None,
                is_required,
            )


def _choices(annotation: object) -> tuple[object, ...]:
    if isinstance(annotation, type) and issubclass(annotation, Enum):
        return tuple(annotation)
    return (
        (True, False)
        if annotation is bool
        else get_args(annotation) * (get_origin(annotation) is Literal)
    )


def _as_typed(value: object) -> str:
    if isinstance(value, Enum) and not isinstance(value.value, str):
        return value.name
    plain = to_jsonable_python(value, fallback=str, bytes_mode="base64")
    return plain if isinstance(plain, str) else to_json(plain).decode()
