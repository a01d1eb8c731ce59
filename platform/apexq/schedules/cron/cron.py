from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from typing import TYPE_CHECKING

from apexq.errors import CronError
from apexq.schedules.cron.dialects import Dialect
from apexq.schedules.cron.instants import next_fire
from apexq.times import find_zone, instant_ms, to_datetime

if TYPE_CHECKING:
    from apexq.schedules.cron.pattern import Pattern

_LONGEST = 1000
_QUOTES = "'\"`\u2018\u2019\u201c\u201d"


@dataclass(frozen=True)
class Cron:
    """A cron expression, with its time zone and dialect.

    Args:
        expression: Such as `"0 30 9 ? * MON-FRI"`, which is 09:30 on weekdays.
        zone: An IANA name such as `"Europe/Paris"`, or an offset such as `"GMT+2"`. The default is
            the zone of its schedule, or UTC if it is used alone.
        dialect: How to read the expression. Use `"unix"` for the five fields of a crontab.

    Raises:
        CronError: The expression, the zone or the dialect is not valid.
    """

    expression: str
    zone: str | None = None
    dialect: Dialect = "salesforce"

    def __post_init__(self) -> None:
        object.__setattr__(self, "expression", _tidy(self.expression))
        pattern_of(self.expression, self.dialect)
        if self.zone is not None:
            find_zone(self.zone)

    def next_after(self, after: datetime) -> datetime | None:
        """Return the first fire time strictly after some time, or `None` if there is none.

        Args:
            after: That time.

        Raises:
            CronError: `after` has no time zone.
        """
        zone = self.zone or "UTC"
        pattern = pattern_of(self.expression, self.dialect)
        fire = next_fire(pattern, find_zone(zone), instant_ms(after, "after", CronError))
        return None if fire is None else to_datetime(fire, zone)

    def describe(self) -> str:
        """Return the expression in English, such as "At 02:00, on Monday to Friday"."""
        from apexq.schedules.cron.words import describe  # slow to import, and seldom needed

        return describe(pattern_of(self.expression, self.dialect))


@lru_cache(maxsize=16_384)
def pattern_of(expression: str, dialect: Dialect) -> "Pattern":
    """Most producers read no cron expression, so the parser is imported only here."""
    from apexq.schedules.cron.grammar import parse

    return parse(expression, dialect)


def _tidy(expression: str) -> str:
    """Drop the stray spaces and quotes that come along when an expression is pasted."""
    if not isinstance(expression, str) or len(expression) > _LONGEST:
        raise CronError(
            f"Cron expression is {expression!r:.60}; expected text of at most {_LONGEST} "
            f"characters, such as '0 0 2 * * ?'."
        )
    return " ".join(expression.strip().strip(_QUOTES).split())
