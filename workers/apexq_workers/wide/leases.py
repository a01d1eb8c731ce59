"""The leases that a wide worker holds on one queue, and the exchange that keeps them filled."""

import math
import os
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain

from apexq import App
from apexq.logs import EventLog
from apexq.store.turns import Claim, Exchange, ExchangeReply, TurnStore
from apexq_workers.steps.step import Step
from apexq_workers.verdicts import Verdict, verdict_on

log = EventLog("apexq.worker")

# Each commit rewrites its lease, and each heartbeat renews them all. This keeps both small.
_STEPS_PER_LEASE = 32
# Redis serves nobody else during an exchange, so one commits and claims this much at most.
_MOST_PER_EXCHANGE = 256
# Having taken a queue's wake, a worker leaves another for the other workers. That one may come
# straight back, so it does this only so often.
WAKE_SECONDS = 0.05


@dataclass(eq=False, slots=True)
class Lease:
    token: str = field(default_factory=lambda: os.urandom(12).hex())
    serial: int = 0
    store_born: str | None = None
    step_ids: set[str] = field(default_factory=set)  # claimed, and not yet committed
    is_lost: bool = False


@dataclass(slots=True)
class Exchanged:
    verdicts: list[tuple[Step, Verdict]] = field(default_factory=list)
    claims: list[tuple[str, Claim]] = field(default_factory=list)  # each with its token
    lost_tokens: list[str] = field(default_factory=list)


class QueueLeases:
    """Only the feeder's thread changes it."""

    def __init__(self, app: App, turns: TurnStore, queue: str) -> None:
        self.queue, self.by_token = queue, dict[str, Lease]()
        self.ended: deque[Step] = deque()  # those that wait for their commit
        self.may_have_work = self.owes_wake = False
        self._app, self._turns = app, turns
        self._had_plenty, self._woke_at = False, -math.inf

    def is_wake_due(self) -> bool:
        return self.owes_wake and time.monotonic() - self._woke_at >= WAKE_SECONDS

    def exchange(self, room: int | None) -> Exchanged:
        """Commits some of the ended steps, and claims others to fill the worker.

        `room` is how many places are free before the commit. It is negative if the worker holds too
        many steps, and None if this queue is not to claim.
        """
        result, ended_before = Exchanged(), len(self.ended)
        ended = self._take_ended(result)
        # Asking for many steps touches many leases, which is wasted on a queue that has few.
        most = _MOST_PER_EXCHANGE if self._had_plenty else _STEPS_PER_LEASE
        wanted = 0 if room is None else min(room + ended_before - len(self.ended), most)
        takes = self._spread(wanted, ended)
        leases = list(ended | takes)
        exchanges = [
            _exchange_for(each, ended.get(each, []), takes.get(each, 0)) for each in leases
        ]
        if wake := self.is_wake_due():
            self._woke_at = time.monotonic()
        replies, is_short = self._send(exchanges, wake)
        if wanted > 0:
            self.may_have_work = self._had_plenty = not is_short
        if wake or not self.may_have_work:  # the store leaves a wake after a short claim too
            self.owes_wake = False
        for lease, reply in zip(leases, replies, strict=True):
            self._apply(lease, ended.get(lease, []), reply, result)
        return result

    def _send(
        self, exchanges: list[Exchange], wake: bool
    ) -> tuple[Sequence[ExchangeReply | None], bool]:
        """A lease whose own exchange fails gets None. It counts as lost, so its steps rerun."""
        published, length = self._app.registry.published, self._app.settings.lease
        try:
            return self._turns.exchange_wide(self.queue, published, length, exchanges, wake)
        except Exception as error:
            log.failure("exchange.failed", error)
        if len(exchanges) < 2:
            return [None] * len(exchanges), True
        return [self._send([each], wake)[0][0] for each in exchanges], True

    def _take_ended(self, result: Exchanged) -> dict[Lease, list[Step]]:
        by_lease: dict[Lease, list[Step]] = {}
        size = 0
        while self.ended and size < _MOST_PER_EXCHANGE:
            step = self.ended.popleft()
            lease = self.by_token[step.token]
            lease.step_ids.remove(step.claim.step_id)
            size += 1 + len(step.outcome.get("calls", ()))
            if lease.is_lost:
                result.verdicts.append((step, "lost"))
                self._forget_if_empty(lease)
            else:
                by_lease.setdefault(lease, []).append(step)
        return by_lease

    def _spread(self, wanted: int, in_use: dict[Lease, list[Step]]) -> dict[Lease, int]:
        """How many steps to claim for which lease. It fills those that it has before a new one."""
        takes: dict[Lease, int] = {}
        for lease in chain(in_use, self.by_token.values(), iter(Lease, None)):
            if wanted <= 0:
                break
            room = _STEPS_PER_LEASE - len(lease.step_ids)
            if room > 0 and not lease.is_lost and lease not in takes:
                takes[lease], wanted = min(room, wanted), wanted - room
        return takes

    def _apply(
        self, lease: Lease, ended: list[Step], reply: ExchangeReply | None, result: Exchanged
    ) -> None:
        if reply is None or _is_lost(lease, reply):
            lease.is_lost = True
            result.lost_tokens.append(lease.token)
            result.verdicts += [(step, "lost") for step in ended]
        else:
            lease.serial, lease.store_born = lease.serial + 1, reply.store_born
            result.verdicts += [(step, verdict_on(step, reply)) for step in ended]
            for claim in reply.claims:
                if claim.step_id not in lease.step_ids:  # a repeated reply lists them all
                    lease.step_ids.add(claim.step_id)
                    result.claims.append((lease.token, claim))
                    self.by_token[lease.token] = lease
        self._forget_if_empty(lease)

    def _forget_if_empty(self, lease: Lease) -> None:
        if not lease.step_ids:
            self.by_token.pop(lease.token, None)


def _exchange_for(lease: Lease, ended: list[Step], take: int) -> Exchange:
    outcomes = [step.to_commit() for step in ended]
    return Exchange(token=lease.token, serial=lease.serial, outcomes=outcomes, take=take)


def _is_lost(lease: Lease, reply: ExchangeReply) -> bool:
    return reply.ends_lease(lease.store_born) or (reply.is_gone and bool(lease.step_ids))
