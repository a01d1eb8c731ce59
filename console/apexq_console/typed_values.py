"""Reads what a person typed, on the command line or in a form."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from enum import Enum
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin

from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import from_json

from apexq import CronError, InvalidJob, Job
from apexq.jobs.definitions import Definition
from apexq.jobs.values import json_of
from apexq.times import MILLISECOND, duration_ms, find_zone


def build_job(definition: Definition, typed: Mapping[str, str | None]) -> Job:
    """`address.city` is a field of a nested model."""
    return definition.build(_fields(definition.model, typed))


def rebuild_job(definition: Definition, stored: str, typed: Mapping[str, str | None]) -> Job:
    """A job from its stored fields, of which `typed` replaces some."""
    try:
        job = definition.fields.load(stored)
    except ValidationError:  # its class has changed since, and `typed` may make up for that
        return definition.build(json_of(stored) | _fields(definition.model, typed))
    return definition.build(_fields(definition.model, typed, job)) if typed else job


def signal_value(text: str) -> object:
    """Only JSON will do, since a mistyped `False` would be text, which Python takes for true."""
    try:
        return from_json(text) if text.strip() else None
    except ValueError:
        raise InvalidJob(
            f"The signal's value is {text!r:.80}; expected JSON, such as true, 12, "
            f'"text in quotes" or {{"approved": true}}.'
        ) from None


def sole_type(annotation: Any) -> tuple[Any, bool]:
    """Without the None of an optional one; and whether it had that."""
    options = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else [annotation]
    others = [each for each in options if each is not NoneType]
    return others[0] if len(others) == 1 else annotation, len(others) < len(options)


def is_a(annotation: Any, base: type | tuple[type, ...]) -> bool:
    return isinstance(annotation, type) and issubclass(annotation, base)


def _fields(
    model: type[BaseModel], typed: Mapping[str, str | None], default: object = None
) -> dict[str, object]:
    infos = {key: info for name, info in model.model_fields.items() for key in (name, info.alias)}
    given = dict(default) if isinstance(default, BaseModel) else {}
    values = {(name in infos and infos[name].alias) or name: each for name, each in given.items()}
    nested = defaultdict[str, dict[str, str | None]](dict)
    for path, text in typed.items():
        name, _, rest = path.partition(".")
        if rest and name in infos and is_a(sole_type(infos[name].annotation)[0], BaseModel):
            nested[name][rest] = text
        else:
            values[path] = None if text is None else _value(text, infos.get(path))
    for name in nested.keys() - typed.keys():
        info = infos[name]
        inner = values.get(name, info.default)
        values[name] = _fields(sole_type(info.annotation)[0], nested[name], inner)
    return values


def _value(text: str, info: FieldInfo | None) -> object:
    """The text itself if the field takes it, so that 007 and 1.10 keep their form; else JSON."""
    if info and info.annotation not in (Any, object):
        with suppress(ValueError, TypeError):
            TypeAdapter(info.rebuild_annotation()).validate_python(text)
            return text
        if is_a(kind := sole_type(info.annotation)[0], Enum) and text in kind.__members__:
            return kind[text]
        if kind is timedelta and not text.isdigit() and text != "null":
            return duration_ms(text, "A duration") * MILLISECOND
    with suppress(ValueError):
        return from_json(text)
    return text


def moment(text: str, what: str, zone: str, time_of_day: time = time.min) -> datetime:
    """One without an offset is in `zone`, and a date alone stands for its `time_of_day`."""
    with suppress(ValueError):
        return datetime.combine(date.fromisoformat(text.strip()), time_of_day, find_zone(zone))
    with suppress(ValueError):
        given = datetime.fromisoformat(text.strip())
        return given if given.tzinfo else given.replace(tzinfo=find_zone(zone))
    find_zone(zone)
    raise CronError(f"{what} is {text!r}; expected 2030-01-31, or a time such as 2030-01-31T02:00.")


def past_moment(
    text: str, what: str, zone: str, now: datetime, time_of_day: time = time.min
) -> datetime:
    """It may also be a duration, for that long ago."""
    with suppress(InvalidJob):
        return now - duration_ms(text, what) * MILLISECOND
    try:
        return moment(text, what, zone, time_of_day)
    except CronError as error:
        raise CronError(f"{error} For so long ago, write 2h or 3d.") from None


def past_range(
    since: str, until: str, zone: str, now: datetime, labels: tuple[str, str] = ("From", "To")
) -> tuple[datetime, datetime]:
    """Dates count whole. It ends now if `until` is today, or empty."""
    today = now.astimezone(find_zone(zone)).date().isoformat()
    first = past_moment(since, labels[0], zone, now)
    is_open = until.strip() in ("", today)
    last = now if is_open else past_moment(until, labels[1], zone, now, time.max)
    for label, text, value in zip(labels, (since, until), (first, last), strict=True):
        if value > now:
            raise CronError(f"{label} is {text}, which is in the future. Today is {today}.")
    if first > last:
        raise CronError(f"{labels[0]} is {since}, which is after {labels[1]}, {until}. Swap them.")
    return first, last
