"""What a step reads as `ctx.counts`."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import cast

from apexq.records import Counts
from apexq.store.jobs import JobStore
from apexq.store.turns import Claim


def counts_for(jobs: JobStore, claim: Claim, counted: Counts) -> Counts:
    job_id = claim.subject_id or claim.job_id
    if claim.chunk and claim.counts_cursor:
        return cast(Counts, CountsOnDemand(jobs, job_id, counted))
    return jobs.counts(job_id, claim.counts, claim.counts_cursor)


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
        stored = self._jobs.counts(self._job_id, {}, cursor="0")
        self._earlier.update(stored)
        return stored
