"""In the parent of a prefork worker: gives turns to Celery's pool, beside the app's own tasks."""

import math
import threading
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

from celery import signals
from celery.utils.imports import symbol_by_name
from celery.worker import state

from apexq_workers import events
from apexq_workers.prefork.pool_turn import Terms, take_turn
from apexq_workers.prefork.table import TurnTable

# Long enough to spread the cost of starting a turn thin, and short enough for other queues to wait.
TURN_SECONDS = 0.25
_PROMPTLY = 0.005  # in seconds: a free process takes a turn within this time
_NO_LIMIT = 10**9


class Dispatcher:
    """A turn is not a Celery task, so no signal, event or tracer of Celery's ever sees one.

    At most one turn waits for a process. When tasks are waiting too, turns and tasks alternate.
    """

    def __init__(self, worker: Any, table: TurnTable, concurrency: int) -> None:
        self.turns_begun = 0
        self._worker, self._table, self._concurrency = worker, table, concurrency
        self._waiting: threading.Event | None = None  # set once that turn has begun, or is gone
        self._running: set[threading.Event] = set()
        self._has_had_a_task, self._turn_ended_at = False, -math.inf
        signals.task_received.connect(self._note_task)
        if worker.autoscale:
            self._let_the_autoscaler_count_turns()

    def start_turn(self, queue: str, pass_on: Callable[[], None]) -> None:
        """Returns once a process has begun it. If none is free, it wakes another worker too."""
        worker, began = self._worker, threading.Event()
        self._waiting = began
        line_up = partial(self._line_up, queue, began)
        if worker.hub or not worker.pool.uses_semaphore:  # the pool belongs to Celery's thread
            worker.consumer.call_soon(line_up)
            worker.consumer.wake()
        else:  # the pool is safe for threads, and blocks its caller while it is full
            threading.Thread(target=line_up, daemon=True).start()
        if not began.wait(_PROMPTLY):
            try:
                pass_on()
            finally:
                began.wait()

    def forget_waiting_turn(self) -> None:
        """Celery drops what waits for the pool when it loses its broker."""
        if self._waiting:
            self._waiting.set()

    def _line_up(self, queue: str, began: threading.Event) -> None:
        worker, apply = self._worker, partial(self._apply, queue, began)
        if worker.autoscale and worker.hub:
            worker.autoscaler.maybe_scale()
        if not (worker.hub and worker.pool_putlocks and worker.pool.uses_semaphore):
            apply()
        elif not worker.semaphore.acquire(apply):
            # It goes second, so that it neither waits for all prefetched tasks nor shuts them out.
            line = worker.semaphore._waiting
            line.insert(1, line.pop())

    def _apply(self, queue: str, began: threading.Event) -> None:
        worker = self._worker

        def on_accepted(*_: object) -> None:
            self.turns_begun += 1
            self._running.add(began)
            began.set()

        def on_ended(steps: object) -> None:
            self._running.discard(began)
            self._turn_ended_at = time.monotonic()
            began.set()
            if isinstance(steps, Counter):  # or else the turn's process died
                events.count_for_stats(steps)

        worker.pool.apply_async(
            take_turn,
            (queue, self._terms()),
            accept_callback=on_accepted,
            callback=on_ended,
            error_callback=on_ended,
            # Each job has its own timeout, so the worker's limits for its tasks must not apply.
            timeout=worker.time_limit and _NO_LIMIT,
            soft_timeout=worker.soft_time_limit and _NO_LIMIT,
        )

    def _terms(self) -> Terms:
        worker = self._worker
        return Terms(
            row=self._table.next_row(),
            seconds=self._seconds_for_a_turn(),
            sends_events=events.are_enabled(worker),
            concurrency=self._concurrency,
            memory_limit=worker.max_memory_per_child,
        )

    def _seconds_for_a_turn(self) -> float:
        has_had_a_task, self._has_had_a_task = self._has_had_a_task, False
        if self._worker.max_tasks_per_child:  # Celery counts turns, so each step must be one
            return 0
        if has_had_a_task or len(state.reserved_requests) > len(state.active_requests):
            # The time since the last turn has gone to the app's own tasks. A turn that takes no
            # longer than that leaves them their share.
            return min(TURN_SECONDS, time.monotonic() - self._turn_ended_at)
        return TURN_SECONDS

    def _note_task(self, **_: object) -> None:
        self._has_had_a_task = True

    def _let_the_autoscaler_count_turns(self) -> None:
        autoscaler = symbol_by_name(self._worker.autoscaler_cls)

        def wanted(scaler: Any) -> int:
            is_waiting = bool(self._waiting and not self._waiting.is_set())
            return int(autoscaler.qty.fget(scaler)) + len(self._running) + is_waiting

        self._worker.autoscaler_cls = type("Autoscaler", (autoscaler,), {"qty": property(wanted)})
