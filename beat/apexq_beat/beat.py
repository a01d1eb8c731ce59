"""One beat replica. All of them check in; the one that holds the lock does the work."""

import logging
import math
import os
import socket
import time

from apexq import App
from apexq.logs import EventLog
from apexq.store.connection import patience
from apexq.store.upkeep import Tick
from apexq.times import SECOND
from apexq_beat.declarations import Declarations
from apexq_beat.firing import LOOKAHEAD, Firing, MessagesFor

log = EventLog("apexq.beat")

LOCK = 3 * SECOND
_TOO_CLOSE = 15  # milliseconds: planning a page now could make the next fire late


class Beat:
    def __init__(self, app: App, declarations: Declarations, celery_messages: MessagesFor) -> None:
        self.id = f"{socket.gethostname()}:{os.getpid()}:{os.urandom(3).hex()}"
        self.holds_lock = False
        self._app, self._declarations = app, declarations
        self._firing = Firing(app.store, self.id, celery_messages)
        self._interval = min(SECOND, app.settings.lease // 5)
        self._upkeep_due = self._reload_due = 0.0

    def tick(self) -> float:
        """Do one page of whatever is due. Returns how many seconds may pass before the next."""
        started, declarations, store = time.monotonic(), self._declarations, self._app.store
        if started >= self._reload_due:
            self._reload_due = started + 0.5
            declarations.reload_if_changed()
        tick = store.upkeep.check_in(
            self.id, declarations.digest, declarations.problem, LOCK, self._app.settings.lease
        )
        if tick.holds_lock != self.holds_lock:
            self.holds_lock = tick.holds_lock
            log(logging.INFO, "lock.acquired" if tick.holds_lock else "lock.lost", beat=self.id)
        if not tick.must_sync:
            declarations.abandon_sync()
        wake_at = self._work(tick) if tick.holds_lock else tick.lock_until
        return min(wake_at - tick.now, self._interval) / SECOND - (time.monotonic() - started)

    def stop(self) -> None:
        with patience(0):
            self._app.store.upkeep.check_out(self.id)

    def _work(self, tick: Tick) -> int:
        # Declarations come first, so that a schedule which this version removed does not catch up.
        if tick.must_sync and self._declarations.sync(self.id, tick.now):
            return tick.now
        until_fire = math.inf if tick.next_fire is None else tick.next_fire - tick.now
        if until_fire <= 0:
            self._firing.fire(tick.now)
        may_plan = _TOO_CLOSE < until_fire <= LOOKAHEAD
        has_more_to_plan = may_plan and self._firing.plan_ahead(tick.now)
        if time.monotonic() >= self._upkeep_due:
            if self._upkeep():
                return tick.now
            self._upkeep_due = time.monotonic() + 0.9 * self._interval / SECOND
        elif tick.next_release is not None and tick.next_release <= tick.now:
            self._app.store.upkeep.release()
        if has_more_to_plan:
            return tick.now
        return min(filter(None, (tick.next_fire, tick.next_release, tick.lock_until)))

    def _upkeep(self) -> bool:
        """One page of each duty. True if any has more."""
        upkeep, settings = self._app.store.upkeep, self._app.settings
        return any(
            [
                self._app.store.steps.recover_expired(settings.lease),
                upkeep.release(),
                upkeep.redeliver(settings.delivery_grace),
                upkeep.trim(self._declarations.settings.retention),
            ]
        )
