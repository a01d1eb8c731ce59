"""A turn: a process runs one queue's steps, one after another, under one lease."""

import math
import os
import threading
import time
from collections import deque
from functools import partial

from apexq import App
from apexq.store.connection import patience
from apexq_workers.prefork.host import ProcessHost
from apexq_workers.steps.step import Step
from apexq_workers.ticker import Ticker
from apexq_workers.verdicts import Verdict, log_verdict, verdict_on

SLOW_SECONDS = 0.05  # a step that takes longer must not keep anything waiting
_BURST_SECONDS = 0.01
_QUICK_SECONDS = 0.00025  # a step that is quicker costs less than its own round trip
_STALE_SECONDS = 0.002  # a step without burst=True starts within this time of its claim
_WARY_SECONDS = 1  # after a slow chunk, its job does not burst unasked for this long
_LARGEST_BURST = 64
_ticker = Ticker("apexq-turns", SLOW_SECONDS)


class Turn:
    """Each exchange commits the steps that have run, hands back the rest, and claims more.

    A subclass says when the turn is over, and may add to `perform`, `report` and `look_in`.
    """

    def __init__(self, app: App, host: ProcessHost, queue: str) -> None:
        self.app, self.host, self.queue, self.token = app, host, queue, os.urandom(12).hex()
        self._step_for = partial(Step, app, host, self.token)
        self._serial, self._claimed_at = 0, 0.0
        self._store_born: str | None = None
        self._unstarted: deque[Step] = deque()
        self._finished: list[Step] = []
        # The jobs without `burst=` whose last step here was quick. Change it only just before an
        # exchange, because `_is_stale` uses it to tell how long the unstarted steps may wait.
        self._quick: set[str] = set()
        self._exchanging = threading.Lock()
        self._is_looked_in_on = False
        self._tickers_error: Exception | None = None

    def run(self) -> None:
        # An outage must not fail a step that is healthy, so everything here waits for Redis.
        with patience(math.inf):
            try:
                self._exchange(take=1)
                step = self._unstarted.popleft() if self._unstarted else None
                while step:
                    step = self._after(self.perform(step))
            finally:
                self.host.end_turn()
                _ticker.discard(self._look_in_safely)

    def pass_on(self) -> None:
        """Takes nothing, and leaves a wake for another turn."""
        with patience(math.inf):
            self._exchange(take=0)

    def is_over(self) -> bool:
        """Asked after each step."""
        raise NotImplementedError

    def perform(self, step: Step) -> Step:
        if self._unstarted:
            self.keep_looking_in()
        step.run()
        return step

    def report(self, step: Step, verdict: Verdict) -> None:
        log_verdict(step, verdict)

    def keep_looking_in(self) -> None:
        """Have another thread call `look_in` every so often, for the rest of the turn."""
        if not self._is_looked_in_on:
            self._is_looked_in_on = True
            _ticker.add(self._look_in_safely)

    def look_in(self) -> None:
        """If a step of a burst is slow, commit those before it and hand back those after it."""
        if (self._finished or self._unstarted) and self._exchanging.acquire(blocking=False):
            try:
                if (self._finished or self._unstarted) and self._is_slow():
                    self._exchange(take=0)
            finally:
                self._exchanging.release()

    def _look_in_safely(self) -> None:
        try:
            with patience(math.inf):
                self.look_in()
        except Exception as error:
            self._tickers_error = error
            _ticker.discard(self._look_in_safely)

    def _is_slow(self) -> bool:
        return time.monotonic() - self._claimed_at > SLOW_SECONDS

    def _after(self, step: Step) -> Step | None:
        with self._exchanging:
            if self._tickers_error:
                raise self._tickers_error
            self._finished.append(step)
            if step.seconds > _STALE_SECONDS and step.claim.chunk:
                self.host.last_slow_chunk[step.claim.name] = time.monotonic()
            if self.is_over():
                self._exchange(take=0)
            elif step.claim.chunk and not (step.claim.concurrency or self._unstarted):
                self._exchange(take=1)  # its batch runs one chunk at a time, so it has no bursts
            elif not self._unstarted or self._is_stale(self._unstarted[0]):
                self._note_quick_jobs()
                self._exchange(take=self._burst_size())
            return self._unstarted.popleft() if self._unstarted else None

    def _is_stale(self, step: Step) -> bool:
        longest = _STALE_SECONDS if step.claim.name in self._quick else SLOW_SECONDS
        return time.monotonic() - self._claimed_at > longest

    def _note_quick_jobs(self) -> None:
        for name, step in {step.claim.name: step for step in self._finished}.items():
            if 0 < step.seconds < _QUICK_SECONDS and self._may_burst_unasked(step):
                self._quick.add(name)
            else:
                self._quick.discard(name)

    def _may_burst_unasked(self, step: Step) -> bool:
        """Whether a quick step is reason enough to take several more of its job."""
        if step.claim.kind in ("start", "finish"):  # which say nothing of how quick the chunks are
            return False
        # Chunks that waited behind a slow one would use up their batch's concurrency, and leave
        # other processes idle. A throttled step would likewise hold its permit.
        slow_at = self.host.last_slow_chunk.get(step.claim.name, -math.inf)
        if self._claimed_at < slow_at + _WARY_SECONDS or step.definition.throttles:
            return False
        return step.definition.burst is None

    def _burst_size(self) -> int:
        """As many as would be done in time at the last ones' pace."""
        seconds_each = (time.monotonic() - self._claimed_at) / len(self._finished)
        seconds = 0.75 * _STALE_SECONDS if self._quick else _BURST_SECONDS
        return min(int(seconds / (seconds_each or 1e-6)) or 1, _LARGEST_BURST)

    def _exchange(self, take: int) -> None:
        app, finished = self.app, self._finished
        outcomes = list(map(Step.to_commit, (*finished, *self._unstarted)))
        reply = app.store.turns.exchange(
            self.token,
            self._serial,
            self.queue,
            app.registry.published,
            app.settings.lease,
            outcomes,
            take,
            self._quick,
        )
        is_lost = reply.ends_lease(self._store_born)
        self._store_born = self._store_born or reply.store_born
        self._serial, self._claimed_at, self._finished = self._serial + 1, time.monotonic(), []
        self._unstarted = deque(map(self._step_for, reply.claims))
        for step in finished:
            self.report(step, "lost" if is_lost else verdict_on(step, reply))
