"""One beat replica. All of them check in; the one that holds the lock does the duties."""

import logging
import os
import socket
import time

from apexq import App, StoreUnavailable, UnsuitableStore
from apexq.logs import EventLog
from apexq.store.connection import patience
from apexq.store.upkeep import Tick
from apexq.times import SECOND
from apexq_beat.declarations import Declarations
from apexq_beat.duties import Duty
from apexq_beat.duties.firing import CompleteCeleryFire, Firing
from apexq_beat.duties.recovering import Recovering
from apexq_beat.duties.releasing import Releasing
from apexq_beat.duties.rewinding import Rewinding
from apexq_beat.duties.syncing import Syncing
from apexq_beat.duties.trimming import Trimming

log = EventLog("apexq.beat")

LOCK = 3 * SECOND


class Beat:
    def __init__(self, app: App, declarations: Declarations, complete: CompleteCeleryFire) -> None:
        self.id = f"{socket.gethostname()}:{os.getpid()}:{os.urandom(3).hex()}"
        self.holds_lock = False
        self._app, self._declarations = app, declarations
        store, lease = app.store, app.settings.lease
        self._interval = min(SECOND, lease // 5)
        self._syncing = Syncing(store, self.id, declarations)
        self._duties: list[Duty] = [
            Rewinding(store, lease),
            Firing(store, self.id, complete),
            Recovering(store, self._interval, lease),
            Releasing(store, self._interval),
            Trimming(store, declarations),
        ]
        self._failed: dict[Duty, tuple[int, str]] = {}  # when each last failed, and how
        self._reload_due = 0.0

    def tick(self) -> float:
        """Do one page of whatever is due. Returns how many seconds may pass before the next."""
        started = time.monotonic()
        if started >= self._reload_due:
            self._reload_due = started + 0.5
            self._declarations.reload_if_changed()
        tick = self._app.store.upkeep.check_in(
            self.id, self._declarations.digest, self._problem(), LOCK, self._app.settings.lease
        )
        if tick.holds_lock != self.holds_lock:
            self.holds_lock = tick.holds_lock
            log(logging.INFO, "lock.acquired" if tick.holds_lock else "lock.lost", beat=self.id)
            self._syncing.abandon()
            self._failed.clear()
        wake_at = self._do_duties(tick) if tick.holds_lock else tick.lock_until
        pause = min(wake_at - tick.now - tick.fraction, self._interval)
        return pause / SECOND - (time.monotonic() - started)

    def stop(self) -> None:
        with patience(0):
            self._app.store.upkeep.check_out(self.id)

    def _do_duties(self, tick: Tick) -> float:
        # Syncing comes first, so that a schedule which this version removed does not catch up.
        if self._do(self._syncing, tick) <= tick.now:
            return tick.now
        return min([self._do(duty, tick) for duty in self._duties])

    def _do(self, duty: Duty, tick: Tick) -> float:
        """A duty that fails rests for a while, and the others go on."""
        if duty in self._failed and 0 <= tick.now - self._failed[duty][0] < self._interval:
            return self._failed[duty][0] + self._interval
        try:
            wake_at = duty.run(tick)
        except (StoreUnavailable, UnsuitableStore):
            raise
        except Exception as error:
            name = type(duty).__name__
            self._failed[duty] = tick.now, f"{name} fails: {error}"
            log.failure("duty.failed", error, duty=name)
            return tick.now + self._interval
        self._failed.pop(duty, None)
        return wake_at

    def _problem(self) -> str | None:
        failures = (how for _, how in self._failed.values())
        problems = (self._declarations.bad_edit, self._syncing.clash, *failures)
        return " ".join(filter(None, problems)) or None
