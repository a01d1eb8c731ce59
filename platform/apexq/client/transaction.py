"""Collects the calls of a step or an `app.transaction()`, to take effect together at its end."""

import math
import os
import threading
from collections import ChainMap
from collections.abc import Mapping, MutableMapping
from typing import Any

from apexq.errors import InvalidState, LimitExceeded
from apexq.store import Store
from apexq.store.jobs import Call

STEP_HAS_ENDED = "The step has ended, so nothing more of it can be committed."
_MAX_BYTES = 16 * 2**20
_forks = 0  # how many lie between this process and the one that imported this


def _note_fork() -> None:
    global _forks
    _forks += 1


os.register_at_fork(after_in_child=_note_fork)


def _size(call: Call) -> int:
    return 0 if call["op"] == "abort" else len(call["args"].encode())


class Transaction:
    """Each call is checked as it is made, so a refusal raises where the caller can catch it.

    Once it is closed, or seen from a forked child, it passes calls on: to the one around it, or
    else to the store. `no_children` says why this step may not enqueue, if it may not. `seen` is
    what the step's own success will change, such as a unique key that it frees.
    """

    def __init__(
        self,
        store: Store,
        outer: "Transaction | None" = None,
        no_children: str | None = None,
        seen: Mapping[str, Any] | None = None,
    ) -> None:
        self.calls: list[Call] = []
        self.store, self._outer = store, outer
        self._made_in, self._is_closed, self._has_failed = _forks, False, False
        self._lock = threading.Lock()
        self._no_children: str | None = outer._no_children if outer else no_children
        self._bytes = 0
        # What the calls so far would change; calls.lua describes the keys.
        self._seen_at_first = seen or {}
        self._seen: dict[str, Any] = dict(self._seen_at_first)
        self._aborted: set[str] = set()
        self._limit: float | None = None  # on its calls; looked up at the first

    @property
    def is_open(self) -> bool:
        return not self._is_closed and self._made_in == _forks

    @property
    def is_in_forked_child(self) -> bool:
        return self._made_in != _forks

    def nearest_open(self) -> "Transaction | None":
        return self if self.is_open else self._outer and self._outer.nearest_open()

    def close(self, has_failed: bool = False) -> None:
        if self.is_open:
            with self._lock:
                self._has_failed, self._is_closed = has_failed, True

    def require_not_failed(self) -> None:
        """What outlives a failed step must not submit, since the step's retry submits it again."""
        if self._has_failed and not self.is_in_forked_child:
            raise InvalidState(
                "This submit comes from a thread or task whose step has ended without success, so "
                "it was refused: the step's next attempt would make it again. To keep such work "
                "apart from the step, start it in a daemon thread or an empty contextvars.Context."
            )
        if self._outer:
            self._outer.require_not_failed()

    def add(self, call: Call) -> str | None:
        """The id that stands for the call as things are now, or None if this has just closed."""
        with self._lock:
            if not self.is_open:
                return None
            is_enqueue, size, answer = call["op"] == "enqueue", _size(call), None
            if is_enqueue and (self._no_children or self._aborted or self._outer):
                self.require_children_allowed()
                self._require_not_aborted(call["id"])
            self._require_room(1, size)
            if is_enqueue and "unique" not in call:
                self._seen[f"id:{call['id']}"] = True  # nothing in the store could refuse it
            else:
                answer = self._precheck(call)
            self.calls.append(call)
            self._bytes += size
            if call["op"] == "abort":
                self._aborted.add(call["id"])
            return answer or call["id"]

    def require_children_allowed(self) -> None:
        if self._no_children:
            raise LimitExceeded(self._no_children)

    def has_call(self, op: str, subject: str) -> bool:
        """True if such a call waits in this transaction, or in an open one around it."""
        for call in self.calls:
            if call["op"] == op and subject in (call["id"], call.get("name")):
                return True
        outer = self._outer and self._outer.nearest_open()
        return outer is not None and outer.has_call(op, subject)

    def trigger_named(self, name: str) -> str | None:
        """The id of the trigger that a call so far would make under that name."""
        return self._all_seen().get(f"name:{name}") or None

    def commit(self) -> None:
        """Send the calls to the store or, if this transaction is nested, to the one around it."""
        while outer := self._outer and self._outer.nearest_open():
            with outer._lock:
                if outer.is_open:
                    # Another thread or task may have added calls to the outer one meanwhile.
                    outer._require_room(len(self.calls), self._bytes)
                    for call in self.calls:
                        if call["op"] == "enqueue":
                            outer._require_not_aborted(call["id"])
                    outer.calls += self.calls
                    outer._bytes += self._bytes
                    outer._seen |= self._seen
                    outer._aborted |= self._aborted
                    return
        if self.calls:
            self.require_not_failed()
            self.store.jobs.submit(self.calls)

    def calls_so_far(self) -> list[Call]:
        """For a checkpoint, which then passes their number to `note_committed`."""
        with self._lock:
            if not self.is_open:
                raise InvalidState(STEP_HAS_ENDED)
            return list(self.calls)

    def note_committed(self, count: int) -> None:
        """Forgets the first calls. Another thread or task may have added more meanwhile."""
        with self._lock:
            self.calls = rest = self.calls[count:]
            self._seen = self._seen if rest else dict(self._seen_at_first)
            self._bytes = sum(map(_size, rest))
            self._aborted = {call["id"] for call in rest if call["op"] == "abort"}

    def _all_seen(self) -> MutableMapping[str, Any]:
        return ChainMap(self._seen, self._outer._all_seen()) if self._outer else self._seen

    def _precheck(self, call: Call) -> str | None:
        own, known, name = f"id:{call['id']}", self._all_seen(), call.get("name")
        named = (f"name:{name}", f"signal:{name}", "scheduled")
        keyed = (f"unique:{call.get('unique')}", f"tenant:{call.get('unique')}")
        relevant = [own, str(known.get(own)), *named, *keyed]
        seen = {subject: known[subject] for subject in relevant if subject in known}
        checked = self.store.jobs.precheck(call, seen)
        self._seen.update(checked["seen"])
        return checked.get("answer")

    def _require_not_aborted(self, job_id: str) -> None:
        """The store would take the enqueue for a repeat, and leave only the aborted job."""
        if job_id in self._aborted:
            raise InvalidState(
                f"job_id is {job_id!r}, which this step or transaction has already aborted; "
                f"expected an unused id. An aborted job keeps its id, so the new job would never "
                f"run. Give it another job_id, or use unique_key, which an abort frees."
            )
        if outer := self._outer and self._outer.nearest_open():
            outer._require_not_aborted(job_id)

    def _require_room(self, calls: int, size: int) -> None:
        calls, size = calls + len(self.calls), size + self._bytes
        if self._outer:
            return self._outer._require_room(calls, size)
        self._limit = limit = self._limit or self.store.overview.limits().transaction_calls
        if calls > limit or (size > _MAX_BYTES and limit < math.inf):
            raise LimitExceeded(
                f"One step, transaction or enqueue_many may make {limit:,} calls "
                f"(limits.transaction_calls) with 16 MiB of fields; this would be call {calls:,}, "
                f"at {size:,} bytes. For work on this scale, use a Batchable."
            )
        return None
