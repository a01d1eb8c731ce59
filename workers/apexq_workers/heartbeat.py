"""The thread that renews a worker's leases, and passes on what the store says in reply.

Celery's own timer would not do: it stalls while the broker is down.
"""

import os
import threading
from collections.abc import Callable
from typing import Any

from apexq import ApexqError, App
from apexq.heartbeat_file import HeartbeatFile
from apexq.logs import EventLog
from apexq.store import Store
from apexq.store.connection import patience
from apexq.times import SECOND
from apexq_workers.supervisor import Supervisor

log = EventLog("apexq.worker")

_BEATS_PER_LEASE = 5


def queues_read(app: App, worker: Any) -> list[str]:
    """Those of apexq's that the worker consumes now. Remote control can change them."""
    prefix, consumed = f"{app.name}.", list(worker.app.amqp.queues.consume_from)
    queues = [name.removeprefix(prefix) for name in consumed if name.startswith(prefix)]
    return [queue for queue in queues if queue != "celery" or queue in app.registry.queues]


class Heartbeat(threading.Thread):
    def __init__(
        self, app: App, store: Store, worker: Any, supervisor: Supervisor, concurrency: int
    ) -> None:
        super().__init__(name="apexq-heartbeat", daemon=True)
        self._app, self._worker, self._concurrency = app, worker, concurrency
        self._store, self._supervisor = store, supervisor
        self._id = f"{worker.hostname}:{os.getpid()}"
        self._interval = app.settings.lease / SECOND / _BEATS_PER_LEASE
        self._file = HeartbeatFile(app.settings)
        self._must_stop, self._alarm = False, threading.Event()

    def beat_now(self) -> None:
        self._alarm.set()

    def stop(self) -> None:
        self._must_stop = True
        self._alarm.set()
        self.join(timeout=2 * self._interval)

    def run(self) -> None:
        with patience(self._interval):
            while not self._must_stop:
                succeeded = self._attempt(self._beat)
                self._alarm.wait(self._interval if succeeded else 0.1)
                self._alarm.clear()
        with patience(0):
            self._attempt(lambda: self._store.upkeep.check_out(self._id))

    def _attempt(self, work: Callable[[], None]) -> bool:
        try:
            work()
        except Exception as error:  # this thread must outlive anything
            log.failure("heartbeat.failed", error)
            if isinstance(error, ApexqError):  # a restart would not bring Redis back
                self._file.write(is_ready=False)
            return False
        return True

    def _beat(self) -> None:
        app, supervisor = self._app, self._supervisor
        queues = [] if supervisor.is_stopping else queues_read(app, self._worker)
        renewal = self._store.turns.renew(
            self._id,
            {"queues": queues, "concurrency": self._concurrency},
            app.registry.published,
            supervisor.tokens(),
            app.settings.lease,
        )
        supervisor.act_on(renewal)
        if not (supervisor.is_ignoring_wakes() and renewal.has_backlog):
            self._file.write(is_ready=True)
