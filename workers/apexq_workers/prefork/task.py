"""The Celery task of a wake. Its message only says that a queue has work, so it takes a turn."""

import inspect
import logging
import math
import time
from typing import Any, NamedTuple

from billiard.compat import mem_rss
from celery import Celery, Task, signals
from celery.backends.base import DisabledBackend
from celery.worker.request import Request

from apexq import App, StepTimeout
from apexq.integrations.celery import leave_shared_tasks_to_their_app
from apexq.store.turns import Claim
from apexq_workers import crashers, events
from apexq_workers.prefork.host import ProcessHost
from apexq_workers.prefork.isolation import Isolation
from apexq_workers.prefork.limits import Meter
from apexq_workers.prefork.table import TurnTable
from apexq_workers.prefork.turn import SLOW_SECONDS, Turn
from apexq_workers.steps.scope import ABORTED, StepScope
from apexq_workers.steps.step import Step
from apexq_workers.supervisor import TASK_NAME
from apexq_workers.verdicts import Verdict

# Long enough to spread Celery's cost per message thin, and short enough for other queues to wait.
TURN_SECONDS = 0.25
_NO_LIMIT = 10**9


class Terms(NamedTuple):
    """What the worker's parent decides for each turn."""

    row: int
    seconds: float
    sends_events: bool
    concurrency: int
    memory_limit: int | None


class TurnRequest(Request):
    """A turn as the worker's parent sees it."""

    app: Any
    task: Any

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # There is nothing to acknowledge on a queue that is consumed with no_ack.
        self.acknowledged = bool(self.app.amqp.queues[self.delivery_info["routing_key"]].no_ack)
        self.request_dict["apexq"] = self.task.next_terms(self.eventer)


class TurnTask(Task):  # type: ignore[type-arg]
    name = TASK_NAME
    Request = "apexq_workers.prefork.task:TurnRequest"
    send_events = False
    acks_late = False
    ignore_result = True
    store_errors_even_if_ignored = False
    track_started = False
    typing = False
    _sentry_is_patched = True
    _tracer = None

    def __init__(self, app: App, celery: Celery, table: TurnTable, hostname: str) -> None:
        self.apexq, self.table, self.host = app, table, _PoolHost(table)
        self.events = events.StepEvents(celery, hostname)
        self.backend = DisabledBackend(celery)  # or Celery would make one for each thread, slowly
        logging.getLogger("celery.app.trace").addFilter(_is_worth_logging)

    @property
    def __trace__(self) -> Any:
        return self._tracer

    @__trace__.setter
    def __trace__(self, tracer: Any) -> None:
        """Sentry wraps it, to report each task. A turn is none of the user's; its steps report."""
        self._tracer = inspect.unwrap(tracer)

    def attach(self, worker: Any, concurrency: int) -> None:
        """In the worker's parent."""
        self._concurrency, self._memory_limit = concurrency, worker.max_memory_per_child
        # Celery counts tasks to recycle a process, so then each step must be one.
        self._longest_turn = 0 if worker.max_tasks_per_child else TURN_SECONDS
        self._other_task_at = -math.inf
        signals.task_received.connect(self._note_task)
        # Each job has its own timeout, so the worker's limits for its tasks must not apply.
        self.rate_limit = None
        self.time_limit = worker.time_limit and _NO_LIMIT
        self.soft_time_limit = worker.soft_time_limit and _NO_LIMIT
        logging.getLogger("celery.worker.strategy").addFilter(_is_worth_logging)

    def next_terms(self, dispatcher: Any) -> Terms:
        return Terms(
            row=self.table.next_row(),
            # The faster an app's own tasks come, the shorter a turn is, so they keep their share.
            seconds=min(self._longest_turn, time.monotonic() - self._other_task_at),
            sends_events=events.are_enabled(dispatcher),
            concurrency=self._concurrency,
            memory_limit=self._memory_limit,
        )

    def run(self) -> None:
        request: Any = self.request
        terms, table = request.apexq, self.table
        queue = request.delivery_info["routing_key"].removeprefix(f"{self.apexq.name}.")
        turn = self.host.turn = _PoolTurn(self, queue, terms)
        if not self.apexq.is_adopting:
            leave_shared_tasks_to_their_app()
        if table.is_free(terms.row) and not table.is_stopping:
            with table.occupying(terms.row, turn.token):
                if not table.has_too_many_turns():
                    return turn.run()
            time.sleep(SLOW_SECONDS)  # since the wake may come straight back here
        if not table.is_stopping:
            turn.pass_on()
        return None

    def _note_task(self, request: Any, **_: object) -> None:
        if request.type != TASK_NAME:
            self._other_task_at = time.monotonic()


class _PoolTurn(Turn):
    claim: Claim  # that of the step which is running

    def __init__(self, task: TurnTask, queue: str, terms: Terms) -> None:
        super().__init__(task.apexq, task.host, queue)
        self._table, self._terms = task.table, terms
        self._events = task.events if terms.sends_events else None
        self._ends_at = time.monotonic() + terms.seconds
        self._isolation: Isolation | None = None

    def run(self) -> None:
        try:
            super().run()
        finally:
            if self._events:
                self._events.flush()

    def is_over(self) -> bool:
        if time.monotonic() >= self._ends_at:
            return True
        if self._table.is_stopping or self._table.has_too_many_turns():
            return True
        return bool(self._terms.memory_limit and mem_rss() > self._terms.memory_limit)

    def perform(self, step: Step) -> Step:
        self.claim = step.claim
        if not crashers.is_suspect(step.claim):
            super().perform(step)
        else:
            self._isolation = Isolation(self.app, self._table, self._terms.row, self.token)
            if self._isolation.begin(step.claim, self._terms.concurrency):
                self.keep_looking_in()
                super().perform(step)
                self._isolation.end()
        self._table.show_no_step(self._terms.row)
        return step

    def announce(self, scope: StepScope, meter: Meter) -> None:
        claim = self.claim
        words = f"{events.task_id_of(claim)} {claim.step_id} {claim.name}"
        self._table.show_step(self._terms.row, words, scope.began, scope.timeout, meter)
        if self._events:
            self._events.began(claim)
            self.keep_looking_in()

    def is_asked_to_stop(self, scope: StepScope) -> bool:
        return self._table.is_asked_to_stop(self._terms.row, scope.began)

    def report(self, step: Step, verdict: Verdict) -> None:
        super().report(step, verdict)
        if self._events:
            self._events.ended(step, verdict)

    def look_in(self) -> None:
        super().look_in()
        if self._isolation:
            self._isolation.end_if_due()
        if self._events:
            self._events.flush()


class _PoolHost(ProcessHost):
    """It shows the worker's parent each step, and hears from the parent when one is to stop."""

    turn: _PoolTurn

    def __init__(self, table: TurnTable) -> None:
        super().__init__()
        self._table = table

    @property
    def is_stopping(self) -> bool:
        return self._table.is_stopping

    def on_began(self, scope: StepScope, meter: Meter) -> None:
        self.turn.announce(scope, meter)

    def look_for_a_cause(self, scope: StepScope) -> None:
        if self.turn.is_asked_to_stop(scope):
            scope.stop(StepTimeout(ABORTED))
        super().look_for_a_cause(scope)


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """That a turn was received or succeeded says nothing. Each step logs for itself."""
    data = getattr(record, "data", None)
    return record.levelno > logging.INFO or not data or data.get("name") != TASK_NAME
