"""The threads and tasks that work for one step, and how they are interrupted."""

import asyncio
import ctypes
import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager, suppress
from queue import SimpleQueue
from typing import Any, TypeVar

from apexq import Context, StepTimeout
from apexq.client.scope import open_scope, scope_of_caller
from apexq.client.transaction import Transaction
from apexq.integrations import django
from apexq.jobs.context import Interruption
from apexq.times import SECOND, format_duration
from apexq_workers.steps.host import Host

T = TypeVar("T")

REPEAT_SECONDS = 1.0  # a step that swallows its interruption is interrupted again this often
ABORTED = "The job was aborted, and its step was stopped."


def current_scope() -> "StepScope | None":
    scope = open_scope()
    return scope if isinstance(scope, StepScope) else None


def timed_out(timeout: int) -> StepTimeout:
    return StepTimeout(f"The step ran past its timeout of {format_duration(timeout)}.")


class StepScope:
    """Stopping a step has two parts. `stop` records why, and its host then interrupts it."""

    scrub_record: Callable[[logging.LogRecord], None] | None = None  # see secrets.py

    def __init__(
        self,
        app: object,
        host: Host["StepScope"],
        ctx: Context,
        transaction: Transaction,
        timeout: int,
    ) -> None:
        self.app, self.host, self.ctx, self.transaction = app, host, ctx, transaction
        self.timeout, self.began = timeout, time.monotonic()
        self.deadline = self.began + timeout / SECOND  # once it is stopped, the time of that
        self.threads: dict[threading.Thread, float] = {}  # since when each has worked for it
        # True for the task that runs the job's method, and for those that such a task gathers.
        self.tasks: dict[asyncio.Task[Any], bool] = {}
        self.is_awaiting_task = False  # its thread has asked the loop for one, and has none yet
        self.errands: SimpleQueue[Callable[[], object]] | None = None  # see event_loop.py
        self.has_started_process = False  # only a wide worker keeps track of this
        self.stopped_by: Interruption | None = None
        self.is_inside = True  # the job's method or its middleware is still running
        self._shielded: dict[threading.Thread, bool] = {}  # whether each has missed an interrupt
        self._lock = threading.RLock()  # a signal's handler may take it too

    @property
    def redis_threads(self) -> Executor | None:
        return self.host.redis_threads

    def as_member(self, work: Callable[[], T]) -> T:
        """Runs it on this thread as part of the step, so that stopping the step interrupts it."""
        thread, token = threading.current_thread(), scope_of_caller.set(self)
        try:
            try:
                with self._lock:
                    self.raise_if_stopped()
                    self.threads[thread] = time.monotonic()
                return work()
            finally:
                self._leave(thread)
        finally:
            self._leave(thread)  # in case it was interrupted just as it left
            scope_of_caller.reset(token)
            django.close_connections(only_broken=True)

    def stop(self, cause: Interruption) -> None:
        """The step will fail with `cause`, unless it has already ended or been stopped."""
        with self._lock:
            if self.is_inside and not self.stopped_by:
                self.stopped_by, self.deadline = cause, time.monotonic()

    def postpone_deadline(self, seconds: float) -> None:
        with self._lock:
            self.deadline += seconds

    def interrupt_threads(self) -> None:
        with self._lock:
            for thread in list(self.threads):
                self.interrupt_thread(thread)

    def cancel_tasks(self) -> None:
        """Only on the event loop's thread."""
        for task in list(self.tasks):
            task.cancel()

    def interrupt_thread(self, thread: threading.Thread) -> None:
        """It takes effect when that thread next runs Python."""
        with self._lock:
            if not self.defers_interrupt(thread):
                _raise_in(thread, type(self.stopped_by))

    def defers_interrupt(self, thread: threading.Thread) -> bool:
        """True if the thread is `shielded`. It then raises by itself as it leaves that block."""
        if thread in self._shielded:
            self._shielded[thread] = True
        return thread in self._shielded

    @contextmanager
    def shielded(self) -> Iterator[None]:
        """For what must not be left half done, such as holding one of logging's locks."""
        thread = threading.current_thread()
        if thread in self._shielded:
            yield
            return
        try:
            with self._lock:
                self._shielded[thread] = False
            yield
        finally:
            with self._lock:
                has_missed_interrupt = self._shielded.pop(thread, False)
        if has_missed_interrupt:
            self.raise_if_stopped()

    def raise_if_stopped(self) -> None:
        if cause := self.stopped_by:
            raise type(cause)(*cause.args)

    def leave_method(self) -> None:
        """From here on, the step can no longer begin to be stopped."""
        if self.is_inside:
            with self._lock:
                self.is_inside = False

    def _leave(self, thread: threading.Thread) -> None:
        with self._lock:
            self.threads.pop(thread, None)


class _Decoy(BaseException):
    pass


def _raise_in(thread: threading.Thread, kind: type) -> None:
    raise_in, own = ctypes.pythonapi.PyThreadState_SetAsyncExc, threading.get_ident()
    with suppress(_Decoy):
        raise_in(ctypes.c_ulong(thread.ident or 0), ctypes.py_object(kind))
        # Python 3.11 has one flag for a pending exception in any thread. While that is set, a
        # thread under a debugger or coverage spins at its next call. Taking an exception here
        # clears the flag, and the other thread sets it again when it wakes.
        if sys.version_info < (3, 12):
            raise_in(ctypes.c_ulong(own), ctypes.py_object(_Decoy))
