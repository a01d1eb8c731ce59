"""A `ctx` that needs no Redis, for calling one method of a job directly."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from apexq import Context
from apexq.jobs.context import StepLimits
from apexq.jobs.values import CHECKPOINTS
from apexq.records import Counts, Progress

T = TypeVar("T")


@dataclass
class _Given:
    counts: Mapping[str, int]
    aborted: bool
    results: Sequence[Any]
    chunk_results: Sequence[Any]
    checkpoints: list[Any]
    resumed_from: Any
    is_stopping: bool
    limits: StepLimits
    ctx: Context = field(init=False)
    is_open = True
    log = logging.getLogger("apexq.job")

    def show(self, progress: Progress) -> None: ...

    def resume_from(self) -> Any:
        return self.resumed_from

    async def off_the_loop(self, work: Callable[[], T], commits: bool) -> T:
        return work()

    def is_aborted(self) -> bool:
        return self.aborted

    def read_counts(self, counted: Counts) -> Counts:
        return Counts(self.counts)

    def checkpoint(self, value: object) -> None:
        self.checkpoints.append(CHECKPOINTS.load(CHECKPOINTS.dump(value)))
        self.counts = self.ctx.counts
        self.ctx.note_committed(dict(self.ctx.counted))


def make_context(
    counts: Mapping[str, int] | None = None,
    aborted: bool = False,
    *,
    results: Sequence[Any] = (),
    chunk_results: Sequence[Any] = (),
    checkpoints: list[Any] | None = None,
    resume_from: Any = None,
    stopping: bool = False,
    limits: tuple[float, int, float] = (0.0, 0, 600.0),
    **fields: Any,
) -> Context:
    """A `ctx` for calling one method directly: `job.execute(make_context(chunk=1), records)`.

    The value of each checkpoint is appended to `checkpoints`. `limits` gives the three figures of
    `ctx.limits`.
    """
    fields = {"job_id": "job_test", "idempotency_key": "job_test:execute:0", **fields}
    checkpoints = [] if checkpoints is None else checkpoints
    given = _Given(
        counts or {},
        aborted,
        results,
        chunk_results,
        checkpoints,
        resume_from,
        stopping,
        StepLimits(*limits),
    )
    given.ctx = Context(source=given, **fields)
    return given.ctx
