"""Starts and ends a wide worker, and retires it if one of its steps cannot be stopped."""

import concurrent.futures.thread
import logging
import os
import threading
import time
from collections.abc import Callable
from signal import SIG_DFL, SIGTERM
from signal import signal as set_handler
from typing import Any

from celery.worker import state

from apexq import App
from apexq.integrations import tracing
from apexq.integrations.celery import leave_shared_tasks_to_their_app
from apexq.logs import EventLog
from apexq.store.turns import Outcome, Renewal, TurnStore
from apexq.times import SECOND
from apexq_workers.events import task_id_of
from apexq_workers.steps import propagation, subprocesses
from apexq_workers.steps.failures import failure_to_stop
from apexq_workers.steps.scope import ABORTED
from apexq_workers.steps.step import Step
from apexq_workers.supervisor import RunningStep
from apexq_workers.wide.feeder import Feeder
from apexq_workers.wide.leftovers import watch_for_subprocesses
from apexq_workers.wide.pool import Pool
from apexq_workers.wide.watchdog import Watchdog

log = EventLog("apexq.worker")

# Of a worker's ten connections, Celery has six, and the events and the worker's own calls one each.
_CONNECTIONS_FOR_STEPS = 2
_FAILURE = 1


class WideSupervisor:
    def __init__(self, app: App, turns: TurnStore, worker: Any, size: int) -> None:
        self._app, self._lease = app, app.settings.lease / SECOND
        self._feeder = Feeder(app, turns, worker, size)
        self._host = self._feeder.host
        self._has_had_a_wake = self._is_retiring = False
        worker.pool_cls = Pool

    @property
    def is_stopping(self) -> bool:
        return self._host.is_stopping

    def start(self) -> None:
        propagation.install()
        watch_for_subprocesses()
        os.register_at_fork(after_in_child=_forget_the_worker)
        if not self._app.is_adopting:
            leave_shared_tasks_to_their_app()
        self._app.store.connection.sockets.limit_to(_CONNECTIONS_FOR_STEPS)
        self._host.loop_thread.start()
        Watchdog(self._host, self._lease, self._retire).start()
        self._feeder.start()
        _soon(0, self._end_with_the_main_thread)

    def on_wake(self, queue: str, pass_on: Callable[[], None]) -> None:
        """The feeder leaves the next wake, along with an exchange."""
        self._has_had_a_wake = True
        self._feeder.wake(queue)

    def on_pool_reset(self) -> None:
        """No step uses Celery's pool."""

    def tokens(self) -> list[str]:
        return self._feeder.tokens()

    def act_on(self, renewal: Renewal) -> None:
        self._feeder.stop_lost_steps(renewal.lost)
        if renewal.stopping:
            self._feeder.stop_steps(
                lambda step: renewal.asks_to_stop(step.claim.job_id, step.claim.generation), ABORTED
            )

    def is_ignoring_wakes(self) -> bool:
        has_had_a_wake, self._has_had_a_wake = self._has_had_a_wake, False
        return not has_had_a_wake

    def running_steps(self) -> list[RunningStep]:
        scopes = [
            (step.claim, scope) for step in self._host.running.copy() if (scope := step.scope)
        ]
        pid = os.getpid()
        return [
            RunningStep(task_id_of(each), each.name, each.queue, pid, scope.began)
            for each, scope in scopes
        ]

    def stop_claiming(self) -> None:
        self._feeder.stop_claiming()

    def shut_down(self, is_cold: bool) -> None:
        while self._feeder.is_alive() and not is_cold:
            self._feeder.join(0.1)
            is_cold = state.should_terminate is not None  # by a second signal
        if is_cold:
            self._host.is_abandoned = True
            self._feeder.stop_steps(lambda step: True, "The worker is shutting down.")
            _kill_subprocesses()
            _soon(1, lambda: os._exit(_FAILURE))  # Python would wait for the threads of steps

    def _end_with_the_main_thread(self) -> None:
        """Celery calls no hook if it fails while it starts, and Python would wait for ever."""
        threading.main_thread().join()
        self.stop_claiming()
        self._host.close()

    def _retire(self, stuck: list[Step], held_up: list[Step]) -> None:
        """The worker finishes what it can. It then commits the rest, and exits at once."""
        if not self._is_retiring:
            self._is_retiring = True
            self.stop_claiming()
            state.should_stop = _FAILURE  # type: ignore[assignment]
            # Nothing here may wait to log, since a stuck thread may hold the lock for that.
            job_id = stuck[0].claim.job_id if stuck else None
            _soon(0, lambda: log(logging.CRITICAL, "worker.retiring", job_id=job_id))
        if self._host.running.copy().difference(stuck, held_up) or state.active_requests:
            return
        _kill_subprocesses()
        _soon(0, tracing.flush).join(self._lease)
        for step in {*stuck, *held_up}:
            step.outcome = self._last_outcome(step)
            self._host.release(step)
        give_up_at = time.monotonic() + self._lease
        while self.tokens() and time.monotonic() < give_up_at:
            time.sleep(0.01)
        self._feeder.join(0.2)  # for its last log lines
        os._exit(_FAILURE)

    def _last_outcome(self, step: Step) -> Outcome:
        """The delay is for this process to be gone before the step runs again."""
        if not (scope := step.scope):
            return step.outcome
        if not (cause := scope.stopped_by):
            return {"outcome": "handed_back", "delay": SECOND}
        return failure_to_stop(cause, step.definition) | {"delay": SECOND}


def _kill_subprocesses() -> None:
    subprocesses.kill(subprocesses.started_under(os.getpid(), since=0))


def _soon(seconds: float, work: Callable[[], None]) -> threading.Thread:
    timer = threading.Timer(seconds, work)
    timer.daemon = True
    timer.start()
    return timer


def _forget_the_worker() -> None:
    """A forked child must die on SIGTERM, and not wait at its exit for its parent's threads."""
    set_handler(SIGTERM, SIG_DFL)
    vars(concurrent.futures.thread)["_threads_queues"].clear()
