"""Makes room in a wide worker for suspected crashers. crashers.py has the rule."""

import logging
import time

from apexq.logs import EventLog
from apexq.store.turns import TurnStore
from apexq_workers import crashers
from apexq_workers.steps.step import Step

log = EventLog("apexq.worker")


class Isolation:
    """The store ends a claim with its first suspect, so only one waits for room at a time."""

    def __init__(self, turns: TurnStore, size: int, lease: int) -> None:
        self._turns, self._size, self._lease = turns, size, lease
        self._waiting: tuple[Step, float] | None = None  # and until when
        self._running: dict[Step, tuple[int, float]] = {}  # its limit, and until when that holds
        self._alone: Step | None = None

    def hold(self, step: Step) -> None:
        self._waiting = step, time.monotonic() + crashers.seconds_allowed(step.claim, self._lease)

    def limit(self) -> int:
        """The most steps that the worker may hold now."""
        now = time.monotonic()
        for step in [step for step, (_, until) in self._running.items() if until < now]:
            if step is self._alone:
                self._turns.set_alone(step.token, False)
            self.forget(step)
        if self._waiting:
            return 0
        return min((limit for limit, _ in self._running.values()), default=self._size)

    def admit(self, held: int) -> Step | None:
        """Returns the waiting suspect once it may start. `held` counts it too."""
        if not self._waiting:
            return None
        step, give_up_at = self._waiting
        most = crashers.most_at_once(step.claim, self._size)
        if held > most and time.monotonic() < give_up_at:
            return None
        if held == most == 1:
            self._turns.set_alone(step.token, True)
            self._alone = step
        log(logging.WARNING, "step.isolated", job_id=step.claim.job_id, at_once=most)
        until = time.monotonic() + crashers.seconds_allowed(step.claim, self._lease)
        self._waiting, self._running[step] = None, (most, until)
        return step

    def give_up_waiting(self) -> Step | None:
        waiting, self._waiting = self._waiting, None
        return waiting[0] if waiting else None

    def forget(self, step: Step) -> None:
        if self._running.pop(step, None) and step is self._alone:
            self._alone = None
