"""Decides how many replicas must confirm a write, and what happens when too few of them do."""

import logging
import time
from collections.abc import Callable

import redis

from apexq.logs import EventLog
from apexq.store.address import RedisAddress
from apexq.store.suitability import read_info

log = EventLog("apexq.store")

# The reply to INFO replication is trusted for this long.
_LOOK_SECONDS = 1.0
# The Sentinels get this long to name a new primary after a replica has gone missing.
_FAILOVER_SECONDS = 2.0
# Some servers do not report their replicas' offsets. There, a replica that lagged is assumed to
# have caught up after this long.
_BLIND_SECONDS = 10.0


class TooFewReplicas(redis.RedisError):
    """This error is temporary, so it is retried like a connection error."""


class Replicas:
    """What one process knows about the primary's replicas.

    `required` is the setting confirm_replicas. `ask` returns the text of INFO replication.
    `reconnect` closes the idle connections, so that the next call asks the Sentinels again.

    A primary that Sentinel has replaced accepts writes for a while longer, and those writes are
    lost. The only sign of this is that its replica has gone. So whenever a replica goes missing,
    this class reconnects to find out whether there is a new primary.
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
        # While the replicas lag, this holds the offset that none had reached and the time of that
        # failure. Unless confirm_replicas is set, writes do not wait until one has caught up.
        self._behind: tuple[int, float] | None = None

    def to_wait_for(self) -> int:
        """How many replicas must confirm the next write.

        It raises if fewer are connected than confirm_replicas asks for, so that a write which
        cannot be confirmed is not made.
        """
        if self._required == 0:
            return 0
        if time.monotonic() >= self._next_look:
            former = self._primary
            self._look(afresh=bool(self._behind or (self._info and not self._had_any)))
            # `_had_any` changes only after the check for a failover, so that other threads keep
            # waiting for confirmations during that check.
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
        """True if the write is done, and False if it must be sent again.

        `count` is how many replicas confirmed it, or None if the server does not allow WAIT.
        """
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
        """The primary's replication id, which changes after a failover or a restart."""
        return self._info.get("master_replid")

    def _look(self, afresh: bool) -> None:
        if afresh and self._address.scheme == "sentinel":
            self._reconnect()
        former, info = self._primary, read_info(self._ask().decode())
        self._info = info
        # Once `_next_look` has moved, other threads go by `_had_any` alone, so that comes first.
        self._had_any = self._had_any or self._connected > 0
        self._next_look = time.monotonic() + _LOOK_SECONDS
        if (behind := self._behind) and (self._primary != former or _has_caught_up(info, *behind)):
            self._behind = None

    def _follow_a_failover(self, former: str | None) -> bool:
        """True if a primary other than `former` now answers.

        The Sentinels announce a new primary a moment after they promote it, so this polls briefly.
        """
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
