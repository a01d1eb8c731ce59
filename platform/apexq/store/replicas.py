"""Whether a write must reach a replica before it is reported as done, and what if it does not."""

import logging
import time
from collections.abc import Callable

import redis

from apexq.logs import EventLog
from apexq.store.address import RedisAddress
from apexq.store.suitability import read_info

log = EventLog("apexq.store")

_LOOK_SECONDS, _FAILOVER_SECONDS = 1.0, 2.0
_BLIND_SECONDS = 10.0  # between tries, on a server that does not say how far its replicas are


class TooFewReplicas(redis.RedisError):
    """It passes, as a lost connection does."""


class Replicas:
    """`required` is the setting confirm_replicas. `ask` gives the text of INFO replication.

    A primary that Sentinel has replaced goes on taking writes for a while, and those are lost. All
    that shows is that its replica has gone. So then `reconnect` is called, to ask the Sentinels.
    """

    def __init__(
        self,
        required: int | None,
        address: RedisAddress,
        ask: Callable[[], bytes],
        reconnect: Callable[[], None],
    ) -> None:
        self._required, self._address = required, address
        self._ask, self._reconnect = ask, reconnect
        self._info: dict[str, str] = {}
        self._next_look, self._had_any = 0.0, False
        self._behind: tuple[int, float] | None = None  # the offset that none had, and since when

    def to_wait_for(self) -> int:
        """How many must have the next write. Raises rather than write what cannot be confirmed."""
        if self._required == 0:
            return 0
        if time.monotonic() >= self._next_look:
            former = self._primary
            self._look(afresh=bool(self._behind or (self._info and not self._had_any)))
            # Until a loss is looked into, other threads go on waiting for confirmations.
            if self._had_any and not self._connected and self._required is None:
                self._follow_a_failover(former)
                if not self._connected:
                    self._warn("It has no replica any more")
            self._had_any = self._connected > 0
        if self._required is None:
            return int(self._had_any and not self._behind)
        if "connected_slaves" in self._info and self._connected < self._required:
            self._next_look = 0
            raise self._too_few(f"{self._connected} are connected")
        return self._required

    def is_settled_by(self, count: int | None) -> bool:
        """Takes what WAIT said, or None if it is not allowed. False: send the write again."""
        if self._required and (count or 0) < self._required:
            self._look(afresh=True)
            raise self._too_few(f"{count or 0} confirmed the write")
        if count is None:
            self._warn("It does not allow WAIT")
            self._required = 0
        elif count == 0 and not (self._follow_a_failover(self._primary) and self._connected):
            if not self._behind:
                self._warn("No replica confirmed a write in time")
            self._behind = int(self._info.get("master_repl_offset", 0)), time.monotonic()
            self._had_any = self._connected > 0
        return count != 0

    @property
    def _connected(self) -> int:
        return int(self._info.get("connected_slaves", 0))

    @property
    def _primary(self) -> str | None:
        """It changes when another server, or a restarted one, answers."""
        return self._info.get("master_replid")

    def _look(self, afresh: bool) -> None:
        if afresh and self._address.scheme == "sentinel":
            self._reconnect()
        former, info = self._primary, read_info(self._ask().decode())
        self._info, self._next_look = info, time.monotonic() + _LOOK_SECONDS
        if (behind := self._behind) and (self._primary != former or _has_caught_up(info, *behind)):
            self._behind = None

    def _follow_a_failover(self, former: str | None) -> bool:
        """True if there was one. Sentinels name a new primary only a moment after they make it."""
        deadline = time.monotonic() + _FAILOVER_SECONDS * (self._address.scheme == "sentinel")
        self._look(afresh=True)
        while self._primary == former and time.monotonic() < deadline:
            time.sleep(0.1)
            self._look(afresh=True)
        return self._primary != former

    def _warn(self, problem: str) -> None:
        problem += ", so for now, losing the primary LOSES the latest writes."
        log(logging.WARNING, "store.unsafe", redis=str(self._address), problem=problem)

    def _too_few(self, found: str) -> TooFewReplicas:
        return TooFewReplicas(f"confirm_replicas is {self._required}, and {found}")


def _has_caught_up(info: dict[str, str], offset: int, since: float) -> bool:
    lines = (
        info.get(f"slave{number}", "") for number in range(int(info.get("connected_slaves", 0)))
    )
    replicas = [dict(each.partition("=")[::2] for each in line.split(",")) for line in lines]
    if offsets := [int(each["offset"]) for each in replicas if "offset" in each]:
        return max(offsets) >= offset
    return time.monotonic() - since > _BLIND_SECONDS
