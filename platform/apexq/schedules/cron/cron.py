from dataclasses import dataclass
from datetime import datetime

from apexq.errors import CronError
from apexq.schedules.cron.grammar import Dialect, parse, tidy
from apexq.schedules.cron.instants import next_fire
from apexq.times import find_zone, instant_ms, to_datetime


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
        object.__setattr__(self, "expression", tidy(self.expression))
        parse(self.expression, self.dialect)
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
        pattern = parse(self.expression, self.dialect)
        fire = next_fire(pattern, find_zone(zone), instant_ms(after, "after", CronError))
        return None if fire is None else to_datetime(fire, zone)

    def describe(self) -> str:
        """Return the expression in English, such as "At 02:00, on Monday to Friday"."""
        from apexq.schedules.cron.words import (
            describe,  # few producers need it, and it is slow to import
        )

        return describe(parse(self.expression, self.dialect))
