"""The thread that waits until one of the worker's queues has work."""

import threading
import time
from typing import Any

from apexq import App
from apexq.logs import EventLog
from apexq.store import Store
from apexq.store.connection import patience
from apexq.store.wakes import Wakes
from apexq_workers.heartbeat import queues_read
from apexq_workers.supervisor import Supervisor

log = EventLog("apexq.worker")


class WakeReader(threading.Thread):
    """It asks the store itself, so it depends neither on the broker nor on Celery's prefetching."""

    def __init__(self, app: App, store: Store, worker: Any, supervisor: Supervisor) -> None:
        super().__init__(name="apexq-wakes", daemon=True)
        self._app, self._worker, self._supervisor = app, worker, supervisor
        self._wakes = Wakes(store.connection)
        self._served_at: dict[str, float] = {}

    def run(self) -> None:
        with patience(5):
            while not self._supervisor.is_stopping:
                try:
                    self._serve_one()
                except Exception as error:  # this thread must outlive anything
                    log.failure("wake.failed", error)
                    time.sleep(0.1)

    def _serve_one(self) -> None:
        """The queue that was served longest ago comes first, so that queues take turns."""
        queues = queues_read(self._app, self._worker)
        queues.sort(key=lambda each: self._served_at.get(each, 0))
        if not queues:
            time.sleep(0.1)
        elif queue := self._wakes.take(queues):
            self._served_at[queue] = time.monotonic()
            if self._supervisor.is_stopping or queue not in queues_read(self._app, self._worker):
                self._wakes.pass_on(queue)
            else:
                self._supervisor.on_wake(queue, lambda: self._wakes.pass_on(queue))
