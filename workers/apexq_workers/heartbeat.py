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

from apexq import App, NotFound
from apexq.logs import EventLog
from apexq.store.connection import patience
from apexq.store.jobs import AbortCall
from apexq.times import SECOND
from apexq_workers.task import StepRequest

log = EventLog("apexq.worker")

_BEATS_PER_LEASE = 5


class Heartbeat(threading.Thread):
    def __init__(self, app: App, worker: str, queues: Sequence[str], concurrency: int) -> None:
        super().__init__(name="apexq-heartbeat", daemon=True)
        self._app, self._worker, self._queues, self._concurrency = app, worker, queues, concurrency
        self._interval = app.settings.lease / SECOND / _BEATS_PER_LEASE
        self._failed_tokens: deque[str] = deque()
        self._revoked_jobs: deque[str] = deque()
        self._wake = threading.Event()
        self._is_stopping = False

    def task_failed(self, token: str) -> None:
        """If its process died it still holds a lease, which need not be left to expire."""
        self._failed_tokens.append(token)
        self._wake.set()

    def task_revoked(self, request: Any, **_: object) -> None:
        self._revoked_jobs.append(request.args[1])
        self._wake.set()

    def stop(self) -> None:
        self._is_stopping = True
        self._wake.set()
        self.join(timeout=2 * self._interval)

    def run(self) -> None:
        with patience(self._interval):
            while not self._is_stopping:
                self._wake.clear()
                succeeded = self._attempt(self._beat)
                self._wake.wait(self._interval if succeeded else 0.1)
        with patience(0):
            self._attempt(lambda: self._app.store.upkeep.check_out(self._worker))

    def _attempt(self, work: Callable[[], None]) -> bool:
        try:
            work()
        except Exception as error:  # this thread must outlive anything
            log.failure("heartbeat.failed", error)
            return False
        return True

    def _beat(self) -> None:
        requests = {each.token: each for each in _requests() if isinstance(each, StepRequest)}
        steps, lease = self._app.store.steps, self._app.settings.lease
        for token in steps.renew(self._worker, self._queues, self._concurrency, [*requests], lease):
            self._kill(requests[token])

        # Celery itself ignores a revoke that does not terminate, once the task has started.
        self._revoked_jobs.extend(
            each.job_id for each in requests.values() if each.id in state.revoked
        )
        while self._revoked_jobs:
            call = AbortCall(op="abort", id=self._revoked_jobs[0], reason="Its task was revoked.")
            with suppress(NotFound):
                self._app.store.jobs.submit([call])
            self._revoked_jobs.popleft()
        if failed := list(self._failed_tokens):
            for step in steps.forfeit(failed):
                log(logging.WARNING, "step.recovered", job_id=step.partition(":")[2], step=step)
            for _ in failed:
                self._failed_tokens.popleft()

    def _kill(self, request: Any) -> None:
        if request.worker_pid and request in state.active_requests:
            log(logging.ERROR, "step.killed", job_id=request.job_id, pid=request.worker_pid)
            with suppress(ProcessLookupError):
                os.kill(request.worker_pid, signal.SIGKILL)
            self._failed_tokens.append(request.token)


def _requests() -> set[object]:
    """Reserved ones too, since a child can begin before its parent hears of it.

    Not `state.requests`: that is by task id, which a doubled message shares.
    """
    while True:
        with suppress(RuntimeError):  # the main thread changed a set meanwhile
            return {*state.reserved_requests, *state.active_requests}
