"""Makes the store match this beat's declarations, once all beats agree."""

import logging
import math
import time
from collections.abc import Iterator
from functools import partial

from apexq.client.declared import Declaration
from apexq.logs import EventLog
from apexq.store import Store
from apexq.store.connection import present
from apexq.store.jobs import ScheduleCall
from apexq.store.upkeep import Tick
from apexq_beat.declarations import Declarations, digest_of

log = EventLog("apexq.beat")

_PAGE = 100
_CLASH_RETRY_SECONDS = 10


class Syncing:
    """`clash` names the declared schedules that could not be made, if there are any."""

    def __init__(self, store: Store, beat: str, declarations: Declarations) -> None:
        self.clash: str | None = None
        self._store, self._beat, self._declarations = store, beat, declarations
        self._digest, self._retry_at = declarations.digest, 0.0
        self._under_way: Iterator[bool] | None = None

    def run(self, tick: Tick) -> float:
        if self._digest != self._declarations.digest or not tick.must_sync:
            self.abandon()
        may_sync = tick.must_sync and time.monotonic() >= self._retry_at
        return tick.now if may_sync and self.write_page(tick.now) else math.inf

    def abandon(self) -> None:
        self._digest, self._retry_at, self._under_way = self._declarations.digest, 0.0, None

    def write_page(self, now: int) -> bool:
        """True if there is more."""
        pages, self._under_way = self._under_way or self._pages(now), None  # on error, start over
        if has_more := next(pages, False):
            self._under_way = pages
        return has_more

    def _pages(self, now: int) -> Iterator[bool]:
        limits, throttles = self._declarations.settings.limits, self._declarations.throttles
        declare = partial(self._store.upkeep.declare, self._beat, limits, throttles)
        schedules, stored = self._declarations.schedules, self._store.triggers.declared_names()
        removed = sorted(set(stored) - {each.name for each in schedules})
        clashes: list[str] = []
        for first in range(0, max(len(schedules), len(removed)), _PAGE):
            calls = [_as_call(each, now) for each in schedules[first : first + _PAGE]]
            taken = declare(calls, removed[first : first + _PAGE])
            if taken is None:
                return
            clashes += taken
            yield True
        if clashes:
            self._retry_at = time.monotonic() + _CLASH_RETRY_SECONDS
            self.clash = (
                f"Triggers made by calls hold declared names: {', '.join(clashes)}. Abort those "
                f"triggers, or rename the declarations."
            )
            log(logging.ERROR, "declarations.clash", names=clashes)
        elif declare(digest=self._digest) is not None:
            self.clash = None
            log(logging.INFO, "declarations.synced", schedules=len(schedules))


def _as_call(declaration: Declaration, now: int) -> ScheduleCall:
    call = declaration.as_call(now)
    # An option that is not used stays out of the digest, so that a release which adds one does not
    # undo what operators have rescheduled.
    call["trigger"]["declared"] = digest_of(present(**vars(declaration)))
    if declaration.is_celery_task:
        call["trigger"]["celery"] = True
    return call
