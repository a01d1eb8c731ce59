"""Decides how many replicas must confirm a write, and what happens when too few of them do."""

import logging
import math
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from pydantic_core import from_json

from apexq.logs import EventLog
from apexq.store.failures import TooFewReplicas
from apexq.store.server import Arguments, Server, plain
from apexq.store.suitability import read_info

log = EventLog("apexq.store")

# What a process has seen of the replicas is trusted for this long.
_LOOK_SECONDS = 1.0
# The Sentinels get this long to name a new primary after a replica has gone missing.
_SENTINEL_SECONDS = 2.0
# Work that goes on without a replica mostly waits only this long to see whether one is back. A slow
# replica gets the full time every so often.
_BRIEF_WAIT_MS, _FULL_WAIT_EVERY_SECONDS = 200, 10


class _View(NamedTuple):
    """Times are by the monotonic clock."""

    expires: float = -math.inf
    primary: str | None = None  # its replication id, which a failover or a restart changes
    online: int | None = None  # None if the server does not say
    # Set while the replicas that the store once had do not confirm. Submits are refused until then.
    failover_until: float | None = None

    @property
    def confirms(self) -> bool:
        return bool(self.online) and self.failover_until is None


class Replicas:
    """`required` is the setting confirm_replicas.

    A primary that is being replaced accepts writes for a while longer, and those writes are lost.
    The only sign of this is that its replicas have stopped confirming them.
    """

    def __init__(self, server: Server, required: int | None, wait_ms: int) -> None:
        self._server, self._required, self._wait_ms = server, required, wait_ms
        self._has_sentinels = server.keyspace.address.scheme == "sentinel"
        self._view = _View()  # Threads share it, so it is only ever replaced as a whole.
        self._next_full_wait = 0.0

    @property
    def are_missing(self) -> bool:
        return self._view.failover_until is not None

    def call(self, script: str, arguments: Arguments, is_submit: bool) -> Any:
        """Runs a script whose writes are to outlive the primary."""
        while wanted := self._required != 0 and self._to_wait_for(is_submit):
            reply, count = self._server.call_and_wait(script, arguments, wanted, self._wait_ms)
            if (count or 0) >= wanted:
                return reply
            if self._required:
                self._view = _View()
                raise self._too_few(f"{count or 0} confirmed the write")
            if count is None:
                self._warn("It does not allow WAIT")
                self._required = 0
                return reply
            self._after_a_loss(self._view.primary, has_failed=True)
        return self._server.call(script, arguments)

    def watch(self) -> None:
        """Keeps the store's memory of the replicas current while nothing is submitted."""
        if self._required is None and time.monotonic() >= self._view.expires:
            self._look()

    def _to_wait_for(self, is_submit: bool) -> int:
        """It raises if a write that cannot be confirmed is not to be made."""
        view, now = self._view, time.monotonic()
        if now >= view.expires:
            wait_ms = _BRIEF_WAIT_MS
            if now >= self._next_full_wait or (is_submit and now < (view.failover_until or 0)):
                wait_ms, self._next_full_wait = self._wait_ms, now + _FULL_WAIT_EVERY_SECONDS
            former, view = view, self._look(wait_ms)
            if former.confirms and not view.confirms and not self._required:
                view = self._after_a_loss(former.primary)
        if self._required:
            if view.online is not None and view.online < self._required:
                self._view = _View()
                raise self._too_few(f"{view.online} are connected")
            return self._required
        if view.failover_until is None:
            return 1 if view.online else 0
        if is_submit and (left := view.failover_until - time.monotonic()) > 0:
            raise TooFewReplicas(
                f"Its replicas have stopped confirming writes, so a failover may be under way. "
                f"This submit may or may not last. Others fail until a replica is back, or for "
                f"{math.ceil(left)} s more"
            )
        return 0

    def _after_a_loss(self, primary: str | None, has_failed: bool = False) -> _View:
        """Sentinels name a new primary a moment after they promote it, so this polls briefly."""
        deadline = time.monotonic() + _SENTINEL_SECONDS * self._has_sentinels
        self._next_full_wait = deadline + _FULL_WAIT_EVERY_SECONDS
        while self._info(afresh=True).get("master_replid") == primary:
            if time.monotonic() >= deadline:
                return self._look(has_failed=has_failed)
            time.sleep(0.1)
        return self._look()

    def _look(self, wait_ms: int = _BRIEF_WAIT_MS, has_failed: bool = False) -> _View:
        """`has_failed` says that no replica confirmed the write which was just made."""
        former = self._view
        info = self._info(afresh=not former.confirms)
        view = _View(primary=info.get("master_replid"), online=_online_in(info))
        if not self._required:
            seen = {
                "primary": view.primary or "",
                "is_promoted": _is_promoted(info),
                "has_replica": bool(view.online),
            }
            until = self._report(seen | {"has_confirmed": False} if has_failed else seen)
            if until and view.online and not has_failed and self._confirms_within(wait_ms):
                until = self._report(seen | {"has_confirmed": True})
            view = view._replace(failover_until=until)
        if view.failover_until is not None and former.failover_until is None:
            self._warn("No replica confirms its writes any more")
        self._view = view = view._replace(expires=time.monotonic() + _LOOK_SECONDS)
        return view

    def _report(self, seen: Mapping[str, object]) -> float | None:
        """Returns until when a failover may be under way, if the replicas are missing."""
        reply = from_json(self._server.call("setup/replicas", plain(seen)))
        return time.monotonic() + reply["failover_for"] / 1000 if reply else None

    def _confirms_within(self, wait_ms: int) -> bool:
        """Where WAIT is forbidden, a replica that is online counts as back."""
        return self._server.call_and_wait("setup/mark", plain({}), 1, wait_ms)[1] != 0

    def _info(self, afresh: bool) -> dict[str, str]:
        if afresh and self._has_sentinels:
            self._server.sockets.close()  # A new connection asks them where the primary is.
        return read_info(self._server.send(b"INFO", b"replication", b"stats").decode())

    def _warn(self, problem: str) -> None:
        problem += ", so for now, losing the primary LOSES the latest writes."
        address = str(self._server.keyspace.address)
        log(logging.WARNING, "store.unsafe", redis=address, problem=problem)

    def _too_few(self, found: str) -> TooFewReplicas:
        return TooFewReplicas(
            f"confirm_replicas is {self._required}, and {found}. Check its replicas, or lower that "
            f"setting"
        )


def _is_promoted(info: dict[str, str]) -> bool:
    """A primary that restarts from a snapshot has a former id too, but has replicated nothing."""
    has_a_former_id = bool(info.get("master_replid2", "").strip("0"))
    return has_a_former_id and info.get("total_net_repl_input_bytes") != "0"


def _online_in(info: dict[str, str]) -> int | None:
    """A replica that is still copying the data does not count, and neither does a backup tool."""
    if "connected_slaves" not in info:
        return None
    lines = (info.get(f"slave{number}") for number in range(int(info["connected_slaves"])))
    return sum(line is None or "state=online" in line for line in lines)
