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
    """What a step has used so far."""

    cpu_seconds: float | None
    """Its CPU time. It is `None` on a worker with `--threads`."""
    memory_bytes: int | None
    """How much its process has grown since it began. It is `None` on a worker with `--threads`."""
    seconds_left: float
    """The time until its timeout."""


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
    """The `ctx` that a job's methods get. A function gets it from `current`."""

    job_id: str
    """The job's id."""
    idempotency_key: str
    """Text that is the same on every attempt at this step, and differs for every other step.

    Pass it to a service, so that the service can ignore a repeat. `app.jobs.retry` changes it.
    """
    trigger_id: str | None = None
    """The id of the trigger that fired this job or one of its ancestors, or `None`."""
    scheduled_for: datetime | None = None
    """The time for which that trigger fired, in the trigger's zone, or `None`."""
    tenant: str | None = None
    """The job's tenant as text, or `None`."""
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The read-only headers that the app's `on_submit` functions set. Children inherit them."""
    attempt: int = 1
    """Which attempt at this step this is, counted from 1."""
    depth: int = 1
    """1 for a job that no other job submitted, 2 for the jobs that it submits, and so on."""
    chunk: int | None = None
    """In a batch's `execute`, the chunk's number, counted from 1. Otherwise it is `None`."""
    number_of_errors: int = 0
    """How many final errors the job had when this step began, such as failed chunks."""
    checkpoint_hooks: tuple[Callable[[], object], ...] = field(default=(), repr=False)
    counted: Counts = field(default_factory=Counts, repr=False)
    times_counted: int = field(default=0, repr=False)
    failures_in_a_row: int = field(default=0, repr=False)  # that led to this job
    source: Source = field(repr=False)
    _counts: Counts | None = field(default=None, repr=False)

    @property
    def counts(self) -> Counts:
        """The totals of `ctx.count`, from this step and from the earlier steps that succeeded.

        In a chunk of a batch with over 100 names, it is a read-only mapping that asks Redis for
        each name.
        """
        if self._counts is None:
            counts = self.source.read_counts(self.counted)
            with counting:
                for name in self.counted if isinstance(counts, dict) else ():
                    counts[name] += self.counted[name]
                self._counts = counts if self._counts is None else self._counts
        return self._counts

    @property
    def resume_from(self) -> Any:
        """The value of this step's last checkpoint in an earlier attempt, or `None`.

        Reading it tells apexq that the step can resume. A worker that is stopping then hands the
        step to another worker at its next checkpoint.
        """
        return self.source.resume_from()

    @property
    def stopping(self) -> bool:
        """True once the worker has been told to stop, as by SIGTERM in a deploy."""
        return self.source.is_stopping

    @property
    def limits(self) -> StepLimits:
        """The CPU time and memory that the step has used, and the time that it has left."""
        return self.source.limits

    @property
    def aio(self) -> "AsyncContext":
        """The parts of `ctx` that wait for Redis, as coroutines that do not block the event loop.

        See `ctx.aio.checkpoint` and the calls after it. While the loop is blocked, the timeouts of
        the steps that wait for it stand still.
        """
        return AsyncContext(self)

    @property
    def aborted(self) -> bool:
        """True if the job has been aborted by now. Each read asks Redis."""
        return self.source.is_aborted()

    @property
    def results(self) -> Sequence[Any]:
        """The results of the previous stage of the job's chain, in order.

        Each has the type that its job is annotated to return. On a worker without that job's code,
        it is plain JSON. A job that was not ok gives `None`. The sequence is empty outside a chain,
        in the first stage, and after an empty list.

        The results may together take half of Redis's `maxmemory`. Each job also keeps its own copy
        for at least an hour, so results of over a third fill Redis for that long.

        Raises:
            InvalidJob: The result that you read could not be stored, or does not fit its
                annotation.
            LimitExceeded: The results were too large to keep.
        """
        return self.source.results

    @property
    def chunk_results(self) -> Sequence[Any]:
        """In a batch's `finish`, what each chunk returned, in order. A failed chunk gives `None`.

        Raises:
            InvalidState: The step is not a batch's `finish`.
            LimitExceeded: The results took over a tenth of Redis's `maxmemory`, so they were not
                kept.
        """
        return self.source.chunk_results

    @property
    def log(self) -> logging.Logger:
        """A logger named `apexq.job`, whose lines stay with the job however the step ends.

        The job keeps its last 200 lines from INFO up, within 32 KB, unless Redis is full. A line of
        over 2,000 characters loses its middle. Read the lines with `app.jobs.logs`.
        """
        return self.source.log

    def progress(self, done: float, total: float | None = None) -> None:
        """Report how far the step has come. It is cheap, and shows within a few seconds.

        Args:
            done: The amount that is done.
            total: The whole amount, if it is known.

        Raises:
            InvalidJob: An amount is not a number from 0 to 1e14.
        """
        for what, amount in (("done", done), ("total", total or 0)):
            if not (
                isinstance(amount, int | float | SupportsFloat) and 0 <= float(amount) <= 10**14
            ):
                raise InvalidJob(
                    f"ctx.progress got {amount!r:.40} as {what}; expected a number, 0 to 1e14."
                )
        self.source.show(Progress(float(done), None if total is None else float(total)))

    def checkpoint(self, value: object) -> None:
        """Save the step's progress, so that a later attempt can resume from here.

        It commits what the step has submitted, counted and written to its database so far. It also
        saves the job's fields. It costs one round trip and no quota, and survives `app.jobs.retry`.

        Each chunk of a batch has its own checkpoint, which saves the fields only if the batch is
        stateful. A batch's `start` yields a `Checkpoint` instead.

        Args:
            value: Plain JSON, which a later attempt finds in `ctx.resume_from`. `None` commits
                nothing, because that attempt could not tell it from the beginning.

        Raises:
            WorkerStopping: The worker is stopping, and the step has read `ctx.resume_from`. The
                checkpoint has been saved.
            InvalidJob: The value cannot be stored.
            InvalidState: The step has ended or was aborted, or the caller is a forked process.
        """
        self.source.checkpoint(value)

    def on_checkpoint(self, commit: Callable[[], object]) -> None:
        """Register a function to call before each checkpoint of this step.

        It is for a middleware that holds a transaction of its own.

        Args:
            commit: A plain or async function that commits the transaction, and begins another.
        """
        self.checkpoint_hooks += (commit,)

    def count(self, name: str, n: int = 1) -> None:
        """Add to one of the job's totals. The amount counts only if this step succeeds.

        Args:
            name: The total's name.
            n: A whole number to add.

        Raises:
            InvalidJob: The name is not valid, `n` is not a whole number, or the total would pass
                `2**53`.
            LimitExceeded: The step has used 10,000 other names since its last checkpoint.
            InvalidState: The step has ended, or the caller is a forked process.
        """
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
        """Like `ctx.checkpoint`.

        Args:
            value: The position to resume from.
        """
        await self._ctx.source.checkpoint_async(value)

    async def aborted(self) -> bool:
        """Return `ctx.aborted`."""
        return await self._call(lambda: self._ctx.aborted)

    async def counts(self) -> Counts:
        """Return a copy of `ctx.counts`."""
        return await self._call(lambda: Counts(self._ctx.counts))

    async def results(self) -> list[Any]:
        """Return all of `ctx.results`."""
        return await self._call(lambda: list(self._ctx.results))

    async def chunk_results(self) -> list[Any]:
        """Return all of `ctx.chunk_results`."""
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
    """Raise this to run the step again later, without using up one of its retries.

    Args:
        after: How long to wait.
        throttle: A throttle to close for that time, so that no other step passes it. If the
            throttle is per tenant, it closes for this job's tenant only.
    """

    # For a subclass that does not call this one's __init__.
    delay: int = 10 * SECOND
    throttle: Throttle | None = None

    def __init__(self, after: Duration = "10s", throttle: Throttle | None = None) -> None:
        super().__init__(after)
        self.delay = duration_ms(after, "Retry's after")
        self.throttle = throttle and require_throttle(throttle, "Retry's throttle")


class Fail(Exception):
    """Raise this to fail the step now, and skip any retries that are left."""


class Interruption(BaseException):
    """Raised inside a step to end it. `except Exception` does not catch it."""


class StepTimeout(Interruption):
    """The step is past its timeout, was aborted with `stop=True`, or has lost its lease."""


class StepLimitExceeded(Interruption):
    """The step has passed its `cpu_limit` or its `memory_limit`. The message says which."""


class WorkerStopping(Interruption):
    """A checkpoint raises this after SIGTERM, and the step resumes on another worker.

    The step is handed to another worker even if it catches this.
    """
