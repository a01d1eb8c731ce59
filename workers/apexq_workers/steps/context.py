"""A step's `ctx`."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import MappingProxyType
from typing import Any, Protocol, TypeVar, cast

from pydantic_core import from_json

from apexq import App, Context, InvalidState, JobStatus
from apexq.client.scope import off_the_loop
from apexq.client.transaction import Transaction
from apexq.jobs.context import StepLimits
from apexq.records import Counts, Progress
from apexq.store.jobs import JobStore
from apexq.store.turns import Claim
from apexq.times import optional_datetime
from apexq_workers.steps.commits import Commits
from apexq_workers.steps.host import Host
from apexq_workers.steps.notes import Notes
from apexq_workers.steps.results import Results
from apexq_workers.steps.resuming import resumed_value
from apexq_workers.steps.scope import StepScope

T = TypeVar("T")

_NO_HEADERS: Mapping[str, str] = MappingProxyType({})


class RunningStep(Protocol):
    host: Host[StepScope]
    scope: StepScope | None
    has_read_resume_from: bool

    def commits(self) -> Commits: ...
    def checkpoint(self, value: object) -> None: ...
    async def checkpoint_async(self, value: object) -> None: ...
    def notes(self) -> Notes: ...


def context_for(app: App, claim: Claim, transaction: Transaction, step: RunningStep) -> Context:
    return Context(
        job_id=claim.subject_id or claim.job_id,
        idempotency_key=f"{claim.job_id}:{claim.label}:{claim.generation}",
        trigger_id=claim.trigger_id,
        scheduled_for=optional_datetime(claim.scheduled_for, claim.zone),
        tenant=claim.tenant,
        headers=MappingProxyType(from_json(claim.headers)) if claim.headers else _NO_HEADERS,
        attempt=claim.attempt,
        depth=claim.depth,
        chunk=claim.chunk,
        number_of_errors=claim.number_of_errors,
        failures_in_a_row=claim.failures,
        source=_Source(
            app, claim, transaction, step, resumed_value(claim) if claim.checkpoint else None
        ),
    )


@dataclass(slots=True)
class _Source:
    app: App
    claim: Claim
    transaction: Transaction
    step: RunningStep
    resumed_from: Any
    _results: Results | None = None
    _chunk_results: Results | None = None

    @property
    def jobs(self) -> JobStore:
        return self.app.store.jobs

    @property
    def results(self) -> Sequence[Any]:
        if self._results is None and self.claim.stage:
            self._results = Results(self.app, self.claim.job_id, "stage")
        return [] if self._results is None else self._results

    @property
    def chunk_results(self) -> Sequence[Any]:
        if self.claim.kind != "finish":
            raise InvalidState("ctx.chunk_results was read outside a batch's finish.")
        if self._chunk_results is None:
            self._chunk_results = Results(self.app, self.claim.job_id, "chunks")
        return self._chunk_results

    def resume_from(self) -> Any:
        self.step.has_read_resume_from = True
        return self.resumed_from

    @property
    def is_stopping(self) -> bool:
        return self.step.host.is_stopping

    @property
    def limits(self) -> StepLimits:
        if not (scope := self.step.scope):
            raise InvalidState("ctx.limits was read after its step had ended.")
        return StepLimits(*self.step.host.usage(), max(scope.deadline - time.monotonic(), 0))

    async def off_the_loop(self, work: Callable[[], T]) -> T:
        return await off_the_loop(work)

    def checkpoint(self, value: object) -> None:
        if self._is_checkpoint_wanted(value):
            self.step.checkpoint(value)

    async def checkpoint_async(self, value: object) -> None:
        if self._is_checkpoint_wanted(value):
            await self.step.checkpoint_async(value)

    def transactions(self) -> Commits:
        return self.step.commits()

    def _is_checkpoint_wanted(self, value: object) -> bool:
        if not self.is_open:
            raise InvalidState(
                "ctx.checkpoint comes from a forked process, or after its step has ended. "
                "Call it from the step."
            )
        if self.claim.kind == "start":
            raise InvalidState(
                f"{self.claim.name}.start calls ctx.checkpoint, which cannot tell which records it "
                f"covers. Write `yield Checkpoint(value)` after those records instead, with "
                f"`from apexq import Checkpoint`."
            )
        return value is not None

    @property
    def log(self) -> logging.Logger:
        return self.step.notes().logger

    def show(self, progress: Progress) -> None:
        self.step.notes().progress = progress

    @property
    def is_open(self) -> bool:
        return self.transaction.is_open

    def is_aborted(self) -> bool:
        return self.jobs.status(self.claim.job_id) is JobStatus.ABORTED

    def read_counts(self, counted: Counts) -> Counts:
        job_id = self.claim.subject_id or self.claim.job_id
        if not self.claim.has_counts:
            return Counts()
        if not self.claim.chunk:
            return self.jobs.counts(job_id)
        return self.jobs.few_counts(job_id) or cast(
            Counts, CountsOnDemand(self.jobs, job_id, counted)
        )


class CountsOnDemand(Mapping[str, int]):
    """For a batch with so many names that reading all for each chunk would cost their square."""

    def __init__(self, jobs: JobStore, job_id: str, counted: Counts) -> None:
        self._jobs, self._job_id, self._counted = jobs, job_id, counted
        self._earlier: dict[str, int | None] = {}

    def __getitem__(self, name: str) -> int:
        return (self._before_this_step(name) or 0) + self._counted[name]

    def __contains__(self, name: object) -> bool:
        return name in self._counted or self._before_this_step(str(name)) is not None

    def get(self, name: str, default: object = None) -> object:  # type: ignore[override]
        return self[name] if name in self else default  # noqa: SIM401

    def __iter__(self) -> Iterator[str]:
        return iter(self._all_earlier | self._counted)

    def __len__(self) -> int:
        return len(self._all_earlier | self._counted)

    def _before_this_step(self, name: str) -> int | None:
        if name not in self._earlier:
            self._earlier[name] = self._jobs.count(self._job_id, name)
        return self._earlier[name]

    @cached_property
    def _all_earlier(self) -> Counts:
        stored = self._jobs.counts(self._job_id)
        self._earlier.update(stored)
        return stored
