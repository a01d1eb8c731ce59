import math
import time
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from typing import Unpack, cast

from apexq import names
from apexq.client.lookup import Lookup
from apexq.client.search import Filters, MoreFilters, Search, failures_to_pass_on
from apexq.errors import InvalidJob, WaitTimeout
from apexq.records import JobError, JobRecord
from apexq.store import Store
from apexq.times import SECOND, Duration, duration_ms, instant_ms, timeout_ms


class Jobs:
    def __init__(self, store: Callable[[], Store], lookup: Lookup) -> None:
        self._store, self._lookup = store, lookup

    def get(self, job_id: str) -> JobRecord:
        return self._store().jobs.get(self._lookup.job(job_id))

    def wait(self, job_id: str, timeout: Duration | float | None = None) -> JobRecord:
        """Block until the job has ended, and return its record, whether it is ok or not."""
        waiting = Waiting(self._store, self._lookup.job(job_id), timeout)
        while not (job := waiting.look()):
            time.sleep(waiting.next_pause())
        return job

    def errors(self, job_id: str) -> list[JobError]:
        """The job's final errors, oldest first. A retry removes those whose step it runs again."""
        return list(self._store().jobs.errors(self._lookup.job(job_id)))

    def retry(self, job_id: str) -> None:
        """Run a job that was not ok again; of a batch, only what is left, and then `finish`."""
        self._store().jobs.retry(
            self._lookup.job(job_id), names.new_id("retry"), failures_to_pass_on()
        )

    def run_now(self, job_id: str) -> bool:
        """End a job's delay, or its wait before a retry. False if it has neither."""
        return self._store().jobs.end_delay(self._lookup.job(job_id), names.new_id("now"))

    def logs(self, job_id: str) -> list[str]:
        """The last 200 lines of its `ctx.log`, oldest first."""
        return self._store().jobs.log(self._lookup.job(job_id))[1]

    def count(self, **filters: Unpack[Filters]) -> int:
        """How many jobs `list` would give."""
        return Search.of(self._store(), filters).count()

    def retry_all(self, **filters: Unpack[Filters]) -> int:
        """Retry each job that matches and can be retried, oldest first. Returns how many."""
        return Search.of(self._store(), filters).for_action("retry").act_and_tally("retry").done

    def abort_all(self, **filters: Unpack[Filters]) -> int:
        """Abort each job that matches and has not ended. Returns how many."""
        return Search.of(self._store(), filters).for_action("abort").act_and_tally("abort").done

    def purge(self, before: datetime | None = None, *, older_than: Duration | None = None) -> int:
        """Delete the records of jobs that ended before a time. Returns how many."""
        store = self._store()
        if before is not None and older_than is None:
            cutoff = instant_ms(before, "before")
        elif older_than is not None and before is None:
            cutoff = store.overview.now() - duration_ms(older_than, "older_than")
        else:
            raise InvalidJob("purge needs either before (a datetime) or older_than (a duration).")
        return store.jobs.purge(cutoff)

    def list(
        self,
        status: str | Iterable[str] | None = None,
        name: str | None = None,
        trigger_id: str | None = None,
        parent_id: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        ok: bool | None = None,
        before: str | None = None,
        **more: Unpack[MoreFilters],
    ) -> Iterator[JobRecord]:
        """Jobs, newest first, read as you go.

        `since` and `until` bound their time of creation. `ok` picks among ended jobs. `before` is
        the id of a job to continue after.
        """
        texts = {"name": name, "trigger_id": trigger_id, "parent_id": parent_id}
        given = cast(Filters, {**more, **{key: text or None for key, text in texts.items()}})
        search = Search.of(
            self._store(), given | Filters(status=status, since=since, until=until, ok=ok)
        )
        return iter(
            search.below(self._store().search.order(self._lookup.job(before))) if before else search
        )


class Waiting:
    """Polls a job until it ends, or the time is up."""

    def __init__(
        self, store: Callable[[], Store], job_id: str, timeout: Duration | float | None
    ) -> None:
        self._store, self._job_id = store, job_id
        self._seconds = math.inf if timeout is None else timeout_ms(timeout, "timeout") / SECOND
        self._started = time.monotonic()

    def look(self) -> JobRecord | None:
        """The job's record, once it has ended."""
        jobs, is_time_up = self._store().jobs, time.monotonic() - self._started >= self._seconds
        if not (is_time_up or jobs.status(self._job_id).is_final):
            return None
        job = jobs.get(self._job_id)
        if is_time_up and not job.ended:
            why = f" for {job.held_for}" if job.held_for else ""
            raise WaitTimeout(
                f"Job {job.id} ({job.name}) is still {job.status}{why} after {self._seconds:g} s. "
                f"Is a worker running for the queue {job.queue!r}, and a beat?"
            )
        return job if job.ended else None

    def next_pause(self) -> float:
        waited = time.monotonic() - self._started
        return max(min(0.002 + waited / 50, 0.25, self._seconds - waited), 0)
