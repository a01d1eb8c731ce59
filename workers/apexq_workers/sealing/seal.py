"""The bounds of one step: the threads, tasks and subprocesses that are its own."""

import asyncio
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from queue import SimpleQueue
from typing import TYPE_CHECKING, TypeVar

import psutil

from apexq import App, Context, StepTimeout
from apexq.client.scope import open_scope, scope_of_caller
from apexq.client.transaction import Transaction
from apexq.times import format_duration
from apexq_workers.sealing import subprocesses
from apexq_workers.sealing.interrupting import interrupt, release_logging

if TYPE_CHECKING:
    from apexq_workers.hosts import Host

T = TypeVar("T")

REPEAT_SECONDS = 1.0  # a step that swallows being stopped is stopped again


def current_seal() -> "Seal | None":
    scope = open_scope()
    return scope if isinstance(scope, Seal) else None


class Seal:
    def __init__(
        self,
        app: App,
        host: "Host",
        token: str,
        ctx: Context,
        transaction: Transaction,
        timeout: int,
    ) -> None:
        self.app: object = app
        self.registry = app.registry
        self.host, self.token, self.ctx = host, token, ctx
        self.transaction, self.timeout = transaction, timeout
        self.began = time.monotonic()
        self.threads: dict[threading.Thread, float] = {}  # since when each has worked for it
        self.tasks: set[asyncio.Task[object]] = set()
        self.subprocesses: list[psutil.Process] = []  # those that it was seen to start
        self.mail: SimpleQueue[Callable[[], object]] | None = None  # from its coroutines
        self.spared: set[threading.Thread] = set()  # for a moment, from being interrupted
        self.stopped_for: str | None = None
        self.is_inside = True  # its own thread is in the job's code
        self._lock = threading.RLock()  # a signal's handler may take it too

    def run(self, work: Callable[[], T]) -> T:
        """If the step is stopped, this raises StepTimeout, once all that it started has ended."""
        token = scope_of_caller.set(self)
        try:
            try:
                value = self.host.run(self, work)
            finally:
                self.is_inside = False
        except BaseException as error:
            self._end(error)
            raise
        else:
            self._end(None)
            return value
        finally:
            scope_of_caller.reset(token)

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
                self._dismiss(thread)
        finally:
            self._dismiss(thread)  # in case it was interrupted just as it left
            scope_of_caller.reset(token)

    def stop(self, reason: str | None = None) -> None:
        """Interrupts all that belongs to the step. Without a reason, that is its timeout."""
        with self._lock:
            if not self.transaction.is_open or not (self.is_inside or self.stopped_for):
                return
            past = f"The step ran past its timeout of {format_duration(self.timeout)}."
            self.stopped_for = self.stopped_for or reason or past
            # Found first: a thread that unwinds may end a shell, and so orphan what that runs.
            with subprocesses.killing(self.host.subprocesses_of(self)):
                for thread in self.threads.keys() - self.spared:
                    interrupt(thread)
                for task in list(self.tasks):
                    task.get_loop().call_soon_threadsafe(task.cancel)

    @contextmanager
    def uninterrupted(self) -> Iterator[None]:
        """For what must not be left half done. If the step is stopped, it raises afterwards."""
        thread = threading.current_thread()
        try:
            with self._lock:
                self.spared.add(thread)
            yield
        finally:
            self.spared.discard(thread)
        self.raise_if_stopped()

    def raise_if_stopped(self) -> None:
        if self.stopped_for:
            raise StepTimeout(self.stopped_for)

    def _dismiss(self, thread: threading.Thread) -> None:
        with self._lock:
            self.threads.pop(thread, None)
        if self.stopped_for:
            release_logging()

    def _end(self, error: BaseException | None) -> None:
        with self._lock:  # from here on, it cannot begin to be stopped
            self.is_inside, reason = False, self.stopped_for
        try:
            if reason:
                release_logging()
                self._wait_for_members()
                self.stop()  # for subprocesses that were started on the way out
        finally:
            self.host.release(self)
            self.transaction.close()
        if reason and isinstance(error, StepTimeout):
            error.args = error.args or (reason,)
        elif reason:
            raise StepTimeout(reason) from error

    def _wait_for_members(self) -> None:
        give_up_at = time.monotonic() + self.host.patience
        while (self.threads or self.tasks) and time.monotonic() < give_up_at:
            if self.tasks and not self.host.shares_loop:
                loop = self.host.event_loop()
                loop.call_later(0.01, loop.stop)
                loop.run_forever()
            else:
                time.sleep(0.01)
