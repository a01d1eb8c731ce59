"""Starts each step at once: as a task on the one event loop if it can, and else on a thread."""

import asyncio
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

from apexq import App
from apexq.jobs.definitions import Definition
from apexq.logs import EventLog
from apexq_workers.steps import middleware
from apexq_workers.steps.event_loop import StepLoop
from apexq_workers.steps.host import Listener
from apexq_workers.steps.scope import StepScope
from apexq_workers.steps.step import Step, clean_context

T = TypeVar("T")

log = EventLog("apexq.worker")

_REDIS_THREADS = 32


class WideHost:
    is_wide = True

    def __init__(self, app: App, size: int, on_end: Callable[[Step], None]) -> None:
        self.is_stopping = False
        self.listener: Listener | None = None
        self.is_abandoned = False  # nothing more is committed, so the steps will run again
        self.running: set[Step] = set()
        self.lingering: set[Step] = set()  # those that were stopped, and may have leftovers
        self.redis_threads = ThreadPoolExecutor(_REDIS_THREADS, "apexq-redis")
        self._app, self._on_end = app, on_end
        self._threads = ThreadPoolExecutor(size, "apexq-step")
        self._loop = StepLoop()
        # A new thread is a daemon if its starter is one, and a daemon belongs to no step. So
        # neither this thread nor the feeder, which starts the steps' threads, may be a daemon.
        self.loop_thread = threading.Thread(target=self._run_loop, name="apexq-loop")
        self._is_closed = False

    def start_steps(self, steps: Iterable[Step]) -> None:
        is_middleware_async = all(map(middleware.is_async, self._app.middleware))
        coroutines, plain = list[Step](), list[Step]()
        for step in steps:
            self.running.add(step)
            definition = self._app.registry.get(step.claim.name)
            is_async = definition and step.claim.kind in definition.coroutine_steps
            (coroutines if is_async and is_middleware_async else plain).append(step)
        if coroutines:
            self._loop.call_soon_threadsafe(self._make_tasks, coroutines)
        for step in plain:
            try:
                self._threads.submit(self._run_on_thread, step)
            except RuntimeError as error:  # the step stays queued, for the next thread that is free
                log.failure("worker.out_of_threads", error)

    def release(self, step: Step) -> None:
        """Has the step's outcome committed, unless that has been done already."""
        with suppress(KeyError):
            self.running.remove(step)
            self.lingering.discard(step)
            if not self.is_abandoned:
                self._on_end(step)

    def close(self) -> None:
        self._is_closed = True
        self._loop.call_soon_threadsafe(self._loop.stop)

    # The rest is for steps; see steps/host.py.

    def event_loop(self) -> StepLoop:
        return self._loop

    def run(self, scope: StepScope, definition: Definition, work: Callable[[], T]) -> T:
        return scope.as_member(work)

    def usage(self) -> tuple[None, None]:
        return None, None

    def check_limits(self) -> None:
        """No step with a limit runs here."""

    def is_told_to_exit(self) -> bool:
        return False

    def _make_tasks(self, steps: list[Step]) -> None:
        """The loop refers to a task weakly, but the scope of its running step keeps it alive."""
        for step in steps:
            asyncio.Task(self._run_on_loop(step), loop=self._loop, context=clean_context.copy())

    async def _run_on_loop(self, step: Step) -> None:
        try:
            await step.run_async()
        except BaseException as error:
            step.fail_outside_the_job(error)
        finally:
            self._end(step)

    def _run_on_thread(self, step: Step) -> None:
        try:
            step.run()
        except BaseException as error:
            step.fail_outside_the_job(error)
        finally:
            self._end(step)

    def _end(self, step: Step) -> None:
        if step.scope:  # it was stopped, so the watchdog will release it
            self.lingering.add(step)
        else:
            self.release(step)

    def _run_loop(self) -> None:
        while not self._is_closed:
            with suppress(BaseException):  # asyncio passes on a task's SystemExit, for one
                self._loop.run_forever()
