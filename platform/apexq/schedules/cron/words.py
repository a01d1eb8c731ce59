"""A pattern in plain English."""

from collections.abc import Iterable

from cron_descriptor import Options, get_description

from apexq.schedules.cron.days import Days, NthWeekday, Weekday
from apexq.schedules.cron.fields import MONTH_NAMES
from apexq.schedules.cron.pattern import Pattern

_WORKDAYS = tuple(Weekday(day) for day in range(5))


def describe(pattern: Pattern) -> str:
    # cron-descriptor reads the two day fields as Unix does, so it gets only the time of day.
    times = " ".join(f"0{text}" if text.startswith("/") else text for text in pattern.time_fields)
    options = Options()
    options.locale_code, options.use_24hour_time_format = "en_US", True
    parts = [get_description(f"{times} * * ?", options)]
    if pattern.days.of_month or pattern.days.of_week:
        parts.append(_days(pattern.days))
    elif len(pattern.hours) < 24:
        parts.append("every day")
    if len(pattern.months) < 12:
        parts.append("in " + _join(MONTH_NAMES[month - 1] for month in pattern.months))
    if pattern.years:
        shown = pattern.years if len(pattern.years) <= 4 else (*pattern.years[:3], "…")
        parts.append("in " + ", ".join(map(str, shown)))
    return ", ".join(parts)


def _days(days: Days) -> str:
    of_week = "Monday to Friday" if days.of_week == _WORKDAYS else _join(days.of_week)
    if any(isinstance(rule, NthWeekday) for rule in days.of_week):
        of_week += " of the month"
    if not days.of_month:
        return f"on {of_week}"
    of_month = f"on {_join(days.of_month)} of the month"
    return f"{of_month}, if it falls on {of_week}" if days.of_week else of_month


def _join(items: Iterable[object]) -> str:
    words = [str(item) for item in items]
    return " and ".join(filter(None, (", ".join(words[:-1]), *words[-1:])))
