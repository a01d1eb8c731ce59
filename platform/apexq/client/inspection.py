"""`app.inspection`: what the command and the dashboard read, beyond the public calls."""

from collections.abc import Callable, Iterator
from datetime import datetime
from itertools import chain, islice
from typing import cast

from apexq.client.search import Filters, Search
from apexq.client.triggers import Changes, plan_for
from apexq.errors import NotFound
from apexq.names import any_id
from apexq.records import (
    Chain,
    Damage,
    FailureGroup,
    JobError,
    JobRecord,
    Standing,
    Throughput,
    Usage,
)
from apexq.schedules.timings import (
    Timing,
    When,
    first_after_now,
    plan_first_fire,
    timing_for,
    upcoming,
)
from apexq.store import Store
from apexq.store.jobs import Log
from apexq.store.search import Moment
from apexq.store.suitability import ServerReport
from apexq.store.triggers import StoredTrigger, Troubled
from apexq.times import instant_ms, optional_ms

__all__ = ["Inspection", "StoredTrigger"]

_PREVIEWED = 5


class Inspection:
    def __init__(self, store: Callable[[], Store]) -> None:
        self._store = store

    def server(self) -> ServerReport:
        """Raises if the server, or the format of what it holds, is unsuitable."""
        return self._store().connection.check()

    def fsync_policy(self) -> str | None:
        return self._store().connection.fsync_policy()

    def are_replicas_missing(self) -> bool:
        return self._store().connection.are_replicas_missing()

    def damage(self) -> tuple[int, list[Damage]]:
        """How many reports of damage there are, and the latest."""
        return self._store().overview.damage()

    def forget_damage(self) -> None:
        self._store().overview.forget_damage()

    def usage_totals(self) -> Usage:
        """Without the quota's use by job, which takes longer to read."""
        return self._store().overview.usage(by_job=False)

    def errors(self, job_id: str, offset: int = 0) -> Iterator[JobError]:
        return self._store().jobs.errors(any_id(job_id), offset)

    def last_failures(self, job_id: str) -> list[JobError]:
        return self._store().jobs.last_failures(any_id(job_id))

    def failed_chunk(self, job_id: str, chunk: int, likely_offset: int = 0) -> JobError:
        errors = chain(
            self.errors(job_id, likely_offset), self.errors(job_id) if likely_offset else ()
        )
        if found := next((each for each in errors if each.chunk == chunk and each.records), None):
            return found
        raise NotFound(f"Chunk {chunk:,} of job {job_id} has not failed, or has since run again.")

    def search(self, filters: Filters) -> Search:
        return Search.of(self._store(), filters)

    def moment(self) -> Moment:
        return self._store().search.moment()

    def job_names(self) -> list[str]:
        """The names that the stored jobs have."""
        return self._store().search.job_names()

    def failures(self) -> tuple[int, list[FailureGroup]]:
        return self._store().search.failures()

    def throughput(self, now: datetime, period: int, count: int) -> list[Throughput]:
        """For so many periods of that many milliseconds, the last of which is under way."""
        return self._store().overview.throughput(instant_ms(now, "now"), period, count)

    def log(self, job_id: str, after: int) -> Log:
        return self._store().jobs.log(any_id(job_id), after)

    def slot_holders(self) -> list[JobRecord]:
        return sorted(self._store().jobs.slot_holders(), key=lambda job: (job.created_at, job.id))

    def chain(self, job_id: str) -> Chain:
        return self._store().jobs.chain(job_id)

    def stage(
        self, stage_id: str, standing: Standing, offset: int, count: int
    ) -> tuple[int, list[JobRecord]]:
        return self._store().jobs.stage(stage_id, standing, offset, count)

    def flex_queue(self, offset: int) -> Iterator[JobRecord]:
        return self._store().jobs.flex_queue(offset)

    def trigger(self, id_or_name: str) -> StoredTrigger:
        return self._store().triggers.get(id_or_name)

    def triggers(self) -> Iterator[StoredTrigger]:
        return self._store().triggers.live()

    def trigger_names(self) -> Iterator[str]:
        return self._store().triggers.names()

    def troubled_triggers(self) -> Troubled:
        return self._store().triggers.troubled()

    def ended_in_failure(self) -> list[str]:
        """The names of the triggers that will never fire again, and whose last run was not ok."""
        return sorted(self._store().triggers.ended_in_failure())

    def ended_of_note(self) -> list[str]:
        """Those, and the ones whose last run is still open. Lists show these first."""
        running = self._store().triggers.ended_names(only_running=True)
        return sorted({*self.ended_in_failure(), *running})

    def ended_trigger_names(self) -> list[str]:
        """The latest to end come first. A name that is in use again is left out."""
        return self._store().triggers.ended_names()

    def declared_names(self, count: int) -> list[str]:
        return list(islice(sorted(self._store().triggers.declared_names()), count))

    def preview(
        self, when: When, zone: str, start_at: datetime | None, end_at: datetime | None
    ) -> tuple[Timing, list[datetime]]:
        """The first few times at which such a trigger would fire. Raises as the real call would."""
        overview, timing = self._store().overview, timing_for(when, zone, zone)
        start, end = optional_ms(start_at, "start_at"), optional_ms(end_at, "end_at")
        first = plan_first_fire(
            timing, overview.now(), start, end, overview.limits().sub_hourly_cron
        )
        return timing, upcoming(timing, first, _PREVIEWED, end)

    def preview_reschedule(
        self, read: StoredTrigger, when: When | None, zone: str | None, changes: Changes
    ) -> tuple[Timing, list[datetime]]:
        plan = plan_for(self._store(), read, when, zone, changes)
        timing, _, end, first = plan or (cast(Timing, read.timing), None, read.end_at, None)
        first = first or first_after_now(timing, read.next, self._store().overview.now())
        return timing, upcoming(timing, first, _PREVIEWED, end)
