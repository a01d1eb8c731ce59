"""Times out the steps of a wide worker, and interrupts those that have been stopped.

A stopped step is committed only when all that it may have started has ended. If that takes a lease,
the step is *stuck*, and only the end of the process can stop it.
"""

import asyncio
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

from apexq.logs import EventLog
from apexq_workers.steps import subprocesses
from apexq_workers.steps.scope import REPEAT_SECONDS, StepScope, timed_out
from apexq_workers.steps.step import Step
from apexq_workers.wide.host import WideHost

log = EventLog("apexq.worker")

_TICK_SECONDS = 0.1


class Watchdog(threading.Thread):
    """`on_stuck` gets the stuck steps, and those that wait for a loop which one has blocked."""

    def __init__(
        self, host: WideHost, lease: float, on_stuck: Callable[[list[Step], list[Step]], None]
    ) -> None:
        super().__init__(name="apexq-watchdog", daemon=True)
        self._host, self._lease, self._on_stuck = host, lease, on_stuck
        self._loop = host.event_loop()
        self._interrupted_at: dict[StepScope, float] = {}
        self._has_loop_answered, self._last_task = True, asyncio.current_task(self._loop)
        self._last_tick = time.monotonic()

    def run(self) -> None:
        while True:
            time.sleep(_TICK_SECONDS)
            try:
                self._tick(time.monotonic())
            except Exception as error:  # this thread must outlive anything
                log.failure("watchdog.failed", error)

    def _tick(self, now: float) -> None:
        scopes = {step: scope for step in self._host.running.copy() if (scope := step.scope)}
        blocker = self._task_that_blocks_the_loop()
        held_up = _held_up_by(blocker, scopes) if blocker else {}
        for scope in held_up.values():  # that time is not theirs, so it does not count
            scope.postpone_deadline(now - self._last_tick)
        self._last_tick = now
        due = {step: scope for step, scope in scopes.items() if scope.deadline <= now}
        for scope in due.values():
            scope.stop(timed_out(scope.timeout))
        stopped = {step: scope for step, scope in due.items() if scope.stopped_by}
        self._interrupted_at = {
            each: self._interrupted_at.get(each, 0) for each in stopped.values()
        }
        if stopped:
            self._wind_up(stopped, list(scopes.values()), blocker)
        if stuck := [step for step, scope in stopped.items() if scope.deadline < now - self._lease]:
            is_loop_stuck = any(blocker in stopped[step].tasks for step in stuck)
            self._on_stuck(stuck, list(held_up) if is_loop_stuck else [])

    def _task_that_blocks_the_loop(self) -> asyncio.Task[object] | None:
        """The one that has been running since the last tick without an `await`, if any has."""
        task = asyncio.current_task(self._loop)
        is_blocked = not self._has_loop_answered and task is self._last_task
        if self._has_loop_answered:
            self._has_loop_answered = False
            self._loop.call_soon_threadsafe(setattr, self, "_has_loop_answered", True)
        self._last_task = task
        return task if is_blocked else None

    def _wind_up(
        self, stopped: dict[Step, StepScope], scopes: list[StepScope], blocker: object
    ) -> None:
        # This comes before the search, so that such a step cannot start a process that it misses.
        quiet = {
            step
            for step, scope in stopped.items()
            if step in self._host.lingering and not (scope.threads or scope.tasks)
        }
        started = subprocesses.started_under(os.getpid(), min(s.began for s in stopped.values()))
        owners = self._owners(started, scopes) if started else {}
        for step, scope in stopped.items():
            if time.monotonic() - self._interrupted_at[scope] >= REPEAT_SECONDS:
                self._interrupted_at[scope] = time.monotonic()
                scope.interrupt()
                if blocker in scope.tasks and asyncio.current_task(self._loop) is blocker:
                    scope.interrupt_thread(self._host.loop_thread)
            young = [each for each, at in started.items() if at >= scope.began]
            subprocesses.kill(each for each in young if owners.get(each.pid) is scope)
            maybe_its_own = (each for each in young if owners.get(each.pid, scope) is scope)
            if step in quiet and not any(map(subprocesses.is_running, maybe_its_own)):
                self._host.release(step)

    def _owners(
        self, started: dict[psutil.Process, float], scopes: list[StepScope]
    ) -> dict[int, StepScope | None]:
        """By pid, the step that started each process, as far as that is known."""
        owners = self._loop.subprocess_owners()
        shared = subprocesses.of_multiprocessing()
        times = {each.pid: at for each, at in started.items() if each.pid not in shared}
        for scope in scopes:
            for thread, since in scope.threads.copy().items():
                owners |= {pid: scope for pid in _children_of(thread) if times.get(pid, 0) >= since}
        return owners


def _held_up_by(blocker: object, scopes: dict[Step, StepScope]) -> dict[Step, StepScope]:
    return {
        step: scope for step, scope in scopes.items() if scope.tasks and blocker not in scope.tasks
    }


def _children_of(thread: threading.Thread) -> list[int]:
    """Only Linux says which thread has started a process."""
    with suppress(OSError):
        listed = Path(f"/proc/self/task/{thread.native_id}/children").read_text()
        return list(map(int, listed.split()))
    return []
