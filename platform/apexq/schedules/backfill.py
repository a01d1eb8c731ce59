"""The times within a range at which a trigger would have fired."""

from datetime import datetime

from apexq.errors import CronError, LimitExceeded
from apexq.schedules.timings import CronTiming, OnceTiming, RateTiming, Timing
from apexq.times import SECOND, instant_ms, to_datetime

MOST_TIMES = 1000
_CLOCK_SKEW = 2 * SECOND  # so that a producer's own now is not in the future


def checked_range(since: datetime, until: datetime, now: int) -> tuple[int, int]:
    first, last = instant_ms(since, "since", CronError), instant_ms(until, "until", CronError)
    if first > last:
        raise CronError(f"since is {since} and until is {until}; expected since to come first.")
    if last > now + _CLOCK_SKEW:
        raise CronError(
            f"until is {until}, which is in the future; expected {to_datetime(now)} at the latest."
        )
    return first, min(last, now)


def fire_times(timing: Timing, first: int, last: int, known_fire: int | None) -> list[int]:
    """`known_fire` places the grid of a fixed rate that has no anchor."""
    time: int | None
    if isinstance(timing, CronTiming):
        time = timing.after(first - 1)
    elif isinstance(timing, RateTiming) and timing.anchor is not None:
        time = max(timing.anchor, first + (timing.anchor - first) % timing.every)
    elif isinstance(timing, RateTiming) and known_fire is not None:
        time = first + (known_fire - first) % timing.every
    elif isinstance(timing, OnceTiming):
        time = timing.at if timing.at >= first else None
    else:
        raise CronError(
            f"Its timing ({timing.describe()}) has no fixed times to backfill. "
            f"Run it now instead, for each time that you need."
        )
    times: list[int] = []
    while time is not None and time <= last:
        if len(times) == MOST_TIMES:
            end = to_datetime(times[-1], timing.zone)
            raise LimitExceeded(
                f"The range has over {MOST_TIMES:,} fire times, the most for one backfill. "
                f"End it at {end:%Y-%m-%d %H:%M:%S}, and go on from there."
            )
        times.append(time)
        time = timing.after(time)
    return times
