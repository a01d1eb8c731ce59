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
    """The calls of `app.jobs`."""

    def __init__(self, store: Callable[[], Store], lookup: Lookup) -> None:
        self._store, self._lookup = store, lookup

    def get(self, job_id: str) -> JobRecord:
        """Return a job's `JobRecord` as it is now.

        Args:
            job_id: The job's id.

        Raises:
            NotFound: There is no such job, or its record is no longer kept. It is also raised for a
                job that the current step or transaction has submitted, which does not exist yet.
        """
        return self._store().jobs.get(self._lookup.job(job_id))

    def wait(self, job_id: str, timeout: Duration | float | None = None) -> JobRecord:
        """Wait until a job has ended, and return its `JobRecord`.

        It does not raise if the job has failed, so check the record's `ok`.

        Args:
            job_id: The job's id.
            timeout: The longest time to wait. By default it waits for ever.

        Raises:
            WaitTimeout: The time ran out.
            NotFound: As for `app.jobs.get`.
        """
        waiting = Waiting(self._store, self._lookup.job(job_id), timeout)
        while not (job := waiting.look()):
            time.sleep(waiting.next_pause())
        return job

    def errors(self, job_id: str) -> list[JobError]:
        """Return a `JobError` for each of a job's final errors, oldest first.

        An error is final if no retry followed it. A batch has one for each failed chunk.
        `app.jobs.retry` removes the errors of the steps that it runs again.

        Args:
            job_id: The job's id.

        Raises:
            NotFound: As for `app.jobs.get`.
        """
        return list(self._store().jobs.errors(self._lookup.job(job_id)))

    def retry(self, job_id: str) -> None:
        """Run a job again that has ended and is not ok.

        The job keeps its id and any checkpoint, and gets a new `ctx.idempotency_key`. A job that
        had aborted itself is completed without running again.

        A batch runs only the chunks that failed or never ran, and then `finish`. `finish` sees the
        counts and fields as the chunks left them. Any jobs that an earlier `finish` submitted
        remain.

        Args:
            job_id: The job's id.

        Raises:
            NotFound: As for `app.jobs.get`.
            InvalidState: The job cannot be retried now, and the record's `why_no_retry` has the
                reason. For example, Redis deletes an aborted batch's records when it is over 70%
                full. It is also raised for a job that is ok or has not ended.
            LimitExceeded: A finalizer or an error handler made the call, and the job has failed
                more than five times in a row.
        """
        self._store().jobs.retry(
            self._lookup.job(job_id), names.new_id("retry"), failures_to_pass_on()
        )

    def run_now(self, job_id: str) -> bool:
        """End a job's delay, or its wait before a retry.

        Args:
            job_id: The job's id.

        Returns:
            False if the job was waiting for neither.

        Raises:
            NotFound: As for `app.jobs.get`.
            InvalidState: The job has ended.
        """
        return self._store().jobs.end_delay(self._lookup.job(job_id), names.new_id("now"))

    def logs(self, job_id: str) -> list[str]:
        """Return the lines that a job has kept of its `ctx.log`, oldest first.

        Args:
            job_id: The job's id.

        Raises:
            NotFound: As for `app.jobs.get`.
        """
        return self._store().jobs.log(self._lookup.job(job_id))[1]

    def count(self, **filters: Unpack[Filters]) -> int:
        """Return how many jobs match all the filters.

        Args:
            **filters: Which jobs to count. With none, it counts every job that has a record.

        Raises:
            InvalidJob: A filter is unknown or not valid.
        """
        return Search.of(self._store(), filters).count()

    def retry_all(self, **filters: Unpack[Filters]) -> int:
        """Retry each job that matches all the filters and can be retried, oldest first.

        It acts at once, even in a step.

        Args:
            **filters: Which jobs to retry. Give at least one.

        Returns:
            How many jobs were retried.

        Raises:
            InvalidJob: There is no filter, or one is not valid.
            LimitExceeded: As for `app.jobs.retry`.
        """
        return Search.of(self._store(), filters).for_action("retry").act_and_tally("retry").done

    def abort_all(self, **filters: Unpack[Filters]) -> int:
        """Abort each job that matches all the filters and has not ended.

        It acts at once, even in a step. It spares finalizers and error handlers, unless the filter
        `name` names one.

        Args:
            **filters: Which jobs to abort. Give at least one.

        Returns:
            How many jobs were aborted.

        Raises:
            InvalidJob: There is no filter, or one is not valid.
        """
        return Search.of(self._store(), filters).for_action("abort").act_and_tally("abort").done

    def purge(self, before: datetime | None = None, *, older_than: Duration | None = None) -> int:
        """Delete the records of the jobs that ended before some time, whether ok or not.

        Args:
            before: That time.
            older_than: That time, as a duration before now.

        Returns:
            How many records were deleted.

        Raises:
            InvalidJob: Both arguments were given, or neither.
        """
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
        """Iterate over the jobs that match all the filters, newest first.

        Each is a `JobRecord`, which is read from Redis as you go.

        Args:
            status: See the option `status`.
            name: See the option `name`.
            trigger_id: See the option `trigger_id`.
            parent_id: See the option `parent_id`.
            since: See the option `since`.
            until: See the option `until`.
            ok: See the option `ok`.
            before: The id of the last job that you have seen. The list goes on after that job.
            **more: More filters.

        Raises:
            InvalidJob: A filter is unknown or not valid.
            NotFound: No job has the id `before`.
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
