"""When a trigger fires: the intervals that users give, and the timings that are stored."""

from dataclasses import dataclass
from datetime import datetime
from functools import cache, lru_cache
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter

from apexq.errors import CronError
from apexq.schedules.cron import Cron, Dialect
from apexq.schedules.cron.cron import pattern_of
from apexq.schedules.cron.instants import fires_between, next_fire
from apexq.times import (
    MINUTE,
    SECOND,
    Duration,
    duration_ms,
    find_zone,
    format_duration,
    instant_ms,
    to_datetime,
)

# A fire time this recent still counts as now.
GRACE = MINUTE
_SHORTEST_INTERVAL = 100


@dataclass(frozen=True)
class FixedRate:
    """A timing that fires at even intervals, however long each run takes.

    Its times keep their spacing across restarts and pauses.

    Args:
        every: The interval, of at least 100 ms.
        initial_delay: The wait before the first fire. By default there is none.
        anchor: A time from which to count the intervals. The trigger never fires before it. By
            default they count from the first fire.

    Raises:
        CronError: An argument is not valid.
    """

    every: Duration
    initial_delay: Duration | None = None
    anchor: datetime | None = None

    def __post_init__(self) -> None:
        timing_for(self, None, "UTC")


@dataclass(frozen=True)
class FixedDelay:
    """A timing that fires a fixed time after each run has ended.

    Args:
        gap: The time between the end of one run and the next fire, of at least 100 ms.
        initial_delay: The wait before the first fire. By default there is none.

    Raises:
        CronError: An argument is not valid.
    """

    gap: Duration
    initial_delay: Duration | None = None

    def __post_init__(self) -> None:
        timing_for(self, None, "UTC")


When = str | Cron | FixedRate | FixedDelay | datetime


# Each timing answers the same questions, all in milliseconds:
#   first(now, start_at)       the first fire of a trigger that is made now
#   restart(now, planned)      the first fire strictly after now, if the planned one has passed
#   after(fire)                the fire that follows this one
#   since(fire, now, keep)     how many fires follow this one up to now, and the last few of them


@dataclass(frozen=True)
class CronTiming:
    expression: str
    dialect: Dialect
    zone: str
    kind: Literal["cron"] = "cron"

    def first(self, now: int, start_at: int = 0) -> int | None:
        return self.after(max(now, start_at - 1))

    def restart(self, now: int, planned: int | None) -> int | None:
        return self.after(now)

    def after(self, fire: int) -> int | None:
        return next_fire(pattern_of(self.expression, self.dialect), find_zone(self.zone), fire)

    def since(self, fire: int, now: int, keep: int) -> tuple[int, list[int]]:
        pattern = pattern_of(self.expression, self.dialect)
        return fires_between(pattern, find_zone(self.zone), fire, now, keep)

    def describe(self) -> str:
        return Cron(self.expression, self.zone, self.dialect).describe()


@dataclass(frozen=True)
class RateTiming:
    every: Annotated[int, Field(gt=0)]
    initial_delay: int
    anchor: int | None
    zone: str
    kind: Literal["rate"] = "rate"

    def first(self, now: int, start_at: int = 0) -> int:
        earliest = max(now, start_at) + self.initial_delay
        return earliest if self.anchor is None else self._on_grid(self.anchor, earliest)

    def restart(self, now: int, planned: int | None) -> int:
        return self._on_grid(planned or now, now + 1)

    def after(self, fire: int) -> int:
        return fire + self.every

    def since(self, fire: int, now: int, keep: int) -> tuple[int, list[int]]:
        fires = range(fire + self.every, now + 1, self.every)
        return len(fires), list(fires[-keep:])

    def describe(self) -> str:
        return f"Every {format_duration(self.every)}"

    def _on_grid(self, origin: int, earliest: int) -> int:
        return max(origin, earliest + (origin - earliest) % self.every)


class _WithoutGrid:
    def after(self, fire: int) -> None:
        return None

    def since(self, fire: int, now: int, keep: int) -> tuple[int, list[int]]:
        return 0, []


@dataclass(frozen=True)
class DelayTiming(_WithoutGrid):
    """The store plans its fires, each when a run ends."""

    gap: int
    initial_delay: int
    zone: str
    kind: Literal["delay"] = "delay"

    def first(self, now: int, start_at: int = 0) -> int:
        return max(now, start_at) + self.initial_delay

    def restart(self, now: int, planned: int | None) -> int:
        return now + self.gap

    def describe(self) -> str:
        return f"{format_duration(self.gap)} after each run ends"


@dataclass(frozen=True)
class OnceTiming(_WithoutGrid):
    at: int
    zone: str
    kind: Literal["once"] = "once"

    def first(self, now: int, start_at: int = 0) -> int | None:
        return self.at if self.at >= max(now - GRACE, start_at) else None

    def restart(self, now: int, planned: int | None) -> int | None:
        return None

    def describe(self) -> str:
        return f"Once, at {to_datetime(self.at, self.zone):%Y-%m-%d %H:%M:%S}"


@dataclass(frozen=True)
class AskedTiming:
    """A Celery schedule of a class that only the beat's own code knows. Each time is one to ask."""

    schedule: str
    zone: str
    kind: Literal["asked"] = "asked"

    def first(self, now: int, start_at: int = 0) -> int:
        return max(now, start_at)

    def restart(self, now: int, planned: int | None) -> int:
        return now + SECOND

    def after(self, fire: int) -> int:
        return fire + SECOND

    def since(self, fire: int, now: int, keep: int) -> tuple[int, list[int]]:
        return 0, []

    def describe(self) -> str:
        return f"When its {self.schedule} says"


Timing = CronTiming | RateTiming | DelayTiming | OnceTiming | AskedTiming


@cache  # so that a producer which schedules nothing does not wait for it to be built
def _adapter() -> TypeAdapter[Timing]:
    return TypeAdapter(Annotated[Timing, Field(discriminator="kind")])


def dump_timing(timing: Timing) -> str:
    return _adapter().dump_json(timing).decode()


@lru_cache(maxsize=16_384)
def load_timing(stored: str) -> Timing:
    return _adapter().validate_json(stored)


def first_after_now(timing: Timing, planned: int | None, now: int) -> int | None:
    """Resuming and rescheduling fire nothing by themselves."""
    return planned if planned is not None and planned > now else timing.restart(now, planned)


def plan_first_fire(
    timing: Timing,
    now: int,
    start_at: int | None,
    end_at: int | None,
    sub_hourly_cron: bool,
    is_reschedule: bool = False,
) -> int | None:
    """Raises if the timing is not allowed, or would never fire."""
    require_allowed(timing, sub_hourly_cron)
    first = timing.first(now, start_at or 0)
    first = first_after_now(timing, first, now) if is_reschedule else first
    require_fire(timing, first, end_at)
    return first


def upcoming(
    timing: Timing, first: int | None, count: int, end_at: int | None = None
) -> list[datetime]:
    """The next fire times. Those of a fixed delay are the earliest that they could be."""
    times: list[datetime] = []
    count = 0 if isinstance(timing, AskedTiming) else count
    while first is not None and len(times) < count and (end_at is None or first <= end_at):
        times.append(to_datetime(first, timing.zone))
        first = timing.restart(first, first)
    return times


def timing_for(
    when: When, zone: str | None, default_zone: str, celerys_zone: str | None = None
) -> Timing:
    """`celerys_zone` is that of an adopted app, if it casts doubt on the default."""
    if isinstance(when, str):
        when = Cron(when)
    if isinstance(when, Cron) and when.zone:
        if zone not in (None, when.zone):
            raise CronError(f"The Cron is in {when.zone!r} and zone= is {zone!r}; give one zone.")
        zone = when.zone
    if isinstance(when, Cron) and zone is None and celerys_zone:
        raise CronError(
            f"{when.expression!r} names no zone, and could mean Celery's, {celerys_zone}, or "
            f"apexq's default, {default_zone}. Give it one with zone=, or set apexq's timezone."
        )
    zone = default_zone if zone is None else zone
    find_zone(zone)

    if isinstance(when, Cron):
        return CronTiming(when.expression, when.dialect, zone)
    if isinstance(when, datetime):
        return OnceTiming(instant_ms(when, "The time to fire", CronError), zone)
    if isinstance(when, FixedDelay):
        return DelayTiming(_interval(when.gap, "gap"), _initial_delay(when), zone)
    if isinstance(when, FixedRate):
        anchor = None if when.anchor is None else instant_ms(when.anchor, "anchor", CronError)
        return RateTiming(_interval(when.every, "every"), _initial_delay(when), anchor, zone)
    raise CronError(
        f"The timing is {when!r:.80}; expected a cron string, a Cron, FixedRate('5m'), "
        f"FixedDelay('5m') or a datetime with a time zone."
    )


def _interval(value: Duration, what: str) -> int:
    length = duration_ms(value, f"The interval ({what})", CronError)
    if length < _SHORTEST_INTERVAL:
        raise CronError(f"The interval ({what}) is {value!r}; expected at least 100 ms.")
    return length


def _initial_delay(when: FixedRate | FixedDelay) -> int:
    if when.initial_delay is None:
        return 0
    return duration_ms(when.initial_delay, "initial_delay", CronError)


def require_allowed(timing: Timing, sub_hourly_cron: bool) -> None:
    if isinstance(timing, CronTiming) and not sub_hourly_cron:
        second, minute, _ = pattern_of(timing.expression, timing.dialect).time_fields
        if not (second.isdigit() and minute.isdigit()):
            raise CronError(
                f"{timing.expression!r} has {second!r} for seconds and {minute!r} for minutes; "
                f"with limits.sub_hourly_cron = false, each must be one whole number."
            )


def require_fire(timing: Timing, first: int | None, end_at: int | None) -> None:
    if first is not None and (end_at is None or first <= end_at):
        return
    what = repr(timing.expression) if isinstance(timing, CronTiming) else "The schedule"
    until = "" if end_at is None else f" by its end, {to_datetime(end_at, timing.zone)}"
    raise CronError(
        f"{what} ({timing.describe()}; {timing.zone}) will never fire{until}. "
        f"Expected a time in the future, on a date that exists."
    )
