"""Reads the form that schedules a job, and makes its inputs from the job's model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time
from typing import Any, cast

from pydantic import PydanticUserError
from pydantic_core import to_json

from apexq import Cron, CronError, FixedDelay, FixedRate, InvalidJob
from apexq.jobs.registry import Definition
from apexq.schedules.cron import Dialect
from apexq.schedules.timings import When
from apexq.times import find_zone

FIELD_PREFIX = "field."

DEFAULTS = {
    "mode": "weekly",
    "time": "02:00",
    "monthly": "date",
    "date": "1",
    "nth": "#1",
    "weekday": "MON",
    "amount": "15",
    "unit": "m",
    "counting": "rate",
    "dialect": "salesforce",
    "overlap": "wait",
}


@dataclass(frozen=True)
class Form:
    values: Mapping[str, str]
    days: Sequence[str]

    def __getitem__(self, name: str) -> str:
        return self.values.get(name, DEFAULTS.get(name, "")).strip()

    @property
    def fields(self) -> dict[str, str]:
        """The job's fields that were filled in. The rest keep their defaults."""
        return {
            name.removeprefix(FIELD_PREFIX): text
            for name, text in self.values.items()
            if name.startswith(FIELD_PREFIX) and text
        }

    @property
    def when(self) -> When:
        if self["mode"] == "cron":
            return Cron(self["cron"], dialect=cast(Dialect, self["dialect"]))
        if self["mode"] == "interval":
            kind = FixedDelay if self["counting"] == "delay" else FixedRate
            return kind(self["amount"] + self["unit"])
        at = self._parse("time", time, "02:00")
        if self["mode"] == "weekly":
            if not self.days:
                raise CronError("No day is chosen; expected at least one day of the week.")
            days = "* * ?" if len(set(self.days)) == 7 else f"? * {','.join(self.days)}"
        elif self["monthly"] == "date":
            days = f"{self['date']} * ?"
        else:
            days = f"? * {self['weekday']}{self['nth']}"
        return Cron(f"0 {at.minute} {at.hour} {days}")

    @property
    def priority(self) -> int | None:
        try:
            return int(self["priority"]) if self["priority"] else None
        except ValueError:
            raise InvalidJob(
                f"The priority is {self['priority']!r}; expected a whole number from -100 to 100."
            ) from None

    @property
    def start_at(self) -> datetime | None:
        return self._on_date("start", time.min)

    @property
    def end_at(self) -> datetime | None:
        return self._on_date("end", time.max)

    def _on_date(self, name: str, at: time) -> datetime | None:
        if not self[name]:
            return None
        return datetime.combine(self._parse(name, date, "2030-01-31"), at, find_zone(self["zone"]))

    def _parse(self, name: str, kind: Any, example: str) -> Any:
        try:
            return kind.fromisoformat(self[name])
        except ValueError:
            raise CronError(
                f"The {name} is {self[name]!r}; expected one such as {example}."
            ) from None


@dataclass(frozen=True)
class Input:
    name: str
    kind: str  # an <input> type, or 'select' or 'json'
    choices: list[str]
    default: str
    is_required: bool
    hint: str


def inputs_for(definition: Definition) -> list[Input]:
    try:
        schema = definition.model.model_json_schema()
    except PydanticUserError:  # a type without a schema: every field takes text or JSON
        fields = definition.model.model_fields
        schema = {"properties": {info.alias or name: {} for name, info in fields.items()}}
    if "$ref" in schema:  # a model that refers to itself
        schema |= _resolved(schema, schema)
    return [_input(name, field, schema) for name, field in schema["properties"].items()]


def _resolved(field: dict[str, Any], schema: dict[str, Any]) -> dict[str, Any]:
    options = [each for each in field.get("anyOf", [field]) if each.get("type") != "null"]
    shape: dict[str, Any] = options[0] if len(options) == 1 else {"type": "string"}
    return dict(schema["$defs"][shape["$ref"].rpartition("/")[2]]) if "$ref" in shape else shape


def _input(name: str, field: dict[str, Any], schema: dict[str, Any]) -> Input:
    shape = _resolved(field, schema)
    choices = [True, False] if shape.get("type") == "boolean" else shape.get("enum", [])
    kinds = {"integer": "number", "number": "number", "array": "json", "object": "json"}
    kind = "date" if shape.get("format") == "date" else kinds.get(shape.get("type", ""), "text")
    hints = {"date-time": "Such as 2030-01-31T15:00Z", "duration": "Such as PT5M"}
    return Input(
        name=name,
        kind="select" if choices else kind,
        choices=[_as_typed(choice) for choice in choices],
        default=_as_typed(field["default"]) if field.get("default") is not None else "",
        is_required=name in schema.get("required", ()),
        hint=field.get("description")
        or hints.get(shape.get("format", ""), "JSON" * (kind == "json")),
    )


def _as_typed(value: object) -> str:
    return value if isinstance(value, str) else to_json(value).decode()
