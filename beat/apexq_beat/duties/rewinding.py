"""Once Redis's clock has been set back, brings back whatever was planned by the later time."""

import logging
import math
from collections.abc import Iterator
from itertools import chain, takewhile

from apexq.logs import EventLog
from apexq.schedules.timings import DelayTiming, RateTiming, Timing
from apexq.store import Store
from apexq.store.triggers import StoredTrigger
from apexq.store.upkeep import Tick

log = EventLog("apexq.beat")

_PAGE = 50


class Rewinding:
    def __init__(self, store: Store, lease: int) -> None:
        self._store, self._lease = store, lease
        self._under_way: Iterator[bool] | None = None

    def run(self, tick: Tick) -> float:
        pages, self._under_way = self._under_way or self._pages(tick.now), None
        if tick.must_rewind and next(pages, False):
            self._under_way = pages
            return tick.now
        return math.inf

    def _pages(self, now: int) -> Iterator[bool]:
        log(logging.WARNING, "clock.set_back")
        triggers = self._store.triggers
        ended_since = list(takewhile(lambda each: each.changed_at > now, triggers.ended()))
        for number, trigger in enumerate(chain(triggers.live(), ended_since), 1):
            while trigger.changed_at > now and trigger.timing and not trigger.record.error:
                if triggers.rewind(trigger, _next_fire(trigger, trigger.timing, now)):
                    break
                trigger = triggers.get(trigger.record.id)
            if number % _PAGE == 0:
                yield True
        while self._store.upkeep.rewind(self._lease):
            yield True


def _next_fire(trigger: StoredTrigger, timing: Timing, now: int) -> int | None:
    planned, first = trigger.next, timing.first(now, trigger.start_at or 0)
    if trigger.record.times_triggered and (trigger.start_at or 0) <= now:
        if isinstance(timing, RateTiming):
            first = now + 1 + ((planned or now) - now - 1) % timing.every
        elif isinstance(timing, DelayTiming):
            first = planned and now + timing.gap
    return min(filter(None, (planned, first)), default=None)
