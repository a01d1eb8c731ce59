"""When a trigger fires, as the form has it. It can hold any trigger that is stored."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, time
from typing import Any, cast

from apexq import Cron, CronError, FixedDelay, FixedRate, InvalidJob
from apexq.client.inspection import StoredTrigger
from apexq.client.triggers import Changes
from apexq.schedules.cron import Dialect
from apexq.schedules.cron.cron import pattern_of
from apexq.schedules.cron.days import BeforeLastDay, Date, NthWeekday, Weekday
from apexq.schedules.timings import CronTiming, DelayTiming, OnceTiming, RateTiming, Timing, When
from apexq.times import UNITS, duration_ms, format_duration, to_datetime
from apexq_console.typed_values import moment

WEEK = ["MON", "TUE", "WED", "THU", "FRI", "SAT", "SUN"]
_DEFAULTS = {
    "mode": "weekly",
    "days": ",".join(WEEK[:5]),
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
    "misfire": "once",
}
_END_OF_DAY = time(23, 59, 59, 999_000)


@dataclass(frozen=True)
class TimingForm:
    values: Mapping[str, str]

    @classmethod
    def of(cls, trigger: StoredTrigger) -> "TimingForm":
        record, within = trigger.record, trigger.policies.finish_within
        return cls(
            {
                "zone": record.zone,
                "overlap": trigger.policies.overlap,
                "misfire": record.misfire,
                "finish_within": format_duration(within) if within else "",
                "start": _as_text(record.start_at, time.min),
                "end": _as_text(record.end_at, _END_OF_DAY),
                **(_values_of(trigger.timing) if trigger.timing else {}),
            }
        )

    def __getitem__(self, name: str) -> str:
        return self.values.get(name, _DEFAULTS.get(name, "")).strip()

    def edits_since(self, opened: "TimingForm") -> tuple[When | None, str | None, Changes]:
        """Only those, since the rest may have finer detail, or have been changed by a colleague."""
        before, after = (
            {
                "overlap": form["overlap"],
                "misfire": form["misfire"],
                "finish_within": form.finish_within,
                **form.bounds,
            }
            for form in (opened, self)
        )
        changes = {name: value for name, value in after.items() if value != before[name]}
        is_same = "mode" in opened.values and self.when == opened.when  # a damaged one has no mode
        zone = None if self["zone"] == opened["zone"] else self["zone"]
        return None if is_same else self.when, zone, cast(Changes, changes)

    @property
    def finish_within(self) -> str | None:
        text = self["finish_within"]
        return _duration(text, "Finish within", "a length such as 4h") if text else None

    @property
    def bounds(self) -> dict[str, datetime | None]:
        start, end = self._moment("start", "The start"), self._moment("end", "The end", _END_OF_DAY)
        if start and end and start > end:
            raise CronError("The start date is after the end date. Change one of them.")
        return {"start_at": start, "end_at": end}

    @property
    def when(self) -> When | None:
        """None for a timing that only code can make."""
        match self["mode"]:
            case "kept":
                return None
            case "cron":
                return Cron(self["cron"], dialect=cast(Dialect, self["dialect"]))
            case "once":
                return self._moment("at", "The time") or _missing("date and time")
            case "interval":
                return self._interval()
        return self._on_the_calendar()

    def _interval(self) -> When:
        every = _duration(
            self["amount"] + self["unit"], "The interval", "more than none, and at most 100 years"
        )
        delay = self["first_wait"] and _duration(
            self["first_wait"], "The first wait", "one such as 90s or 2h"
        )
        if self["counting"] == "delay":
            return FixedDelay(every, delay or None)
        return FixedRate(every, delay or None, self._moment("anchor", "The time to align with"))

    def _on_the_calendar(self) -> When:
        typed = self["time"] or _missing("time of day")
        try:
            at = time.fromisoformat(typed)
        except ValueError:
            raise CronError(f"The time is {typed!r}; expected one such as 02:00.") from None
        if self["mode"] == "weekly":
            days = self["days"] or _missing("day of the week")
            days = "* * ?" if days.split(",") == WEEK else f"? * {days}"
        elif self["monthly"] == "date":
            days = f"{self['date']} * ?"
        else:
            days = f"? * {self['weekday']}{self['nth']}"
        return Cron(f"{at.second} {at.minute} {at.hour} {days}")

    def _moment(self, name: str, what: str, time_of_day: time = time.min) -> datetime | None:
        return moment(self[name], what, self["zone"], time_of_day) if self[name] else None


def _missing(what: str) -> Any:
    raise CronError(f"No {what} is chosen. Choose one.")


def _duration(text: str, what: str, expected: str) -> str:
    try:
        return format_duration(duration_ms(text, what))
    except InvalidJob:
        raise CronError(f"{what} is {text!r}; expected {expected}.") from None


def _as_text(instant: datetime | None, date_alone_at: time | None = None) -> str:
    if instant is None:
        return ""
    if instant.time() == date_alone_at:
        return instant.date().isoformat()
    finest = "milliseconds" if instant.microsecond else "seconds" if instant.second else "minutes"
    return instant.replace(tzinfo=None).isoformat(timespec=finest)


def _values_of(timing: Timing) -> dict[str, str]:
    if isinstance(timing, CronTiming):
        written = {"cron": timing.expression, "dialect": timing.dialect}
        return written | (_calendar_values(timing) or {"mode": "cron"})
    if isinstance(timing, OnceTiming):
        return {"mode": "once", "at": _as_text(to_datetime(timing.at, timing.zone))}
    if not isinstance(timing, RateTiming | DelayTiming):
        return {"mode": "kept"}
    length, anchor = (
        (timing.every, timing.anchor) if isinstance(timing, RateTiming) else (timing.gap, None)
    )
    unit = next(unit for unit, size in UNITS.items() if length % size == 0)
    return {
        "mode": "interval",
        "counting": timing.kind,
        "amount": str(length // UNITS[unit]),
        "unit": unit,
        "first_wait": format_duration(timing.initial_delay) if timing.initial_delay else "",
        "anchor": "" if anchor is None else _as_text(to_datetime(anchor, timing.zone)),
    }


def _calendar_values(timing: CronTiming) -> dict[str, str] | None:
    """None unless the weekly or the monthly inputs can say it."""
    pattern = pattern_of(timing.expression, timing.dialect)
    clock = (*pattern.hours, *pattern.minutes, *pattern.seconds)
    if len(clock) > 3 or clock[2] or len(pattern.months) < 12 or pattern.years:
        return None
    at, rules = (
        {"time": f"{clock[0]:02}:{clock[1]:02}"},
        (*pattern.days.of_month, *pattern.days.of_week),
    )
    weekdays = sorted({rule.weekday for rule in rules if isinstance(rule, Weekday)})
    if all(isinstance(rule, Weekday) for rule in rules):
        return at | {"mode": "weekly", "days": ",".join([WEEK[day] for day in weekdays] or WEEK)}
    match rules:
        case [Date(day)]:
            return at | {"mode": "monthly", "date": str(day)}
        case [BeforeLastDay(0)]:
            return at | {"mode": "monthly", "date": "L"}
        case [NthWeekday(weekday, index)] if index < 4:
            nth = "L" if index < 0 else f"#{index + 1}"
            return at | {
                "mode": "monthly",
                "monthly": "weekday",
                "weekday": WEEK[weekday],
                "nth": nth,
            }
    return None
