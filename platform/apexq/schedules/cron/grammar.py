"""From a whole expression to a Pattern, or to an error that suggests the fix."""

import re
from typing import get_args

from apexq.errors import CronError, did_you_mean
from apexq.schedules.cron import crontab, fields, unix
from apexq.schedules.cron.days import parse_days
from apexq.schedules.cron.dialects import Dialect
from apexq.schedules.cron.fields import FieldError, expand
from apexq.schedules.cron.pattern import Pattern

_LAYOUT = "second minute hour day-of-month month day-of-week"
_MACROS = {
    "@yearly": "0 0 0 1 1 ?",
    "@annually": "0 0 0 1 1 ?",
    "@monthly": "0 0 0 1 * ?",
    "@weekly": "0 0 0 ? * SUN",
    "@daily": "0 0 0 * * ?",
    "@midnight": "0 0 0 * * ?",
    "@hourly": "0 0 * * * ?",
}


def parse(expression: str, dialect: Dialect) -> Pattern:
    if dialect not in get_args(Dialect):
        raise CronError(f"Cron dialect is {dialect!r}; expected 'salesforce', 'spring' or 'unix'.")
    if line := crontab.split_line(expression):
        raise CronError(_without_command(*line, dialect))
    if expression.startswith("@"):
        if expression.lower() not in _MACROS:
            raise CronError(
                f"Unknown cron macro {expression!r}; expected one of {', '.join(_MACROS)}."
                + did_you_mean(expression, _MACROS)
            )
        expression, dialect = _MACROS[expression.lower()], "salesforce"
    parts = expression.upper().split()
    try:
        problem = _shape_problem(parts, dialect)
        if problem is None:
            return unix.read(parts) if dialect == "unix" else _read(parts, dialect)
    except FieldError as error:
        problem = f"{error}."
    kind = "Unix cron" if dialect == "unix" else "cron"
    raise CronError(f"Invalid {kind} expression {expression!r}: {problem}")


def _read(parts: list[str], dialect: Dialect) -> Pattern:
    second, minute, hour, of_month, month, of_week, *year = parts
    week = fields.SPRING_DAY_OF_WEEK if dialect == "spring" else fields.SALESFORCE_DAY_OF_WEEK
    return Pattern(
        time_fields=(second, minute, hour),
        seconds=expand(fields.SECOND, second),
        minutes=expand(fields.MINUTE, minute),
        hours=expand(fields.HOUR, hour),
        days=parse_days(of_month, of_week, week),
        months=expand(fields.MONTH, month),
        years=None if year in ([], ["*"]) else expand(fields.YEAR, year[0]),
    )


def _without_command(timing: str, command: str, dialect: Dialect) -> str:
    needs_unix = dialect != "unix" and not timing.startswith("@")
    return (
        f"The cron expression ends with a command, {command!r:.80}, as a line of a crontab does; "
        f"expected only the timing, since the job says what runs. Write {timing!r}"
        + (", and choose the dialect unix." if needs_unix else ".")
    )


def _shape_problem(parts: list[str], dialect: Dialect) -> str | None:
    if dialect == "unix":
        problem = f"it has {len(parts)} fields; expected 5: {unix.LAYOUT}."
        if len(parts) in (6, 7):
            problem += " If it begins with seconds, choose the dialect salesforce or spring."
        return None if len(parts) == 5 else problem
    if len(parts) not in ((6,) if dialect == "spring" else (6, 7)):
        layout = f"6: {_LAYOUT}" if dialect == "spring" else f"6 or 7: {_LAYOUT} [year]"
        problem = f"it has {len(parts)} fields; expected {layout}."
        if len(parts) == 5:
            problem += " For Unix cron, choose the dialect unix." + _suggest(["0", *parts], dialect)
        return problem
    if dialect == "salesforce" and (parts[3] == "?") == (parts[5] == "?"):
        return (
            f"the day-of-month field is {parts[3]!r} and the day-of-week field is {parts[5]!r}; "
            f"exactly one of them must be '?'.{_suggest(parts, dialect)} "
            f"For a Spring expression, choose the dialect spring."
        )
    return None


def _suggest(parts: list[str], dialect: Dialect) -> str:
    """The evident correction of an expression written in the Unix or Spring manner, if any."""
    fixed = list(parts)
    if parts[5] in ("*", "?"):
        fixed[3], fixed[5] = parts[3].replace("?", "*"), "?"
    elif parts[3] in ("*", "?"):
        # Names mean the same day everywhere; Unix and Spring numbers are one off from Salesforce's.
        fixed[3], fixed[5] = "?", re.sub(r"(?<![#/\d])[0-7](?!\d)", _unix_day_name, parts[5])
    else:
        return ""
    try:
        _read(fixed, dialect)
    except FieldError:
        return ""
    return f" Did you mean {' '.join(fixed)!r}?"


def _unix_day_name(number: re.Match[str]) -> str:
    return fields.DAY_NAMES[int(number[0]) - 1][:3].upper()
