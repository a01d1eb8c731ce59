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
        """Make a trigger that runs the job, and return its id."""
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
        """Make a trigger that runs the batch once, `minutes` from now, and return its id."""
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
        """Abort a job by its id, or a trigger by its id or name. What has ended stays as it is.

        A running step normally goes on to its end, without effect. With `stop`, it is interrupted
        within a few seconds, as by a timeout.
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
        """Let no step start: of one queue, job or tenant, or at all. Submits are still accepted."""
        self._set_paused(True, queue, job, tenant)

    def resume(
        self, queue: str | None = None, *, job: str | None = None, tenant: Tenant = _NOT_GIVEN
    ) -> None:
        """Lift the pause that was made with the same arguments, and no other."""
        self._set_paused(False, queue, job, tenant)

    def usage(self) -> Usage:
        return self.store.overview.usage()

    def health(self) -> Health:
        """The backlog of each queue, and the beats and workers that are alive."""
        return self.store.overview.health(self.registry.queues)

    def audit(
        self, count: int = 100, *, kind: AuditKind | None = None, target: str | None = None
    ) -> list[AuditEntry]:
        """Operators' latest changes, newest first; perhaps only to one kind of thing, or one."""
        if kind is not None:
            names.one_of(kind, "kind", get_args(AuditKind))
        count = min(names.whole_number(count, "count", 1), 2 * MOST_ENTRIES)
        return self.store.audit.latest(count, kind, target)

    def now(self) -> datetime:
        """The time on the one clock that all of the app's processes share."""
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
