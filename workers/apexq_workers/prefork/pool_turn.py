"""A turn as a process of Celery's pool takes it."""

import time
from collections import Counter
from typing import NamedTuple

from billiard.compat import mem_rss

from apexq import App, StepTimeout
from apexq.integrations import django
from apexq.integrations.celery import leave_shared_tasks_to_their_app
from apexq.logs import EventLog
from apexq.store.turns import Claim
from apexq_workers import crashers, events
from apexq_workers.prefork.host import ProcessHost
from apexq_workers.prefork.isolation import Isolation
from apexq_workers.prefork.limits import Meter
from apexq_workers.prefork.table import TurnTable
from apexq_workers.prefork.turn import SLOW_SECONDS, Turn
from apexq_workers.steps.scope import ABORTED, StepScope
from apexq_workers.steps.step import Step
from apexq_workers.task_signals import TaskSignals
from apexq_workers.verdicts import Verdict

log = EventLog("apexq.worker")


class Terms(NamedTuple):
    """What the worker's parent decides for each turn."""

    row: int
    seconds: float
    sends_events: bool
    concurrency: int
    memory_limit: int | None


class TurnTaker:
    """What a process keeps from turn to turn. A forked one inherits it from the worker's parent."""

    current: "TurnTaker"

    def __init__(self, app: App, table: TurnTable, hostname: str) -> None:
        self.app, self.table, self.host = app, table, _PoolHost(table)
        self.events = events.StepEvents(app, hostname)
        self.signals = TaskSignals(app, hostname)

    def take(self, queue: str, terms: Terms) -> Counter[str]:
        table = self.table
        turn = self.host.turn = _PoolTurn(self, queue, terms)
        self.host.listener = self.signals.if_heard()
        if not self.app.is_adopting:
            leave_shared_tasks_to_their_app()
        if table.is_free(terms.row) and not table.is_stopping:
            with table.occupying(terms.row, turn.token):
                if not table.has_too_many_turns():
                    turn.run()
                    return Counter(turn.names)
            time.sleep(SLOW_SECONDS)  # since the wake may come straight back here
        if not table.is_stopping:
            turn.pass_on()
        return Counter()


def take_turn(queue: str, terms: Terms) -> Counter[str]:
    """Returns how many steps of each job it began."""
    django.close_connections(only_broken=False)
    try:
        return TurnTaker.current.take(queue, terms)
    except Exception as error:  # the parent gives up the turn's lease, and its steps run again
        log.failure("turn.failed", error, queue=queue)
        return Counter()
    finally:
        django.close_connections(only_broken=False)


class _PoolTurn(Turn):
    claim: Claim  # that of the step which is running

    def __init__(self, taker: TurnTaker, queue: str, terms: Terms) -> None:
        super().__init__(taker.app, taker.host, queue)
        self.names: list[str] = []
        self._table, self._terms = taker.table, terms
        self._events = taker.events if terms.sends_events else None
        self._ends_at = time.monotonic() + terms.seconds
        self._isolation: Isolation | None = None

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
        words = f"{events.task_id_of(claim)} {claim.step_id} {claim.name} {claim.queue}"
        self._table.show_step(self._terms.row, words, scope.began, scope.timeout, meter)
        self.names.append(claim.name)
        if self._events:
            self._events.began(claim)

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
