"""The clock-change rule: which real instants a pattern's wall-clock times stand for.

A pattern that covers all 24 hours follows real time. Any other fires once per wall-clock time:
a repeated time at its second occurrence, a skipped time at the first instant after the gap.
"""

from bisect import bisect, bisect_left
from collections import deque
from collections.abc import Iterator
from datetime import datetime, timedelta, tzinfo
from typing import TYPE_CHECKING

from apexq.times import EPOCH, HOUR, MILLISECOND, SECOND

if TYPE_CHECKING:
    from apexq.schedules.cron.pattern import Pattern

_NAIVE_EPOCH = EPOCH.replace(tzinfo=None)


def next_fire(pattern: "Pattern", zone: tzinfo, after: int) -> int | None:
    wall = _wall_clock(zone, after)
    rewound = _rewind(zone, wall, after)
    if len(pattern.hours) < 24:
        return _first_after(after, _once_per_wall_time(pattern, zone, rewound))

    ahead = _first_after(after, _every_occurrence(pattern, zone, wall))
    if rewound == wall:
        return ahead
    repeated = _first_after(after, _every_occurrence(pattern, zone, rewound))
    return min(filter(None, (ahead, repeated)), default=None)


def fires_between(
    pattern: "Pattern", zone: tzinfo, after: int, until: int, keep: int
) -> tuple[int, list[int]]:
    """How many fires lie in (after, until], and the last `keep` of them.

    Where clocks are steady it takes an hour at a time, so a long outage is quick to count.
    """
    count, latest = 0, deque[int](maxlen=keep)
    while (fire := next_fire(pattern, zone, after)) is not None and fire <= until:
        wall = _wall_clock(zone, fire)
        hour_start = fire - (wall.minute * 60 + wall.second) * SECOND
        if _is_steady(zone, fire - 3 * HOUR, fire + 3 * HOUR):
            after, offsets = min(until, hour_start + HOUR - 1), pattern.offsets_in_hour
        else:
            after, offsets = fire, [fire - hour_start]
        run = offsets[bisect_left(offsets, fire - hour_start) : bisect(offsets, after - hour_start)]
        count += len(run)
        latest.extend(hour_start + offset for offset in run[-keep:])
    return count, list(latest)


def _first_after(after: int, instants: Iterator[int]) -> int | None:
    return next((instant for instant in instants if instant > after), None)


def _wall_times(pattern: "Pattern", start: datetime) -> Iterator[datetime]:
    wall = pattern.next_after(start)
    while wall is not None:
        yield wall
        wall = pattern.next_after(wall)


def _every_occurrence(pattern: "Pattern", zone: tzinfo, start: datetime) -> Iterator[int]:
    for wall in _wall_times(pattern, start):
        first, second = _readings(zone, wall)
        if first <= second:
            yield from (first, second)


def _once_per_wall_time(pattern: "Pattern", zone: tzinfo, start: datetime) -> Iterator[int]:
    for wall in _wall_times(pattern, start):
        first, second = _readings(zone, wall)
        yield second if first <= second else _end_of_gap(zone, wall, range(second, first, SECOND))


def _rewind(zone: tzinfo, wall: datetime, now: int) -> datetime:
    """If clocks are about to go back over `wall`, just before the time that they go back to."""
    again = _readings(zone, wall)[1]
    if again == now:
        return wall
    seconds = range(now - now % SECOND, again, SECOND)
    change = bisect_left(seconds, True, key=lambda instant: not _is_steady(zone, now, instant))
    return _wall_clock(zone, seconds.start + change * SECOND) - timedelta(seconds=1)


def _end_of_gap(zone: tzinfo, skipped: datetime, around: range) -> int:
    seconds = bisect_left(around, skipped, key=lambda instant: _wall_clock(zone, instant))
    return around.start + seconds * SECOND


def _readings(zone: tzinfo, wall: datetime) -> tuple[int, int]:
    """A wall-clock time as an instant, by the offsets before and after any clock change there.

    The two are equal on an ordinary day, in order for a repeated time, reversed for a skipped one.
    """
    since_epoch = wall - _NAIVE_EPOCH
    before = zone.utcoffset(wall) or timedelta()
    after = zone.utcoffset(wall.replace(fold=1)) or timedelta()
    return (since_epoch - before) // MILLISECOND, (since_epoch - after) // MILLISECOND


def _wall_clock(zone: tzinfo, instant: int) -> datetime:
    return (EPOCH + instant * MILLISECOND).astimezone(zone).replace(tzinfo=None, fold=0)


def _is_steady(zone: tzinfo, start: int, end: int) -> bool:
    return _wall_clock(zone, end) - _wall_clock(zone, start) == (end - start) * MILLISECOND
