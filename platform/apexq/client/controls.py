"""The calls that schedule, abort, pause and observe. `App` adds the decorators and settings."""

import time
from contextlib import suppress
from datetime import datetime
from typing import Any, Unpack, get_args

from apexq import names
from apexq.client import calls
from apexq.client.calls import Placement
from apexq.client.collecting import collector_for
from apexq.client.producer import Producer
from apexq.client.tenants import Tenant
from apexq.errors import InvalidJob, NotFound, did_you_mean
from apexq.jobs.kinds import Batchable, Job, JobRef
from apexq.records import AuditEntry, AuditKind, Health, Usage
from apexq.schedules.timings import When, require_allowed, require_fire, timing_for
from apexq.settings.schema import Misfire, Overlap, Settings
from apexq.store.audit import MOST_ENTRIES, entry
from apexq.store.jobs import AbortCall
from apexq.times import MINUTE, SECOND, Duration, to_datetime

# A tenant that is None by mistake must be refused, and not pause everything.
_NOT_GIVEN: Any = object()


class Controls(Producer):
    def schedule(
        self,
        name: str,
        when: When,
        job: Job | JobRef,
        *,
        zone: str | None = None,
        start_at: datetime | None = None,
        end_at: datetime | None = None,
        overlap: Overlap = "wait",
        misfire: Misfire = "once",
        replace: bool = False,
        finish_within: Duration | None = None,
        **placement: Unpack[Placement],
    ) -> str:
        """Make a trigger that submits a job at certain times.

        A trigger that a step makes does not inherit the step's priority or tenant.

        Args:
            name: The trigger's name, of up to 255 characters. No two live triggers share a name. A
                name that is used again keeps its past runs, unless it is now for another job.
            when: A cron expression in Salesforce's dialect, a `Cron`, a `FixedRate` or a
                `FixedDelay`. A datetime fires once, and counts as now if it is up to 60 seconds in
                the past.
            job: The job to submit at each fire time. It may be of any kind.
            zone: The time zone. The default is the setting `timezone` as it is now, which the
                trigger then keeps.
            start_at: See the option `start_at`.
            end_at: See the option `end_at`.
            overlap: See the option `overlap`.
            misfire: See the option `misfire`.
            replace: True updates a live trigger of that name. It keeps its pause, its open run and
                its history. It also keeps its next fire time, if the timing is the same.
            finish_within: See the option `finish_within`.
            **placement: Options for each job that the trigger submits.

        Returns:
            The trigger's id.

        Raises:
            CronError: The timing or the zone is not valid, or the trigger would never fire.
            DuplicateName: A live trigger has this name, and `replace` is false or that trigger is
                declared.
            LimitExceeded: The app already has `limits.scheduled_jobs` triggers, or Redis is too
                full.
            InvalidJob: The job or an option is not valid.
        """
        timing = timing_for(when, zone, self.settings.timezone, self.celerys_zone(self.settings))
        calls.require_known(placement, Placement.__annotations__)
        payload = calls.payload(self.registry, job).placed(placement)
        call = calls.schedule_call(
            name,
            timing,
            self._within_limit(payload),
            self._now_for_schedule(),
            overlap=overlap,
            misfire=misfire,
            start_at=start_at,
            end_at=end_at,
            replace=replace,
            finish_within=finish_within,
        )
        require_fire(timing, call["trigger"].get("next"), call["trigger"].get("end_at"))
        if not collector_for(self):
            require_allowed(timing, self.store.overview.limits().sub_hourly_cron)
        if replace and not self._own_scope():
            detail = f"{payload.spec['name']}: {timing.describe()} ({timing.zone})"
            call["audit"] = entry("replace", "trigger", name, detail)
        return self._submit(call)

    def schedule_batch(
        self,
        job: Batchable[Any] | JobRef,
        name: str,
        minutes: float,
        scope: int | None = None,
        *,
        finish_within: Duration | None = None,
        **placement: Unpack[Placement],
    ) -> str:
        """Make a trigger that runs a batch once, some minutes from now.

        It raises the same errors as `app.schedule`. If the batch needs no trigger with a name, give
        `app.execute_batch` a `delay` instead.

        Args:
            job: The batch.
            name: The trigger's name.
            minutes: How long from now the trigger fires.
            scope: The number of records in a chunk. The default is the job's own.
            finish_within: See the option `finish_within`.
            **placement: Options for the batch.

        Returns:
            The trigger's id.
        """
        if type(minutes) not in (int, float) or not 0 <= minutes <= 10**7:
            raise InvalidJob(f"minutes is {minutes!r}; expected a number, zero or more.")
        calls.require_known(placement, Placement.__annotations__)
        batch = self._within_limit(calls.batch_payload(self.registry, job, scope, None))
        now = self._now_for_schedule()
        timing = timing_for(
            to_datetime(now + round(minutes * MINUTE)), None, self.settings.timezone
        )
        return self._submit(
            calls.schedule_call(
                name,
                timing,
                batch.placed(placement),
                now,
                overlap="wait",
                misfire="once",
                finish_within=finish_within,
            )
        )

    def abort(self, job_or_trigger: str, *, stop: bool = False) -> None:
        """Abort a job, or delete a trigger.

        No more steps of the job start. A step that is running goes on to its end, but its submits
        and counts are dropped. Children that already exist go on. A job that has ended stays as it
        is.

        Deleting a trigger aborts its runs that are still waiting to begin. An open run goes on.

        Args:
            job_or_trigger: A job's id, or a trigger's id or name.
            stop: True also interrupts the job's running steps with `StepTimeout`, within a few
                seconds.

        Raises:
            NotFound: Nothing has that id or name.
            InvalidState: The trigger is declared. Pause it, or remove its declaration.
        """
        call = AbortCall(op="abort", id=names.label(job_or_trigger, "The id to abort"))
        if not self._own_scope():  # what a job aborts is part of its work
            call["audit"] = entry("abort", "job", job_or_trigger, "and stop" if stop else "")
        try:
            self._submit({**call, "stop": True} if stop else call)
        except NotFound:
            with suppress(NotFound):
                transaction = self.open_transaction()
                pending = transaction and transaction.trigger_named(job_or_trigger)
                trigger_id = pending or self.triggers.get(job_or_trigger).id
                self._submit({**call, "id": trigger_id})
                return
            raise

    def pause(
        self, queue: str | None = None, *, job: str | None = None, tenant: Tenant = _NOT_GIVEN
    ) -> None:
        """Keep steps from starting: those of one queue, job or tenant, or else all of them.

        Submits are still accepted, and running steps go on. To pause a trigger, use
        `app.triggers.pause`.

        Args:
            queue: The name of a queue.
            job: The name of a job.
            tenant: A tenant. `None` is refused, so that a missing value cannot pause everything.

        Raises:
            NotFound: There is no such queue or job.
            InvalidJob: More than one argument was given, or one is not valid.
        """
        self._set_paused(True, queue, job, tenant)

    def resume(
        self, queue: str | None = None, *, job: str | None = None, tenant: Tenant = _NOT_GIVEN
    ) -> None:
        """Lift the pause that `app.pause` made with the same arguments.

        Other pauses stay, even if they hold the same steps. It raises the same errors as
        `app.pause`.

        Args:
            queue: The name of a queue.
            job: The name of a job.
            tenant: A tenant.

        Raises:
            InvalidState: You named a queue while everything is paused.
        """
        self._set_paused(False, queue, job, tenant)

    def usage(self) -> Usage:
        """Return the `Usage` of the daily quota, and of the limits on triggers and batches."""
        return self.store.overview.usage()

    def health(self) -> Health:
        """Return the app's `Health`: its backlog, its pauses, and its live beats and workers."""
        return self.store.overview.health(self.registry.queues)

    def audit(
        self, count: int = 100, *, kind: AuditKind | None = None, target: str | None = None
    ) -> list[AuditEntry]:
        """Return an `AuditEntry` for each of the latest changes by operators, newest first.

        The trail has each pause, resume, abort, retry, reschedule, deletion, backfill, extra run,
        purge, restore, move and change of a plan. It has a `replace=True` only if that changed
        something. It leaves out what a job aborts or replaces.

        It keeps the last 1,000 changes to single jobs, and the last 1,000 others. Use `acting_as`
        to say who makes a change.

        Args:
            count: The most entries to return.
            kind: Only changes to this kind of thing.
            target: Only changes to the thing with this id or name.

        Raises:
            InvalidJob: `kind` or `count` is not valid.
        """
        if kind is not None:
            names.one_of(kind, "kind", get_args(AuditKind))
        count = min(names.whole_number(count, "count", 1), 2 * MOST_ENTRIES)
        return self.store.audit.latest(count, kind, target)

    def now(self) -> datetime:
        """Return the time on Redis's clock, in UTC.

        All of the app's processes share this clock. In a `Harness`, it is the test's clock.
        """
        return to_datetime(self.store.overview.now())

    # The rest is for apexq's own packages.

    def celerys_zone(self, settings: Settings) -> str | None:
        """The zone of an adopted Celery app, if a schedule that names none might mean it."""
        return None

    def find_queue(self, queue: str) -> str:
        short = queue.removeprefix(f"{self.name}.")
        if short not in self.registry.queues and short not in (known := self.health().queues):
            hint = did_you_mean(short, known) or f" The queues are: {', '.join(known)}."
            fix = "To use one that no job names, list it in the setting `queues`."
            raise NotFound(f"There is no queue {queue!r}.{hint} {fix}")
        return short

    def _set_paused(self, paused: bool, queue: str | None, job: str | None, tenant: Tenant) -> None:
        if (queue is not None) + (job is not None) + (tenant is not _NOT_GIVEN) > 1:
            raise InvalidJob("Several of queue, job and tenant were given; expected one, or none.")
        if tenant is not _NOT_GIVEN:
            audit = entry("pause" if paused else "resume", "tenant", name := names.tenant(tenant))
            self.store.tenants.change(name, {"is_paused": paused}, audit)
        elif job is not None:
            is_known = self.registry.get(names.identifier(job, "job")) is not None
            self.store.overview.set_job_paused(job, is_known, paused)
        else:
            self.store.overview.set_paused("*" if queue is None else self.find_queue(queue), paused)

    def _now_for_schedule(self) -> int:
        return int(time.time() * SECOND) if collector_for(self) else self.store.overview.now()
