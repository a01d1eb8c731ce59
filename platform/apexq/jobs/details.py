"""What a value's JSON leaves out: which fields of its models are unset, and its datetimes' zones.

The details of a datetime are its zone's name. Those of anything else are a mapping with the
details of its parts, and for a model also its unset fields.
"""

import dataclasses
from collections import deque
from collections.abc import Iterable, Iterator
from datetime import datetime, time
from typing import Any
from zoneinfo import ZoneInfo

from pydantic import BaseModel

Details = Any

_UNSET = ""
_PLAIN = frozenset({str, int, float, bool, type(None)})


def may_be_nested_in(schema: object, own_models: int) -> bool:
    """Whether a pydantic core schema has more that can have details than so many models."""
    kinds = list(_kinds_in(schema))
    has_any = any(kind in kinds for kind in ("datetime", "time", "definition-ref"))
    return has_any or kinds.count("model") > own_models


def of_model_alone(value: object) -> Details:
    if isinstance(value, BaseModel) and not value.__pydantic_fields_set__.issuperset(vars(value)):
        unset = [name for name in type(value).model_fields if name not in value.model_fields_set]
        return {_UNSET: unset} if unset else {}
    return {}


def of(value: object) -> Details:
    if isinstance(value, datetime | time):  # ZoneInfo's name for it, or pytz's
        return getattr(value.tzinfo, "key", None) or getattr(value.tzinfo, "zone", None)
    found = of_model_alone(value)
    for name, part in parts_of(value):
        if type(part) not in _PLAIN and (details := of(part)):
            found[str(name)] = details
    return found


def restore(value: Any, details: Details) -> Any:
    """Changes the value in place where it can. Details that no longer fit it are ignored."""
    if isinstance(value, datetime) and value.tzinfo and isinstance(details, str):
        return _in_zone(value, ZoneInfo(details))
    if isinstance(value, time) and isinstance(details, str):
        return value.replace(tzinfo=ZoneInfo(details))
    if not isinstance(details, dict):
        return value

    def restored(name: object, part: object) -> object:
        return restore(part, details[str(name)]) if str(name) in details else part

    if isinstance(value, BaseModel):
        value.model_fields_set.difference_update(details.get(_UNSET, ()))
    if isinstance(value, BaseModel) or dataclasses.is_dataclass(value):
        for name, part in parts_of(value):
            if name in details:
                object.__setattr__(value, name, restored(name, part))  # it may be frozen
        return value
    parts = [restored(name, part) for name, part in parts_of(value)]
    if isinstance(value, dict):
        value.clear()
        value.update(zip(parts[::2], parts[1::2], strict=True))
    elif isinstance(value, list | deque):
        value.clear()
        value.extend(parts)
    elif isinstance(value, tuple | set | frozenset):
        return getattr(value, "_make", type(value))(parts)
    return value


def _in_zone(moment: datetime, zone: ZoneInfo) -> datetime:
    """`astimezone` alone would move a time that the clocks skip."""
    readings = (moment.replace(tzinfo=zone, fold=fold) for fold in (0, 1))
    fitting = (each for each in readings if each.utcoffset() == moment.utcoffset())
    return next(fitting, None) or moment.astimezone(zone)


def parts_of(value: Any) -> Iterable[tuple[Any, object]]:
    if isinstance(value, BaseModel):
        return [*vars(value).items(), ("__pydantic_extra__", value.model_extra)]
    if isinstance(value, list | tuple | deque):
        return enumerate(value)
    if isinstance(value, dict):
        return enumerate(part for item in value.items() for part in item)
    if isinstance(value, set | frozenset):  # which has no order to go by
        return (
            (each.isoformat() if isinstance(each, datetime) else repr(each), each) for each in value
        )
    if dataclasses.is_dataclass(value):
        return ((each.name, getattr(value, each.name)) for each in dataclasses.fields(value))
    return ()


def _kinds_in(schema: object) -> Iterator[object]:
    if isinstance(schema, dict):
        yield schema.get("type")
    if isinstance(schema, dict | list | tuple):
        for part in schema.values() if isinstance(schema, dict) else schema:
            yield from _kinds_in(part)
