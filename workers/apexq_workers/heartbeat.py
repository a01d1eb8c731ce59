"""The thread in a worker's parent that keeps its tasks' leases, and kills those that lost theirs.

Celery's own timer would not do: it stalls while the broker is down.
"""

import logging
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from celery.worker import state

from apexq import ApexqError, App, NotFound
from apexq.heartbeat_file import HeartbeatFile
from apexq.logs import EventLog
from apexq.store.connection import patience
from apexq.store.jobs import AbortCall
from apexq.times import SECOND
from apexq_workers.slots import RunningTask, Slots
from apexq_workers.task import TASK_NAME, job_id_of

log = EventLog("apexq.worker")

_BEATS_PER_LEASE = 5


class Heartbeat(threading.Thread):
    def __init__(
        self, app: App, slots: Slots, worker: str, queues: Sequence[str], concurrency: int
    ) -> None:
        super().__init__(name="apexq-heartbeat", daemon=True)
        self._app, self._slots = app, slots
        self._worker, self._queues, self._concurrency = worker, queues, concurrency
        self._interval = app.settings.lease / SECOND / _BEATS_PER_LEASE
        self._file, self._begun = HeartbeatFile(app.settings), -1
        self._renewed: set[str] = set()
        self._revoked_tasks: deque[str] = deque()
        self._wake = threading.Event()
        self._is_stopping = False

    def task_revoked(self, request: Any, **_: object) -> None:
        self._revoked_tasks.append(request.id)
        self._wake.set()

    def stop(self) -> None:
        self._is_stopping = True
        self._wake.set()
        self.join(timeout=2 * self._interval)

    def run(self) -> None:
        with patience(self._interval):
            while not self._is_stopping:
                succeeded = self._attempt(self._beat)
                if self._wake.wait(self._interval if succeeded else 0.1):
                    self._wake.clear()
        with patience(0):
            self._attempt(lambda: self._app.store.upkeep.check_out(self._worker))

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
        steps, lease = self._app.store.steps, self._app.settings.lease
        running = self._slots.running()
        # Celery itself ignores a revoke that does not terminate, once the task has started.
        self._revoked_tasks.extend(
            task.task_id for task in running if task.task_id in state.revoked
        )
        self._abort_revoked()

        alive = {task.token: task for task in running if task.is_alive}
        worker = (self._worker, self._queues, self._concurrency)
        doomed, has_backlog = steps.renew(*worker, [*alive], lease)
        for token in doomed:
            self._kill(alive.pop(token))

        # A task that is gone has committed, or else it died, and its lease need not run out.
        if gone := {*self._renewed, *(task.token for task in running)} - alive.keys():
            steps.forfeit([*gone])
        self._renewed = set(alive)
        if not self._is_idle_despite(has_backlog, len(alive)):
            self._file.write(is_ready=True)

    def _is_idle_despite(self, has_backlog: bool, steps_running: int) -> bool:
        """Whether it began no task since the last beat, with a process free and work waiting."""
        begun_before, self._begun = self._begun, state.all_total_count[0]
        other_tasks = sum(each.type != TASK_NAME for each in list(state.requests.values()))
        has_room = steps_running + other_tasks < self._concurrency and state.should_stop is None
        return has_backlog and has_room and self._begun == begun_before

    def _abort_revoked(self) -> None:
        while self._revoked_tasks:
            job_id = job_id_of(self._revoked_tasks[0])
            abort = AbortCall(op="abort", id=job_id, reason="Its task was revoked.")
            with suppress(NotFound):
                self._app.store.jobs.submit([abort])
            self._revoked_tasks.popleft()

    def _kill(self, task: RunningTask) -> None:
        if task in self._slots.running():
            log(logging.ERROR, "step.killed", job_id=job_id_of(task.task_id), pid=task.pid)
            with suppress(ProcessLookupError):
                os.kill(task.pid, signal.SIGKILL)
