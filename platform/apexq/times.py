"""Instants, durations, rates and zones. Inside apexq, time is milliseconds since the epoch."""

import re
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from difflib import get_close_matches
from functools import lru_cache
from zoneinfo import ZoneInfo, available_timezones

from pydantic import TypeAdapter, ValidationError

from apexq.errors import ApexqError, CronError, InvalidJob

Duration = timedelta | str

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MILLISECOND = timedelta(milliseconds=1)
SECOND = 1000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR

# Lua's JSON keeps 14 digits, and a century from now is still within them.
# Times outside 1970 to 5138, such as datetime.min and datetime.max, are taken as those ends.
_LONGEST = 36_500 * DAY
_LATEST = 10**14 - 1

UNITS = {"d": DAY, "h": HOUR, "m": MINUTE, "s": SECOND, "ms": 1}
_OFFSET = r"(?:GMT|UTC|UT)?([+-])(\d{1,2})(?::?([0-5]\d))?"
_AMOUNT = r"(\d{1,15}(?:\.\d+)?) *(ms|s|m|h|d) *"
_RATE = re.compile(r"\s*([0-9][0-9_]{0,15})\s*/\s*([0-9.]*)\s*([a-zA-Z]+)\s*")

# The store remembers the time of each start in a window, so a rate cannot be any size.
LARGEST_RATE = 10**6


def duration_ms(value: Duration, what: str, error: type[ApexqError] = InvalidJob) -> int:
    length = _parse_duration(value)
    if length is None:
        raise error(
            f"{what} is {value!r}; expected a timedelta, a number with its unit (ms, s, m, h, d) "
            f"such as '90s', or ISO 8601 such as 'PT5M'. A bare number is refused, since it means "
            f"seconds to Celery, milliseconds to Spring and minutes to Apex."
        )
    if not 0 <= length <= _LONGEST:
        raise error(f"{what} is {value!r}; expected a duration from zero to 100 years.")
    return length


def timeout_ms(value: Duration | float, what: str) -> int:
    """Like `duration_ms`, but everyone agrees that a bare timeout is in seconds."""
    if type(value) in (int, float):
        value = f"{value:f}s"
    return duration_ms(value, what)  # type: ignore[arg-type]


def _parse_duration(value: object) -> int | None:
    if isinstance(value, timedelta):
        return value // MILLISECOND
    if not isinstance(value, str):
        return None
    text = value.strip()
    if re.fullmatch(f"(?:{_AMOUNT})+", text):
        return round(sum(float(n) * UNITS[unit] for n, unit in re.findall(_AMOUNT, text)))
    # Years and months have no fixed length, and "P5M" is usually a mistyped "PT5M".
    if re.fullmatch(r"P[\d.WD]*(T.+)?", text.upper()):
        try:
            return TypeAdapter(timedelta).validate_python(text.upper()) // MILLISECOND
        except ValidationError:
            return None
    return None


def format_duration(length: int) -> str:
    """90,000 → '1m30s'."""
    parts = []
    for unit, size in UNITS.items():
        amount, length = divmod(length, size)
        if amount:
            parts.append(f"{amount}{unit}")
    return "".join(parts) or "0s"


def instant_ms(value: datetime, what: str, error: type[ApexqError] = InvalidJob) -> int:
    if not isinstance(value, datetime) or value.utcoffset() is None:
        raise error(
            f"{what} is {value!r}; expected a datetime with a time zone, "
            f"such as datetime(2030, 1, 31, 15, tzinfo=UTC)."
        )
    return max(0, min((value - EPOCH) // MILLISECOND, _LATEST))


def optional_ms(value: datetime | None, what: str) -> int | None:
    return None if value is None else instant_ms(value, what)


def to_datetime(instant: int, zone: str | None = None) -> datetime:
    moment = EPOCH + instant * MILLISECOND
    if zone is None:
        return moment
    local = moment.astimezone(find_zone(zone))
    offset = local.utcoffset()
    if offset is not None and offset != local.replace(fold=1 - local.fold).utcoffset():
        # Python compares a repeated wall-clock time wrongly (PEP 495) unless its offset is fixed.
        return moment.astimezone(timezone(offset, local.tzname() or zone))
    return local


def optional_datetime(instant: int | None, zone: str | None = None) -> datetime | None:
    return None if instant is None else to_datetime(instant, zone)


@lru_cache(maxsize=1024)
def find_zone(name: str) -> tzinfo:
    """An offset is read as in Java: GMT+2 is ahead of Greenwich, though Etc/GMT+2 is behind."""
    if isinstance(name, str) and (found := re.fullmatch(_OFFSET, name, re.ASCII)):
        sign, hours, minutes = found.groups("0")
        if (offset := timedelta(hours=int(hours), minutes=int(minutes))) <= timedelta(hours=18):
            return timezone(-offset if sign == "-" else offset, name)
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, TypeError, OSError):
        raise CronError(
            f"Unknown time zone {name!r}; expected an IANA name such as 'Europe/Paris', or "
            f"an offset such as 'GMT+2'. {_advice_on_zone(str(name))}"
        ) from None


def _advice_on_zone(typed: str) -> str:
    """People type a city alone, so that is compared with each zone's city."""
    spelling = "_".join(typed[:100].casefold().split()).rpartition("/")[2].strip("_")
    by_city: dict[str, list[str]] = {}
    for zone in sorted(available_timezones()):
        if not re.search(r"GMT[+-]", zone):  # their signs are the reverse of what people mean
            by_city.setdefault(zone.casefold().rpartition("/")[2], []).append(zone)
    # Abbreviations that look alike, such as PST and EST, are hours apart.
    nearest = get_close_matches(spelling, by_city, 1, cutoff=0.8 if len(spelling) > 4 else 1)
    if not nearest:
        return "Name the region and the largest city that keeps that time."
    return f"Did you mean {' or '.join(map(repr, by_city[nearest[0]]))}?"


def parse_rate(rate: object, what: str, error: type[ApexqError] = InvalidJob) -> tuple[int, int]:
    """The most starts, and the milliseconds in which there may be that many."""
    starts = window = 0
    if match := isinstance(rate, str) and _RATE.fullmatch(rate):
        try:
            starts = int(match[1].replace("_", ""))
            window = duration_ms((match[2] or "1") + match[3], what)
        except InvalidJob:
            pass
    if not (window and 1 <= starts <= LARGEST_RATE):
        raise error(
            f"{what} is {rate!r:.80}; expected 1 to {LARGEST_RATE:,} starts per length of time "
            f"(ms, s, m, h or d), such as '10/s', '600/m' or '100/15m'."
        )
    return starts, window
