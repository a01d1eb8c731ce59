"""A pattern in plain English."""

import re
from collections.abc import Iterable
from dataclasses import replace

from cron_descriptor import Options, get_description

from apexq.schedules.cron.days import Date, Days, NthWeekday, Weekday
from apexq.schedules.cron.fields import HOUR, MINUTE, MONTH_NAMES, SECOND, Field
from apexq.schedules.cron.pattern import Pattern

_WORKDAYS = tuple(Weekday(day) for day in range(5))
_WHOLE_WEEK, _ALL_DATES = set(map(Weekday, range(7))), set(map(Date, range(1, 32)))


def describe(pattern: Pattern) -> str:
    # cron-descriptor reads the two day fields as Unix does, so it gets only the time of day.
    values = (pattern.seconds, pattern.minutes, pattern.hours)
    times = " ".join(map(_time_field, (SECOND, MINUTE, HOUR), pattern.time_fields, values))
    options = Options()
    options.locale_code, options.use_24hour_time_format = "en_US", True
    parts = [get_description(f"{times} * * ?", options)]
    if days := _days(pattern.days):
        parts.append(days)
    elif len(pattern.hours) < 24:
        parts.append("every day")
    if len(pattern.months) < 12:
        parts.append("in " + _join(MONTH_NAMES[month - 1] for month in pattern.months))
    if pattern.years:
        shown = pattern.years if len(pattern.years) <= 4 else (*pattern.years[:3], "…")
        parts.append("in " + ", ".join(map(str, shown)))
    return ", ".join(parts)


def _time_field(field: Field, text: str, values: tuple[int, ...]) -> str:
    """A step that does not divide its field is no interval: 0/45 is at :00 and :45."""
    if "," in text and ("*" in text or "/" in text):  # which cron-descriptor cannot always read
        return "*" if len(values) == field.size else ",".join(map(str, values))
    steps = [int(step) for step in re.findall(r"/(\d+)", text)]
    if any(field.size % step or step >= field.size for step in steps) and "-" not in text:
        return ",".join(map(str, values))
    return f"0{text}" if text.startswith("/") else text


def _days(days: Days) -> str:
    """Nothing if it is every day."""
    is_all_month, is_all_week = set(days.of_month) >= _ALL_DATES, set(days.of_week) >= _WHOLE_WEEK
    if days.either_is_enough and (is_all_month or is_all_week):
        return ""
    days = replace(
        days,
        of_month=() if is_all_month else days.of_month,
        of_week=() if is_all_week else days.of_week,
    )
    of_week = "Monday to Friday" if days.of_week == _WORKDAYS else _join(days.of_week)
    if any(isinstance(rule, NthWeekday) for rule in days.of_week):
        of_week += " of the month"
    if not days.of_month:
        return of_week and f"on {of_week}"
    of_month = f"on {_join(days.of_month)} of the month"
    link = "and" if days.either_is_enough else "if it falls"
    return f"{of_month}, {link} on {of_week}" if days.of_week else of_month


def _join(items: Iterable[object]) -> str:
    words = [str(item) for item in items]
    return " and ".join(filter(None, (", ".join(words[:-1]), *words[-1:])))
