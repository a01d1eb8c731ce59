"""The grammar that all cron fields share: values, names, lists, ranges and steps."""

import re
from dataclasses import dataclass
from functools import lru_cache

# Spelled out, since the calendar module's names follow the locale.
MONTH_NAMES = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)
DAY_NAMES = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")

_TERM = re.compile(r"(?:\*|(?P<first>\w+)(?:-(?P<last>\w+))?|(?=/))(?:/(?P<step>\d+))?", re.ASCII)


class FieldError(Exception):
    def __init__(self, field: "Field", text: str, expected: str) -> None:
        super().__init__(f"the {field.name} field has {text!r}; expected {expected}")


@dataclass(frozen=True, eq=False)
class Field:
    name: str
    low: int
    high: int
    names: tuple[str, ...] = ()
    legend: str = ""
    wraps: bool = True
    zero_is_high: bool = False
    has_any_step: bool = False

    @property
    def size(self) -> int:
        return self.high - self.low + 1

    def value(self, text: str) -> int:
        number = int(text) if text.isascii() and text.isdigit() else -1
        if number == 0 and self.zero_is_high:
            return self.high
        if self.low <= number <= self.high:
            return number
        for index, name in enumerate(self.names):
            if text in (name.upper(), name[:3].upper()):
                return self.low + index
        raise FieldError(self, text, self.legend or f"{self.low} to {self.high}")


SECOND = Field("second", 0, 59)
MINUTE = Field("minute", 0, 59)
HOUR = Field("hour", 0, 23)
DAY_OF_MONTH = Field("day-of-month", 1, 31, legend="1 to 31, L, L-3, LW or 15W")
MONTH = Field("month", 1, 12, MONTH_NAMES, "1 to 12 or JAN to DEC")
YEAR = Field("year", 1970, 2099, wraps=False)
SALESFORCE_DAY_OF_WEEK = Field(
    "day-of-week", 1, 7, DAY_NAMES[-1:] + DAY_NAMES[:-1], "1 (Sunday) to 7, or SUN to SAT"
)
SPRING_DAY_OF_WEEK = Field(
    "day-of-week", 1, 7, DAY_NAMES, "0 to 7 (both Sunday), or SUN to SAT", zero_is_high=True
)


@lru_cache(maxsize=4096)
def expand(field: Field, text: str) -> tuple[int, ...]:
    """The values that a field's text stands for, in order."""
    return tuple(sorted({value for term in text.split(",") for value in _expand_term(field, term)}))


def _expand_term(field: Field, term: str) -> list[int]:
    match = _TERM.fullmatch(term)
    if match is None:
        expected = f"a value ({field.legend or f'{field.low} to {field.high}'}), a range or a step"
        raise FieldError(field, term, expected)
    first = field.value(match["first"]) if match["first"] else field.low
    if match["last"]:
        last = field.value(match["last"])
    else:
        last = first if match["first"] and not match["step"] else field.high
    step = int(match["step"] or 1)
    longest = max(field.size, field.high)
    if step < 1 or (step > longest and not field.has_any_step):
        expected = f"a step from 1 to {longest}; for a longer interval use FixedRate"
        raise FieldError(field, term, expected)

    size = field.size
    if field.zero_is_high and first == field.high and (match["last"] or match["step"]):
        # Sunday opens a range as day 0, so that 0-7 and 0/2 cover the week.
        first, last = 0, 0 if match["last"] in ("0", "SUN", "SUNDAY") else last
    elif last < first:
        if not field.wraps:
            raise FieldError(field, term, f"the earlier one first: {last}-{first}")
        last += size
    return [field.low + (value - field.low) % size for value in range(first, last + 1, step)]
