from dataclasses import dataclass
from datetime import datetime

from apexq.errors import CronError
from apexq.schedules.cron.grammar import Dialect, parse, tidy
from apexq.schedules.cron.instants import next_fire
from apexq.times import find_zone, instant_ms, to_datetime


@dataclass(frozen=True)
class Cron:
    """A cron expression. Without a zone it takes its schedule's, or UTC when used alone."""

    expression: str
    zone: str | None = None
    dialect: Dialect = "salesforce"

    def __post_init__(self) -> None:
        object.__setattr__(self, "expression", tidy(self.expression))
        parse(self.expression, self.dialect)
        if self.zone is not None:
            find_zone(self.zone)

    def next_after(self, after: datetime) -> datetime | None:
        """The first fire time strictly after `after`, or None if it never fires again."""
        zone = self.zone or "UTC"
        pattern = parse(self.expression, self.dialect)
        fire = next_fire(pattern, find_zone(zone), instant_ms(after, "after", CronError))
        return None if fire is None else to_datetime(fire, zone)

    def describe(self) -> str:
        """The expression in English, such as 'At 02:00, on Monday to Friday'."""
        from apexq.schedules.cron.words import (
            describe,  # few producers need it, and it is slow to import
        )

        return describe(parse(self.expression, self.dialect))
