"""Times out the steps of a wide worker, and interrupts those that have been stopped.

A stopped step is committed only when all that it may have started has ended. If that takes a lease,
the step is *stuck*, and only the end of the process can stop it.
"""

import asyncio
import threading
import time
from collections.abc import Callable
from weakref import WeakKeyDictionary

from apexq.logs import EventLog
from apexq_workers.steps.scope import REPEAT_SECONDS, StepScope, timed_out
from apexq_workers.steps.step import Step
from apexq_workers.wide.host import WideHost
from apexq_workers.wide.leftovers import Leftovers

log = EventLog("apexq.worker")

_TICK_SECONDS = 0.1


class Watchdog(threading.Thread):
    """`on_stuck` gets the stuck steps, and those that wait for a loop which is blocked for good."""

    def __init__(
        self, host: WideHost, lease: float, on_stuck: Callable[[list[Step], list[Step]], None]
    ) -> None:
        super().__init__(name="apexq-watchdog", daemon=True)
        self._host, self._lease, self._on_stuck = host, lease, on_stuck
        self._loop = host.event_loop()
        self._interrupts: WeakKeyDictionary[StepScope, int] = WeakKeyDictionary()  # how many so far
        self._pinged_at: float | None = None  # until the loop answers
        self._blocker: object = None
        self._last_tick = self._steady_since = time.monotonic()

    def run(self) -> None:
        while True:
            time.sleep(_TICK_SECONDS)
            try:
                self._tick(time.monotonic())
            except Exception as error:  # this thread must outlive anything
                log.failure("watchdog.failed", error)

    def _tick(self, now: float) -> None:
        running = self._host.running.copy()
        scopes = {step: scope for step in running if (scope := step.scope)}
        blocked_for, task = self._ping_loop(now), asyncio.current_task(self._loop)
        # While the loop is busy, the clock stands still for each step that is waiting for it.
        held_up = (
            [step for step in scopes if _waits_behind(task, scopes[step])] if blocked_for else []
        )
        for step in held_up:
            scopes[step].postpone_deadline(now - self._last_tick)
        if now - self._last_tick > self._lease / 2:  # the whole process stood still
            self._steady_since = now
        self._last_tick = now

        due = {step: scope for step, scope in scopes.items() if scope.deadline <= now}
        for scope in due.values():
            scope.stop(timed_out(scope.timeout))
        if stopped := {step: scope for step, scope in due.items() if scope.stopped_by}:
            self._wind_up(stopped, list(scopes.values()), task if blocked_for else None)

        if now - self._steady_since < self._lease:
            return
        stuck = [step for step, scope in stopped.items() if scope.deadline < now - self._lease]
        stuck = [step for step in stuck if step in self._host.running]
        is_loop_stuck = blocked_for > self._lease and self._is_hopeless(task, scopes, stuck)
        if is_loop_stuck:
            self._on_stuck(stuck, [*held_up, *running.difference(scopes)])
        elif stuck:
            self._on_stuck(stuck, [])

    def _ping_loop(self, now: float) -> float:
        """For how many seconds the loop has not answered, or 0 if it did since the last tick."""
        if (pinged_at := self._pinged_at) is not None:
            return now - pinged_at
        self._pinged_at = now
        self._loop.call_soon_threadsafe(setattr, self, "_pinged_at", None)
        return 0

    def _is_hopeless(self, task: object, scopes: dict[Step, StepScope], stuck: list[Step]) -> bool:
        """True if the loop stays in one task, and no step's timeout is left to end that."""
        has_moved, self._blocker = task is not self._blocker, task
        owners = (step for step, scope in scopes.items() if task in scope.tasks)
        return not has_moved and all(step in stuck for step in owners)

    def _wind_up(
        self, stopped: dict[Step, StepScope], scopes: list[StepScope], blocker: object
    ) -> None:
        # Only a step that was quiet before the processes are listed can have started no other.
        quiet = {
            step
            for step, scope in stopped.items()
            if step in self._host.lingering and not (scope.threads or scope.tasks)
        }
        leftovers = Leftovers(self._loop, stopped.values(), scopes)
        unquiet = [scope for step, scope in stopped.items() if step not in quiet]
        for scope in self._interrupt(unquiet, blocker):
            leftovers.kill_those_of(scope)
        for step in quiet:
            leftovers.kill_those_of(stopped[step])
            if not leftovers.may_have_any(stopped[step]):
                self._host.release(step)

    def _interrupt(self, stopped: list[StepScope], blocker: object) -> list[StepScope]:
        """Interrupts those that are due, and returns them."""
        now, due = time.monotonic(), list[StepScope]()
        for scope in stopped:
            count = self._interrupts.get(scope, 0)
            if now - scope.deadline >= count * REPEAT_SECONDS:
                self._interrupts[scope] = count + 1
                due.append(scope)
                scope.interrupt_threads()
                # A coroutine that never awaits cannot be cancelled.
                if count and blocker in scope.tasks and asyncio.current_task(self._loop) is blocker:
                    scope.interrupt_thread(self._host.loop_thread)
        if due:
            self._loop.call_soon_threadsafe(_cancel_tasks, due)
        return due


def _waits_behind(task: object, scope: StepScope) -> bool:
    return scope.is_awaiting_task or (bool(scope.tasks) and task not in scope.tasks)


def _cancel_tasks(scopes: list[StepScope]) -> None:
    for scope in scopes:
        scope.cancel_tasks()
