"""A `ctx` that needs no Redis, for calling one method of a job directly."""

import logging
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NoReturn, TypeVar

from apexq import Context, InvalidState, JobRef
from apexq.client import collecting
from apexq.jobs.context import StepLimits
from apexq.jobs.values import CHECKPOINTS, json_of
from apexq.records import Counts, Progress
from apexq.store.jobs import Call, job_name_of

T = TypeVar("T")

_in_a_harness: list[object] = []
_made: "list[weakref.ref[_Given]]" = []


@dataclass
class _Given:
    counts: Mapping[str, int]
    aborted: bool
    results: Sequence[Any]
    chunk_results: Sequence[Any]
    checkpoints: list[Any]
    submits: list[Any]
    resumed_from: Any
    is_stopping: bool
    limits: StepLimits
    ctx: Context = field(init=False)  # a weak proxy, so that the ctx ends when the test drops it
    is_open = True
    log = logging.getLogger("apexq.job")

    def show(self, progress: Progress) -> None: ...

    def resume_from(self) -> Any:
        return self.resumed_from

    async def off_the_loop(self, work: Callable[[], T]) -> T:
        return work()

    def is_aborted(self) -> bool:
        return self.aborted

    def read_counts(self, counted: Counts) -> Counts:
        return Counts(self.counts)

    def checkpoint(self, value: object) -> None:
        if value is not None:
            self.checkpoints.append(CHECKPOINTS.load(CHECKPOINTS.dump(value)))
            self.counts = self.ctx.counts
            self.ctx.note_committed(dict(self.ctx.counted))

    async def checkpoint_async(self, value: object) -> None:
        self.checkpoint(value)

    def transactions(self) -> NoReturn:
        raise InvalidState("A ctx from make_context has no transaction. Use the Harness.")

    def collect(self, app: Any, call: Call) -> None:
        if call["op"] == "enqueue" or call["op"] == "schedule":
            name = job_name_of(call)
            known, args = app.registry.get(name), call["args"]
            self.submits.append(known.fields.load(args) if known else JobRef(name, json_of(args)))


def make_context(
    counts: Mapping[str, int] | None = None,
    aborted: bool = False,
    *,
    results: Sequence[Any] = (),
    chunk_results: Sequence[Any] = (),
    checkpoints: list[Any] | None = None,
    submits: list[Any] | None = None,
    resume_from: Any = None,
    stopping: bool = False,
    limits: tuple[float, int, float] = (0.0, 0, 600.0),
    **fields: Any,
) -> Context:
    """Return a `ctx` that needs no Redis, for calling one method of a job yourself.

    ```python
    job.execute(make_context(chunk=1), records)
    ```

    While the `ctx` exists, no submit, signal or abort in this process reaches Redis, except those
    of a `Harness`. A job that uses `db.session` needs a `Harness` instead.

    Args:
        counts: The totals of the earlier steps, for `ctx.counts`.
        aborted: The value of `ctx.aborted`.
        results: The value of `ctx.results`.
        chunk_results: The value of `ctx.chunk_results`.
        checkpoints: A list to which the value of each checkpoint is appended.
        submits: A list to which each job that is submitted or scheduled is appended.
        resume_from: The value of `ctx.resume_from`.
        stopping: The value of `ctx.stopping`.
        limits: The three fields of `StepLimits`, for `ctx.limits`.
        **fields: Other attributes of the `ctx`, such as `attempt`, `chunk` or `scheduled_for`.
    """
    fields = {"job_id": "job_test", "idempotency_key": "job_test:execute:0", **fields}
    given = _Given(
        counts or {},
        aborted,
        results,
        chunk_results,
        [] if checkpoints is None else checkpoints,
        [] if submits is None else submits,
        resume_from,
        stopping,
        StepLimits(*limits),
    )
    ctx = Context(source=given, **fields)
    given.ctx = weakref.proxy(ctx)
    _made[:] = [*(each for each in _made if each()), weakref.ref(given)]
    collecting.for_test = _collector
    return ctx


def stop_collecting() -> None:
    """A traceback can keep a ctx alive after its test."""
    _made.clear()


@contextmanager
def not_collecting(app: object) -> Iterator[None]:
    _in_a_harness.append(app)
    try:
        yield
    finally:
        _in_a_harness.remove(app)


def _collector(app: object) -> collecting.Collector | None:
    """The newest ctx that still exists gets the calls."""
    given = next(filter(None, (each() for each in reversed(_made))), None)
    return partial(given.collect, app) if given and app not in _in_a_harness else None
