"""The wall-clock times that an expression matches. Nothing here knows of time zones."""

from bisect import bisect_left
from calendar import monthrange
from dataclasses import dataclass
from datetime import MAXYEAR, date, datetime, time, timedelta
from functools import cached_property

from croniter import croniter

from apexq.cron.days import Days, matching_days
from apexq.times import MINUTE, SECOND

# The rarest date, a fifth Monday in February, comes at least every 40 years.
_YEARS_TO_SEARCH = 41


@dataclass(frozen=True)
class Pattern:
    time_fields: tuple[str, str, str]
    seconds: tuple[int, ...]
    minutes: tuple[int, ...]
    hours: tuple[int, ...]
    days: Days
    months: tuple[int, ...]
    years: tuple[int, ...] | None

    def next_after(self, wall: datetime) -> datetime | None:
        candidate = self._next_time_of_day(wall)
        day = self._first_day_from(candidate.date())
        if day is None:
            return None
        if day == candidate.date():
            return candidate
        return datetime.combine(day, time(self.hours[0], self.minutes[0], self.seconds[0]))

    @cached_property
    def offsets_in_hour(self) -> list[int]:
        """The matching times of any matching hour, in milliseconds from its start."""
        return [m * MINUTE + s * SECOND for m in self.minutes for s in self.seconds]

    def _next_time_of_day(self, wall: datetime) -> datetime:
        minutes, hours, seconds = (
            ",".join(map(str, values)) for values in (self.minutes, self.hours, self.seconds)
        )
        start = wall - timedelta(microseconds=wall.microsecond)
        return croniter(f"{minutes} {hours} * * * {seconds}", start).get_next(datetime)

    def _first_day_from(self, start: date) -> date | None:
        years = self.years or range(start.year, min(start.year + _YEARS_TO_SEARCH, MAXYEAR))
        for year in years[bisect_left(years, start.year) :]:
            for month in self.months:
                if (year, month) < (start.year, start.month):
                    continue
                earliest = start.day if (year, month) == (start.year, start.month) else 1
                days = matching_days(self.days, *monthrange(year, month))
                if days and days[-1] >= earliest:
                    return date(year, month, days[bisect_left(days, earliest)])
        return None
