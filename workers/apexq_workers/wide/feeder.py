"""The one thread of a wide worker that commits the steps which have ended, and claims more."""

import math
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

from apexq import App, StepTimeout
from apexq.logs import EventLog
from apexq.store.connection import patience
from apexq.store.turns import TurnStore
from apexq_workers import crashers, events
from apexq_workers.heartbeat import queues_read
from apexq_workers.steps.step import Step
from apexq_workers.task_signals import TaskSignals
from apexq_workers.verdicts import log_verdict
from apexq_workers.wide.host import WideHost
from apexq_workers.wide.isolation import Isolation
from apexq_workers.wide.leases import WAKE_SECONDS, Exchanged, QueueLeases

log = EventLog("apexq.worker")


class Feeder(threading.Thread):
    """Queues take turns at the places that come free. It ends once a stopping worker is empty."""

    def __init__(self, app: App, turns: TurnStore, worker: Any, size: int) -> None:
        super().__init__(name="apexq-feeder")
        self.host = WideHost(app, size, self._on_end)
        self._app, self._turns, self._worker = app, turns, worker
        self._inbox: SimpleQueue[Step | str | None] = SimpleQueue()
        self._queues: dict[str, QueueLeases] = {}  # in the order of their turns
        self._queue_of: dict[Step, QueueLeases] = {}
        self._isolation = Isolation(self._turns, size, app.settings.lease)
        self._events = events.StepEvents(app, worker.hostname)
        self._signals = TaskSignals(app, worker.hostname)

    # For other threads.

    def wake(self, queue: str) -> None:
        self._inbox.put(queue)

    def stop_claiming(self) -> None:
        self.host.is_stopping = True
        self._inbox.put(None)

    def tokens(self) -> list[str]:
        queues = self._queues.copy().values()
        return [token for queue in queues for token in queue.by_token.copy()]

    def stop_steps(self, is_wanted: Callable[[Step], bool], reason: str) -> None:
        for step in filter(is_wanted, self._queue_of.copy()):
            step.stop(StepTimeout(reason))

    def stop_lost_steps(self, tokens: list[str]) -> None:
        if lost := set(tokens):
            self.stop_steps(lambda step: step.token in lost, "The step lost its lease.")

    def _on_end(self, step: Step) -> None:
        self._inbox.put(step)

    # On its own thread.

    def run(self) -> None:
        is_busy = False
        with patience(math.inf):  # an outage must not fail a step that is healthy
            while not self.host.is_stopping or self._queue_of or self._owes_wakes() or is_busy:
                try:
                    self._read_inbox(wait=not is_busy)
                    is_busy = self._serve_queues()
                except Exception as error:  # this thread must outlive anything
                    log.failure("feeder.failed", error)
                    time.sleep(1)
        self._events.close()

    def _read_inbox(self, wait: bool) -> None:
        timeout = WAKE_SECONDS if self._owes_wakes() else 1.0
        with suppress(Empty):
            while True:
                news, wait = self._inbox.get(wait, timeout), False
                if isinstance(news, Step):
                    self._queue_of[news].ended.append(news)
                    self._queue_of[news].may_have_work = True  # such as the step's children
                elif news:
                    if news not in self._queues:
                        self._queues[news] = QueueLeases(self._app, self._turns, news)
                    self._queues[news].may_have_work = self._queues[news].owes_wake = True

    def _serve_queues(self) -> bool:
        """True if it made an exchange, so that there may be more to do at once."""
        self._admit_suspect()
        read = [] if self.host.is_stopping else queues_read(self._app, self._worker)
        queues = list(self._queues.values())
        taker = next((each for each in queues if each.may_have_work and each.queue in read), None)
        has_exchanged = False
        for queue in queues:
            if queue is not taker and (queue.ended or queue.is_wake_due()):
                self._exchange(queue, room=None)
                has_exchanged = True
        if taker:
            room = self._isolation.limit() - len(self._queue_of)
            if room > 0 or taker.ended or taker.is_wake_due():
                if room + len(taker.ended) > 0:  # it gets to claim, so it goes to the back
                    others = {each.queue: each for each in queues if each is not taker}
                    self._queues = others | {taker.queue: taker}
                self._exchange(taker, room)
                has_exchanged = True
        return has_exchanged

    def _owes_wakes(self) -> bool:
        return any(queue.owes_wake for queue in self._queues.values())

    def _exchange(self, queue: QueueLeases, room: int | None) -> None:
        exchanged = queue.exchange(room)
        self.stop_lost_steps(exchanged.lost_tokens)
        for step, _ in exchanged.verdicts:
            del self._queue_of[step]
            self._isolation.forget(step)
        self._start_claims(queue, exchanged)
        for step, verdict in exchanged.verdicts:
            log_verdict(step, verdict)
            self._events.ended(step, verdict)

    def _start_claims(self, queue: QueueLeases, exchanged: Exchanged) -> None:
        steps = [Step(self._app, self.host, token, claim) for token, claim in exchanged.claims]
        self._queue_of.update(dict.fromkeys(steps, queue))
        if steps and crashers.is_suspect(steps[-1].claim):
            self._isolation.hold(steps.pop())
        self._start(steps)

    def _admit_suspect(self) -> None:
        if self.host.is_stopping and (step := self._isolation.give_up_waiting()):
            self._queue_of[step].ended.append(step)
        elif step := self._isolation.admit(len(self._queue_of)):
            self._start([step])

    def _start(self, steps: list[Step]) -> None:
        if not steps:
            return
        self.host.listener = self._signals.if_heard()
        self.host.start_steps(steps)
        events.count_for_stats(Counter(step.claim.name for step in steps))
        if events.are_enabled(self._worker):
            for step in steps:
                if self._app.registry.get(step.claim.name):
                    self._events.began(step.claim)
