"""In the parent of a prefork worker: watches its turns, and kills those that will not stop."""

import logging
import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import psutil
from celery.worker import state

from apexq import App, StepTimeout
from apexq.jobs.context import Interruption
from apexq.logs import EventLog
from apexq.store.turns import Outcome, Renewal, TurnStore
from apexq.times import SECOND
from apexq_workers import events
from apexq_workers.prefork.dispatcher import Dispatcher
from apexq_workers.prefork.table import StepEntry, TurnEntry, TurnTable
from apexq_workers.steps import subprocesses
from apexq_workers.steps.failures import failure_to_stop
from apexq_workers.steps.scope import ABORTED, timed_out
from apexq_workers.supervisor import RunningStep
from apexq_workers.ticker import Ticker

log = EventLog("apexq.worker")

_SECONDS_TO_EXIT = 3


class PoolSupervisor:
    """A step normally stops by itself. This is for one that is stuck in C, or has leftovers."""

    def __init__(
        self, app: App, turns: TurnStore, worker: Any, table: TurnTable, concurrency: int
    ) -> None:
        self._app, self._worker, self._table, self._concurrency = app, worker, table, concurrency
        self._turns = turns
        self._events = events.StepEvents(app, worker.hostname)
        self._lease = app.settings.lease / SECOND
        self._due_to_stop: dict[str, tuple[Interruption, float]] = {}  # by task id: why, and when
        self._killed_for: dict[str, Outcome] = {}  # by token
        self._dispatcher, self._turns_begun = Dispatcher(worker, table, concurrency), -1

    @property
    def is_stopping(self) -> bool:
        return self._table.is_stopping

    def start(self) -> None:
        has_limits = any(definition.has_limits for definition in self._app.registry.everything)
        Ticker("apexq-supervisor", 0.1 if has_limits else self._lease / 10).add(self._watch)

    def on_wake(self, queue: str, pass_on: Callable[[], None]) -> None:
        self._dispatcher.start_turn(queue, pass_on)

    def on_pool_reset(self) -> None:
        self._dispatcher.forget_waiting_turn()
        # Celery sets `_sentinel_poll` to None for a process that has died but is not yet reaped.
        # After a reconnect, the pool would try to watch that None, and the worker would exit. This
        # runs just before the pool does so, and makes it open a new descriptor instead.
        for process in self._processes():
            if getattr(process, "_sentinel_poll", True) is None:
                del process._sentinel_poll

    def tokens(self) -> list[str]:
        return [turn.token for turn in self._table.turns() if turn.is_alive]

    def act_on(self, renewal: Renewal) -> None:
        dead = []
        for turn in self._table.turns():
            step = self._table.step_of(turn)
            if turn.token in renewal.lost or not turn.is_alive:
                self._kill(turn, step)
                dead.append(turn)
            elif step and _is_to_stop(step, renewal) and step.task_id not in self._due_to_stop:
                self._due_to_stop[step.task_id] = StepTimeout(ABORTED), time.monotonic()
                self._table.ask_to_stop(turn, step)
                with suppress(ProcessLookupError):
                    os.kill(turn.pid, signal.SIGALRM)
        if dead:
            self._turns.forfeit([turn.token for turn in dead], dict(self._killed_for))
            for turn in dead:
                self._clear_up_after(turn, renewal)

    def is_ignoring_wakes(self) -> bool:
        begun_before, self._turns_begun = self._turns_begun, self._dispatcher.turns_begun
        has_room = self._table.count_turns() + len(state.reserved_requests) < self._concurrency
        return has_room and self._turns_begun == begun_before

    def running_steps(self) -> list[RunningStep]:
        steps = filter(None, map(self._table.step_of, self._table.turns()))
        return [
            RunningStep(each.task_id, each.name, each.queue, each.meter.pid, each.began)
            for each in steps
        ]

    def stop_claiming(self) -> None:
        self._table.stop()

    def shut_down(self, is_cold: bool) -> None:
        """Celery's pool waits for the turns that are left."""
        if not is_cold:
            return
        for turn in self._table.turns():
            if turn.is_alive and turn.pid != os.getpid():
                step = self._table.step_of(turn)
                subprocesses.kill(subprocesses.started_under(turn.pid, step.began) if step else ())
                self._worker.pool.terminate_job(turn.pid, signal.SIGKILL)
        last_call = threading.Timer(_SECONDS_TO_EXIT, self._kill_idle_processes)
        last_call.daemon = True
        last_call.start()

    def _kill_idle_processes(self) -> None:
        """Celery waits for its pool in the signal's handler, perhaps halfway through reading a
        message from a process. That process would wait 30 s for the rest to be read.
        """
        busy = {request.worker_pid for request in list(state.active_requests)}
        for process in self._processes():
            if process.pid not in busy:
                self._worker.pool.terminate_job(process.pid, signal.SIGKILL)

    def _processes(self) -> list[Any]:
        """The solo pool has none."""
        return list(getattr(getattr(self._worker.pool, "_pool", None), "_pool", ()))

    def _watch(self) -> None:
        known, running = set(self._due_to_stop), set()
        for turn in self._table.turns():
            if step := turn.is_alive and self._table.step_of(turn):
                running.add(step.task_id)
                with suppress(psutil.Error):
                    self._kill_if_overdue(turn, step)
        for task_id in known - running:
            del self._due_to_stop[task_id]

    def _kill_if_overdue(self, turn: TurnEntry, step: StepEntry) -> None:
        if not (definition := self._app.registry.get(step.name)):
            return
        now, deadline = time.monotonic(), step.began + step.timeout / SECOND
        if breach := step.meter.breach(definition):
            self._due_to_stop.setdefault(step.task_id, (breach, now))
        cause, due = self._due_to_stop.get(step.task_id) or (timed_out(step.timeout), deadline)
        # Memory cannot wait for a lease, since the kernel might kill other steps for lack of it.
        limit = definition.memory_limit
        is_runaway = breach and limit and step.meter.memory_bytes() > 2 * limit
        is_still_running = self._table.step_of(turn) == step
        if (now > due + self._lease or is_runaway) and is_still_running:
            cause = step.meter.breach(definition) or cause  # with the latest figure
            self._killed_for[turn.token] = failure_to_stop(cause, definition) | {
                "step": step.step_id
            }
            self._kill(turn, step)

    def _kill(self, turn: TurnEntry, step: StepEntry | None) -> None:
        """Afterwards nothing of the turn is left to run beside the next attempt of its step."""
        is_alive = turn.is_alive and self._table.has(turn)
        with suppress(ProcessLookupError):
            if is_alive and turn.pid != os.getpid():  # with the pool `solo`, it is this process
                os.kill(turn.pid, signal.SIGSTOP)
        subprocesses.kill(subprocesses.started_under(turn.pid, step.began) if step else ())
        if is_alive:
            with suppress(ProcessLookupError):
                os.kill(turn.pid, signal.SIGKILL)
            if step:
                job_id = events.job_id_of(step.task_id)
                log(logging.ERROR, "step.killed", job_id=job_id, pid=turn.pid)

    def _clear_up_after(self, turn: TurnEntry, renewal: Renewal) -> None:
        self._killed_for.pop(turn.token, None)
        if not self._table.has(turn):
            return  # it ended by itself in the meantime
        step = self._table.step_of(turn)
        self._table.clear(turn.row)
        if step and events.are_enabled(self._worker):
            if _is_to_stop(step, renewal):
                self._events.send("task-revoked", step.task_id, name=step.name, terminated=True)
            else:
                lost = "WorkerLost('Its process died.')"
                self._events.send("task-failed", step.task_id, name=step.name, exception=lost)


def _is_to_stop(step: StepEntry, renewal: Renewal) -> bool:
    job_id, generation = str(events.job_id_of(step.task_id)), events.generation_of(step.task_id)
    return renewal.asks_to_stop(job_id, generation)
