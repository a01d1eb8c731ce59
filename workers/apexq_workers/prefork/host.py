"""A process runs one step at a time, on its main thread, where a signal can interrupt any wait."""

import _signal  # type: ignore[import-not-found]
import math
import os
import threading
import time
from collections.abc import Callable
from signal import ITIMER_REAL, SIGALRM, setitimer
from typing import TypeVar

import psutil
from billiard import common as billiard_signals

from apexq.jobs.definitions import Definition
from apexq.times import SECOND
from apexq_workers.prefork.limits import CHECK_SECONDS, Meter, Meters
from apexq_workers.steps import subprocesses
from apexq_workers.steps.event_loop import StepLoop
from apexq_workers.steps.host import Listener
from apexq_workers.steps.scope import REPEAT_SECONDS, StepScope, timed_out

T = TypeVar("T")


class _Loops(threading.local):
    loop: StepLoop | None = None


_loops = _Loops()


class ProcessHost:
    """A step that has been stopped does not end while anything that it started is still running.

    If that takes too long, the worker's parent kills this process.
    """

    is_wide = False
    redis_threads = None
    listener: Listener | None = None
    longest_wait = math.inf  # in seconds, for those leftovers

    def __init__(self) -> None:
        self.last_slow_chunk: dict[str, float] = {}  # when, by job name; it outlasts a turn
        self._meters, self._handler = Meters(), self._on_alarm
        self._running: tuple[StepScope, Definition, Meter] | None = None
        self._interrupted_at = -math.inf

    @property
    def is_stopping(self) -> bool:
        return False

    def run(self, scope: StepScope, definition: Definition, work: Callable[[], T]) -> T:
        meter = self._meters.start(definition, scope.began)
        self._running, self._interrupted_at = (scope, definition, meter), -math.inf
        try:
            try:
                self.set_alarm(CHECK_SECONDS if definition.has_limits else scope.timeout / SECOND)
                self.on_began(scope, meter)
                return work()
            finally:
                scope.leave_method()
        finally:
            scope.leave_method()  # in case it was interrupted just as it left
            if scope.stopped_by:
                self._wait_for_leftovers(scope)
            self._running = None

    def end_turn(self) -> None:
        """Until then the alarm stays set between steps, which saves each of them a system call."""
        self.set_alarm(0)

    def event_loop(self) -> StepLoop:
        """It runs only while a step waits for it, on that step's thread."""
        _loops.loop = _loops.loop or StepLoop()
        return _loops.loop

    def usage(self) -> tuple[float | None, int | None]:
        meter = self._running and self._running[2]
        return (meter.cpu_seconds(), meter.memory_bytes()) if meter else (None, None)

    def check_limits(self) -> None:
        if self._running:
            scope, definition, meter = self._running
            if breach := meter.breach(definition):
                scope.stop(breach)

    def is_told_to_exit(self) -> bool:
        return bool(billiard_signals._should_have_exited[0])  # type: ignore[attr-defined]

    # A subclass may add to these three.

    def on_began(self, scope: StepScope, meter: Meter) -> None:
        """The step is about to call the job."""

    def look_for_a_cause(self, scope: StepScope) -> None:
        """Stops the step if there is a reason to."""
        if time.monotonic() >= scope.deadline:
            scope.stop(timed_out(scope.timeout))
        self.check_limits()

    def set_alarm(self, seconds: float) -> None:
        """It repeats at that interval. Zero cancels it."""
        # A job may have replaced the handler. The module `signal` wraps `_signal` only to make
        # enums of its results, which would cost a tenth of a step.
        if seconds and _signal.getsignal(SIGALRM) is not self._handler:
            _signal.signal(SIGALRM, self._handler)
        setitimer(ITIMER_REAL, seconds, seconds)

    def _on_alarm(self, *_: object) -> None:
        if not self._running:
            return
        scope = self._running[0]
        self.look_for_a_cause(scope)
        if scope.stopped_by and scope.is_inside:
            self.set_alarm(0)  # so that this handler is not interrupted by itself
            self._interrupt(scope)
            self.set_alarm(REPEAT_SECONDS)
            if not scope.defers_interrupt(threading.current_thread()):
                scope.raise_if_stopped()

    def _interrupt(self, scope: StepScope) -> list[psutil.Process]:
        """Returns the subprocesses that it found, most of which it has killed."""
        self._interrupted_at = time.monotonic()
        by_loop = _loops.loop.subprocess_owners() if _loops.loop else {}
        found = subprocesses.started_under(os.getpid(), scope.began)
        own = [each for each in found if by_loop.get(each.pid, scope)]
        scope.interrupt_threads()
        if scope.tasks:
            self.event_loop().call_soon_threadsafe(scope.cancel_tasks)
        spared = subprocesses.of_multiprocessing()
        subprocesses.kill(each for each in own if each.pid not in spared)
        return own

    def _wait_for_leftovers(self, scope: StepScope) -> None:
        give_up_at = time.monotonic() + self.longest_wait
        processes: list[psutil.Process] = []
        while time.monotonic() < give_up_at:
            is_busy = scope.threads or scope.tasks or any(map(subprocesses.is_running, processes))
            # What has just been interrupted gets time to run its `finally` blocks.
            if not is_busy or time.monotonic() >= self._interrupted_at + REPEAT_SECONDS:
                processes = list(filter(subprocesses.is_running, self._interrupt(scope)))
                if not (is_busy or processes):
                    return
            loop = self.event_loop()
            loop.call_later(0.01, loop.stop)
            loop.run_forever()
