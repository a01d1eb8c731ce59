"""Five-field Unix cron. It fires when Vixie cron does, and adds L, L5 and 5#2."""

import re
from dataclasses import replace

from apexq.schedules.cron import fields
from apexq.schedules.cron.days import BeforeLastDay, Date, Days, NthWeekday, Rule, Weekday
from apexq.schedules.cron.fields import FieldError, expand
from apexq.schedules.cron.pattern import Pattern

LAYOUT = "minute hour day-of-month month day-of-week"

# Vixie cron takes a step of any length, so that */100 means only the first value.
_MINUTE, _HOUR, _MONTH = (
    replace(each, has_any_step=True) for each in (fields.MINUTE, fields.HOUR, fields.MONTH)
)
_DAY_OF_MONTH = replace(fields.DAY_OF_MONTH, legend="1 to 31, or L", has_any_step=True)
_DAY_OF_WEEK = replace(
    fields.SALESFORCE_DAY_OF_WEEK,
    low=0,
    high=6,
    legend=fields.SPRING_DAY_OF_WEEK.legend,
    has_any_step=True,
)
# Sunday is also 7. A range that wraps must not count it twice, so this is for one that ends at 7.
_DAY_OF_WEEK_TO_7 = replace(_DAY_OF_WEEK, high=7)


def read(parts: list[str]) -> Pattern:
    minute, hour, of_month, month, of_week = parts
    # If neither day field starts with a star, a day needs to match only one of them.
    either_is_enough = not any(each.startswith(("*", "?")) for each in (of_month, of_week))
    return Pattern(
        time_fields=("0", minute, hour),
        seconds=(0,),
        minutes=expand(_MINUTE, minute),
        hours=expand(_HOUR, hour),
        days=Days(
            tuple(rule for term in _terms(of_month) for rule in _month_rules(term)),
            tuple(rule for term in _terms(of_week) for rule in _week_rules(term)),
            either_is_enough,
        ),
        months=expand(_MONTH, month),
        years=None,
    )


def _terms(text: str) -> list[str]:
    return [] if text in ("*", "?") else text.split(",")


def _month_rules(term: str) -> list[Rule]:
    if term == "L":
        return [BeforeLastDay(0)]
    return list(map(Date, expand(_DAY_OF_MONTH, re.sub(r"-L\b", "-31", term))))


def _week_rules(term: str) -> list[Rule]:
    days, has_nth, nth = term.partition("#")
    if has_nth and nth not in ("1", "2", "3", "4", "5"):
        raise FieldError(_DAY_OF_WEEK, term, "1 to 5 after #, such as MON#1 for the first Monday")
    if has_nth:
        return [NthWeekday(day, int(nth) - 1) for day in _weekdays(days)]
    if re.fullmatch(r"L\d", term):
        return [NthWeekday(day, -1) for day in _weekdays(term[1:])]
    return list(map(Weekday, _weekdays(term)))


def _weekdays(term: str) -> list[int]:
    """Counted from Monday."""
    term = re.sub(r"^7(-7)?\b", lambda sunday: sunday[0].replace("7", "0"), term)
    field = _DAY_OF_WEEK_TO_7 if "-7" in term else _DAY_OF_WEEK
    return sorted({(value - 1) % 7 for value in expand(field, term)})
