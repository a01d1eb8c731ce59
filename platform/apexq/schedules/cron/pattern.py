"""The wall-clock times that an expression matches. Nothing here knows of time zones."""

from bisect import bisect, bisect_left
from calendar import monthrange
from dataclasses import dataclass
from datetime import MAXYEAR, date, datetime, time, timedelta
from functools import cached_property

from apexq.schedules.cron.days import Days, matching_days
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
        today = wall.date()
        later_today = self._time_after(wall)
        day = self._first_day_from(today if later_today else today + timedelta(days=1))
        if day is None:
            return None
        first_of_day = time(self.hours[0], self.minutes[0], self.seconds[0])
        return datetime.combine(day, later_today if later_today and day == today else first_of_day)

    @cached_property
    def offsets_in_hour(self) -> list[int]:
        """The matching times of any matching hour, in milliseconds from its start."""
        return [m * MINUTE + s * SECOND for m in self.minutes for s in self.seconds]

    def _time_after(self, wall: datetime) -> time | None:
        hours, minutes, seconds = self.hours, self.minutes, self.seconds
        if wall.hour in hours:
            if wall.minute in minutes and wall.second < seconds[-1]:
                return time(wall.hour, wall.minute, seconds[bisect(seconds, wall.second)])
            if wall.minute < minutes[-1]:
                return time(wall.hour, minutes[bisect(minutes, wall.minute)], seconds[0])
        if wall.hour < hours[-1]:
            return time(hours[bisect(hours, wall.hour)], minutes[0], seconds[0])
        return None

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
