"""What a running step knows about itself, and the exceptions with which it steers its outcome."""

import logging
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache
from typing import Any, NamedTuple, Protocol, SupportsFloat, TypeVar

from apexq import names
from apexq.errors import InvalidJob, InvalidState, LimitExceeded
from apexq.jobs.throttles import Throttle, require_throttle
from apexq.jobs.transactions import StepTransactions
from apexq.records import Counts, Progress
from apexq.times import SECOND, Duration, duration_ms

T = TypeVar("T")

# Redis adds in 64 bits, and up to 1,000 chunks that run at once can each add this much.
_LARGEST_COUNT = 2**53
_SMALL_COUNT = 2**31  # no job has enough steps for these to add up to that
# One script commits all of a step's counts, and Redis serves nobody else while it runs.
_MAX_COUNT_NAMES = 10_000
_MAX_FAILURES_IN_A_ROW = 5
counting = threading.Lock()


class StepLimits(NamedTuple):
    """What a step has used so far. A threaded worker cannot tell the first two, and gives None."""

    cpu_seconds: float | None
    memory_bytes: int | None  # how much its process has grown since the step began
    seconds_left: float  # until its timeout


class Source(Protocol):
    """What a `ctx` asks of its step."""

    @property
    def is_open(self) -> bool: ...
    @property
    def is_stopping(self) -> bool: ...
    @property
    def limits(self) -> StepLimits: ...
    def resume_from(self) -> Any: ...
    def is_aborted(self) -> bool: ...
    def read_counts(self, counted: Counts) -> Counts:
        """Those of earlier steps; or, if they are many, a view of those and `counted`."""

    @property
    def results(self) -> Sequence[Any]: ...
    @property
    def chunk_results(self) -> Sequence[Any]: ...
    @property
    def log(self) -> logging.Logger: ...
    def checkpoint(self, value: object) -> None: ...
    async def checkpoint_async(self, value: object) -> None: ...
    def transactions(self) -> StepTransactions: ...
    def show(self, progress: Progress) -> None: ...
    async def off_the_loop(self, work: Callable[[], T]) -> T: ...


@dataclass(kw_only=True)
class Context:
    """The `ctx` of a job's methods."""

    job_id: str
    idempotency_key: str
    trigger_id: str | None = None
    scheduled_for: datetime | None = None
    tenant: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    attempt: int = 1
    depth: int = 1
    chunk: int | None = None
    number_of_errors: int = 0
    checkpoint_hooks: tuple[Callable[[], object], ...] = field(default=(), repr=False)
    counted: Counts = field(default_factory=Counts, repr=False)
    times_counted: int = field(default=0, repr=False)
    failures_in_a_row: int = field(default=0, repr=False)  # that led to this job
    source: Source = field(repr=False)
    _counts: Counts | None = field(default=None, repr=False)

    @property
    def counts(self) -> Counts:
        """Earlier steps' counts and this one's."""
        if self._counts is None:
            counts = self.source.read_counts(self.counted)
            with counting:
                for name in self.counted if isinstance(counts, dict) else ():
                    counts[name] += self.counted[name]
                self._counts = counts if self._counts is None else self._counts
        return self._counts

    @property
    def resume_from(self) -> Any:
        """The value of this step's last checkpoint in an earlier attempt, or None.

        Reading it tells apexq that the step can resume, so a worker that is stopping hands the step
        back at its next checkpoint.
        """
        return self.source.resume_from()

    @property
    def stopping(self) -> bool:
        """True once the worker has been told to stop, as by SIGTERM in a deploy."""
        return self.source.is_stopping

    @property
    def limits(self) -> StepLimits:
        """The CPU time and the memory that the step has used, and the time that it has left."""
        return self.source.limits

    @property
    def aio(self) -> "AsyncContext":
        """For a coroutine: the calls that wait for Redis, in a form that blocks no loop."""
        return AsyncContext(self)

    @property
    def aborted(self) -> bool:
        """Whether the job has been aborted by now. Each read asks Redis."""
        return self.source.is_aborted()

    @property
    def results(self) -> Sequence[Any]:
        """Those of the stage before in its chain, in order; None for a job that was not ok."""
        return self.source.results

    @property
    def chunk_results(self) -> Sequence[Any]:
        """For a batch's `finish`: what each chunk returned, in order; None for one that failed."""
        return self.source.chunk_results

    @property
    def log(self) -> logging.Logger:
        """Its last 200 lines, from INFO up, stay with the job however the step ends."""
        return self.source.log

    def progress(self, done: float, total: float | None = None) -> None:
        """Say how far the step has come. It is cheap, and shows within a few seconds."""
        for what, amount in (("done", done), ("total", total or 0)):
            if not (
                isinstance(amount, int | float | SupportsFloat) and 0 <= float(amount) <= 10**14
            ):
                raise InvalidJob(
                    f"ctx.progress got {amount!r:.40} as {what}; expected a number, 0 to 1e14."
                )
        self.source.show(Progress(float(done), None if total is None else float(total)))

    def checkpoint(self, value: object) -> None:
        """Commit what the step has enqueued, counted and written so far, and its fields.

        A later attempt finds the value, which must be plain JSON, as `resume_from`. None commits
        nothing: that attempt could not tell it from the beginning, and would do everything twice.

        On a worker that is stopping, it then raises WorkerStopping if the step has read
        `resume_from`. A batch's `start` yields a `Checkpoint` instead.
        """
        self.source.checkpoint(value)

    def on_checkpoint(self, commit: Callable[[], object]) -> None:
        """For a middleware with a transaction of its own: call this before each checkpoint.

        It should commit that transaction, and begin another. It may be an async function.
        """
        self.checkpoint_hooks += (commit,)

    def count(self, name: str, n: int = 1) -> None:
        """Add to one of the job's counts, if this step succeeds."""
        if not self.source.is_open:
            raise InvalidState(
                f"ctx.count({name!r}) comes from a forked process, or after its step has ended, so "
                f"it would be lost. Return the amount to the step, and count it there."
            )
        if name not in self.counted:
            _require_count_name(name)
        if not isinstance(n, int) or (
            abs(self.counted[name] + n) > _SMALL_COUNT
            and abs(self.counts[name] + n) > _LARGEST_COUNT
        ):
            raise InvalidJob(
                f"ctx.count({name!r}, {n!r:.40}): expected a whole number that keeps the total "
                f"within 2**53. Count money in cents, or keep totals in a stateful batch's fields."
            )
        with counting:
            if len(self.counted) >= _MAX_COUNT_NAMES and name not in self.counted:
                raise LimitExceeded(
                    f"ctx.count({name!r}) would be name {_MAX_COUNT_NAMES + 1:,}; expected at most "
                    f"{_MAX_COUNT_NAMES:,} different names in one step, or between two of its "
                    f"checkpoints. Use fewer names, or keep such totals in your database."
                )
            self.counted[name] += n
            self.times_counted += 1
            if isinstance(self._counts, dict):  # a view adds `counted` itself
                self._counts[name] += n

    def note_committed(self, counts: Mapping[str, int]) -> None:
        """For apexq: a checkpoint has stored these."""
        with counting:
            for name, amount in counts.items():
                self.counted[name] -= amount
                if not self.counted[name]:
                    del self.counted[name]
            self._counts = self._counts if isinstance(self._counts, dict) else None


class AsyncContext:
    """`ctx.aio`. Each method does what the attribute of that name does on `ctx`."""

    def __init__(self, ctx: Context) -> None:
        self._ctx, self._call = ctx, ctx.source.off_the_loop

    async def checkpoint(self, value: object) -> None:
        await self._ctx.source.checkpoint_async(value)

    async def aborted(self) -> bool:
        return await self._call(lambda: self._ctx.aborted)

    async def counts(self) -> Counts:
        return await self._call(lambda: Counts(self._ctx.counts))

    async def results(self) -> list[Any]:
        return await self._call(lambda: list(self._ctx.results))

    async def chunk_results(self) -> list[Any]:
        return await self._call(lambda: list(self._ctx.chunk_results))


@lru_cache(maxsize=256)
def _require_count_name(name: str) -> None:
    names.label(name, "A count's name")


def reason_to_give_up(failures_in_a_row: int) -> str | None:
    """Why a finalizer or an error handler may not try its job again, if it may not."""
    if failures_in_a_row <= _MAX_FAILURES_IN_A_ROW:
        return None
    return (
        f"A job may be tried again from its finalizer or an error handler after "
        f"{_MAX_FAILURES_IN_A_ROW} failures in a row, and this is failure {failures_in_a_row}. "
        f"Fix the cause, then retry the job."
    )


class Retry(Exception):
    """Raise it to run the step again later, without using up one of its retries.

    With `throttle`, no other step passes that throttle for as long either.
    """

    # For a subclass that does not call this one's __init__.
    delay: int = 10 * SECOND
    throttle: Throttle | None = None

    def __init__(self, after: Duration = "10s", throttle: Throttle | None = None) -> None:
        super().__init__(after)
        self.delay = duration_ms(after, "Retry's after")
        self.throttle = throttle and require_throttle(throttle, "Retry's throttle")


class Fail(Exception):
    """Raise it to fail the step now, skipping the retries that are left."""


class Interruption(BaseException):
    """Raised inside a step to end it. `except Exception` does not catch it."""


class StepTimeout(Interruption):
    """The step is past its timeout, was aborted with `stop=True`, or has lost its lease."""


class StepLimitExceeded(Interruption):
    """The step has passed its `cpu_limit` or its `memory_limit`. The message says which."""


class WorkerStopping(Interruption):
    """A checkpoint raises it after SIGTERM. The step goes on from there on another worker."""
