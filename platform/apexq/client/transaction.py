"""Collects the calls of a step or an `app.transaction()`, to take effect together at its end."""

import math
from collections import ChainMap
from typing import Any

from apexq.errors import InvalidState, LimitExceeded
from apexq.store import Store
from apexq.store.jobs import Call

_MAX_BYTES = 16 * 2**20


class Transaction:
    """Each call is checked as it is made, so a refusal raises where the caller can catch it.

    `no_children` says why this step may not enqueue, if it may not.
    """

    def __init__(
        self, store: Store, outer: "Transaction | None" = None, no_children: str | None = None
    ) -> None:
        self.calls: list[Call] = []
        self.is_open = True
        self._store, self._outer = store, outer
        self._no_children: str | None = outer._no_children if outer else no_children
        self._bytes = 0
        # What the calls so far would change; calls.lua describes the keys.
        self._seen: ChainMap[str, Any] = outer._seen.new_child() if outer else ChainMap()

    def add(self, call: Call) -> None:
        self._require_open()
        if call["op"] == "enqueue" and self._no_children:
            raise LimitExceeded(self._no_children)
        size = 0 if call["op"] == "abort" else len(call["args"].encode())
        self._require_room(1, size)
        if call["op"] == "enqueue" and "unique" not in call:
            self._seen.maps[0][f"id:{call['id']}"] = True  # nothing in the store could refuse it
        else:
            self._precheck(call)
        self.calls.append(call)
        self._bytes += size

    def trigger_named(self, name: str) -> str | None:
        """The id of the trigger that a call so far would make under that name."""
        return self._seen.get(f"name:{name}") or None

    def commit(self) -> None:
        """Send the calls to the store or, if this transaction is nested, to the one around it."""
        if outer := self._outer:
            outer._require_open()
            outer.calls += self.calls
            outer._bytes += self._bytes
            outer._seen.update(self._seen.maps[0])
        elif self.calls:
            self._store.jobs.submit(self.calls)

    def _precheck(self, call: Call) -> None:
        own = f"id:{call['id']}"
        named = (f"name:{call.get('name')}", f"unique:{call.get('unique')}", "scheduled")
        relevant = [own, str(self._seen.get(own)), *named]
        seen = {subject: self._seen[subject] for subject in relevant if subject in self._seen}
        self._seen.update(self._store.jobs.precheck(call, seen))

    def _require_open(self) -> None:
        if not self.is_open:
            raise InvalidState(
                "This call comes from a task or thread that outlived its step or transaction, so "
                "it would be lost. Wait for such tasks before the step or transaction ends."
            )

    def _require_room(self, calls: int, size: int) -> None:
        calls, size = calls + len(self.calls), size + self._bytes
        if self._outer:
            return self._outer._require_room(calls, size)
        limit = self._store.overview.limits().transaction_calls
        if calls > limit or (size > _MAX_BYTES and limit < math.inf):
            raise LimitExceeded(
                f"One step, transaction or enqueue_many may make {limit:,} calls "
                f"(limits.transaction_calls) with 16 MiB of fields; this would be call {calls:,}, "
                f"at {size:,} bytes. For work on this scale, use a Batchable."
            )
        return None
