"""Streams the records of a batch's `start` into the store, a few chunks at a time."""

from collections.abc import AsyncIterable, Generator, Iterable, Iterator, Mapping, Sequence
from itertools import groupby, islice
from typing import Protocol, cast

from apexq.client.scope import off_the_loop
from apexq.errors import InvalidJob, LimitExceeded
from apexq.jobs.checkpoints import Checkpoint
from apexq.jobs.context import Interruption
from apexq.jobs.definitions import Definition
from apexq.jobs.values import IdsCodec
from apexq.store import Store
from apexq.store.turns import Claim
from apexq_workers.steps.event_loop import resolve
from apexq_workers.steps.failures import ending_at_clean_exit
from apexq_workers.steps.resuming import Written

_FLUSH_BYTES = 2**18
_FLUSH_CHUNKS = 200


class StartOver(Interruption):
    """Ends an attempt that has kept records, and yet yields them all again."""


class Resumable(Protocol):
    """The step, as its writer needs it."""

    has_read_resume_from: bool

    def reach(self, checkpoint: Checkpoint) -> None: ...
    async def reach_async(self, checkpoint: Checkpoint) -> None: ...


def _in_redis(json_bytes: int) -> int:
    """With Redis's overhead, and some to spare."""
    return json_bytes * 3 // 2


class ChunkWriter:
    def __init__(
        self, store: Store, definition: Definition, token: str, claim: Claim, before: Written | None
    ) -> None:
        self._store, self._definition, self._token, self._claim = store, definition, token, claim
        self._limits = store.overview.limits()
        self._scope = int(min(claim.scope or definition.scope, self._limits.batch_records + 1))
        self._is_resuming = before is not None
        before = before or Written(chunks=0, records=0, bytes=0, rest="[]")
        self.chunks, self._records = before["chunks"], before["records"]
        self._bytes = self._flushed_bytes = self._kept_bytes = before["bytes"]
        self._filling = definition.records.load(before["rest"])
        self._as_yielded: list[tuple[object, bytes | None]] = []
        self._pending: list[str] = []
        self.is_over_limit = self.must_start_over = False
        self.room_needed: int | None = None  # in bytes, if Redis ran out of it

    @property
    def size(self) -> int:
        """About how many bytes all the records so far take in Redis."""
        return _in_redis(self._bytes)

    def write_all(self, source: object, step: Resumable) -> None:
        self._step = step
        # Iterable first: a Django QuerySet is both, and `async for` reads on another thread.
        if isinstance(source, Iterable) and not isinstance(source, str | bytes | Mapping):
            with ending_at_clean_exit:
                self._write(source)
        elif isinstance(source, AsyncIterable):
            resolve(self._write_async(source))
        else:
            raise InvalidJob(
                f"{self._definition.name}.start returned {type(source).__name__}; "
                f"expected it to yield records, or to return a list or other iterable of them."
            )
        self._encode()
        self._flush()
        # Checked while start can still fail, and so undo what it enqueued and counted.
        self._require("daily_executions", self.chunks + 1, "more executions", "a larger scope")

    def flush_for_checkpoint(self) -> Written:
        self._require_resumed()
        rest = self._dump()
        self._flush()
        self._kept_bytes = self._bytes
        return Written(chunks=self.chunks, records=self._records, bytes=self._bytes, rest=rest)

    def _write(self, source: Iterable[object]) -> None:
        records = iter(source)
        may_change = not isinstance(source, Sequence) and not isinstance(
            self._definition.records, IdsCodec
        )
        try:
            for kind, run in groupby(records, type):  # which costs less than a test of each record
                if kind is Checkpoint:
                    for checkpoint in run:
                        self._step.reach(cast(Checkpoint, checkpoint))
                    continue
                while self._fill_from(map(self._noted, run) if may_change else run):
                    self._encode()
                    if self._is_due_to_flush:
                        self._flush()
        finally:
            if isinstance(records, Generator):
                records.close()

    def _fill_from(self, records: Iterator[object]) -> bool:
        """True once the chunk is full."""
        self._filling.extend(islice(records, max(self._scope - len(self._filling), 0)))
        return len(self._filling) >= self._scope

    async def _write_async(self, source: AsyncIterable[object]) -> None:
        with ending_at_clean_exit:
            async for record in source:
                if type(record) is Checkpoint:
                    await self._step.reach_async(record)
                    continue
                self._filling.append(self._noted(record))
                if len(self._filling) >= self._scope:
                    self._encode()
                    if self._is_due_to_flush:
                        await off_the_loop(self._flush)  # other steps may share the loop

    def _noted(self, record: object) -> object:
        if not isinstance(record, int | str):
            self._as_yielded.append((record, self._fingerprint(record)))
        return record

    def _fingerprint(self, record: object) -> bytes | None:
        try:
            return self._definition.records.fingerprint([record])
        except ValueError:  # storing it will say why
            return None

    def _dump(self) -> str:
        stored = self._definition.records.dump(self._filling)
        for record, before in self._as_yielded:
            # Twice, since a serializer that encrypts gives something else each time.
            if before != self._fingerprint(record) == self._fingerprint(record):
                raise InvalidJob(
                    f"{self._definition.name}.start changed a {type(record).__name__} after "
                    f"yielding it, so its chunk would get the wrong values. Yield a new one each "
                    f"time, or a copy."
                )
        return stored

    def _require_resumed(self) -> None:
        if self._is_resuming and not self._step.has_read_resume_from:
            self.must_start_over = True
            raise StartOver

    def _encode(self) -> None:
        self._require_resumed()
        if chunk := self._filling:
            self._records += len(chunk)
            self._require("batch_records", self._records, "records", "several batches")
            stored = self._dump()
            self._bytes += len(stored.encode())
            self._require("batch_bytes", self._bytes, "bytes", "ids as records")
            self._pending.append(stored)
            self.chunks, self._filling, self._as_yielded = self.chunks + 1, [], []

    @property
    def _is_due_to_flush(self) -> bool:
        pending_bytes = self._bytes - self._flushed_bytes
        return pending_bytes >= _FLUSH_BYTES or len(self._pending) >= _FLUSH_CHUNKS

    def _flush(self) -> None:
        first = self.chunks - len(self._pending) + 1
        try:
            if self._pending:
                self._store.turns.add_chunks(self._token, self._claim, first, self._pending)
        except LimitExceeded:
            self.room_needed = _in_redis(self._bytes - self._kept_bytes)
            raise
        self._pending, self._flushed_bytes = [], self._bytes

    def _require(self, setting: str, amount: int, unit: str, remedy: str) -> None:
        if amount > (limit := getattr(self._limits, setting)):
            self.is_over_limit = True
            raise LimitExceeded(
                f"{self._definition.name} needs at least {amount:,} {unit}, and limits.{setting} "
                f"is {limit:,}. Use {remedy}, or raise the limit."
            )
