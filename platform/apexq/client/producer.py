"""The calls that submit and control work. `App` adds the decorators and the settings."""

import math
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from datetime import datetime
from typing import Any, Unpack, cast, get_args, overload

from apexq import names
from apexq.client import calls, chains
from apexq.client.calls import ChainOptions, CommonOptions, EnqueueOptions, Payload, Placement
from apexq.client.chains import Stage
from apexq.client.collecting import collector_for
from apexq.client.flex_queue import FlexQueue
from apexq.client.headers import OnSubmit, headers_for
from apexq.client.inspection import Inspection
from apexq.client.jobs import Jobs
from apexq.client.lookup import Lookup
from apexq.client.scope import Scope, open_scope, scope_of_caller
from apexq.client.tenants import Tenant, Tenants
from apexq.client.transaction import Transaction
from apexq.client.triggers import Triggers
from apexq.errors import InvalidJob, LimitExceeded, NotFound, did_you_mean
from apexq.integrations.tracing import tracers
from apexq.jobs.kinds import Batchable, Job, JobRef
from apexq.jobs.registry import Registry
from apexq.jobs.signals import signal_json, signal_name
from apexq.records import AuditEntry, AuditKind, Health, Usage
from apexq.schedules.timings import When, require_allowed, require_fire, timing_for
from apexq.settings.schema import Misfire, Overlap, Settings
from apexq.store import Store
from apexq.store.audit import MOST_ENTRIES, entry
from apexq.store.jobs import AbortCall, Call, EnqueueCall, SignalCall
from apexq.times import MINUTE, SECOND, Duration, to_datetime

# A tenant that is None by mistake must be refused, and not pause everything.
_NOT_GIVEN: Any = object()


class Producer:
    store: Store

    def __init__(self, name: str, settings: Settings, on_submit: Sequence[OnSubmit]) -> None:
        self.name, self.settings, self.on_submit = name, settings, list(on_submit)
        self.registry = Registry(settings)
        self.lookup = Lookup(lambda: self.store, self.open_transaction)
        self.jobs = Jobs(lambda: self.store, self.lookup)
        self.triggers = Triggers(lambda: self.store, self.lookup)
        self.flex_queue = FlexQueue(lambda: self.store, self.lookup)
        self.tenants = Tenants(lambda: self.store, self.registry)
        self.inspection = Inspection(lambda: self.store)
        self._transaction = ContextVar[Transaction | None](f"apexq.{name}", default=None)

    def enqueue(self, job: Job | JobRef, **options: Unpack[EnqueueOptions]) -> str:
        """Submit a job, to run now or after `delay` or `at`. Returns its id."""
        return self._submit(self.prepare(job, options))

    def enqueue_many(
        self, jobs: Iterable[Job | JobRef], **options: Unpack[CommonOptions]
    ) -> list[str]:
        """Submit all of the jobs, or none."""
        calls.require_known(options, CommonOptions.__annotations__)
        with self.transaction():
            return [self._submit(self.prepare(job, options)) for job in jobs]

    def execute_batch(
        self,
        job: Batchable[Any] | JobRef,
        scope: int | None = None,
        concurrency: int | None = None,
        **options: Unpack[EnqueueOptions],
    ) -> str:
        """Submit a batch. `scope` and `concurrency` default to the job's own: 200 and 1."""
        batch = calls.batch_payload(self.registry, job, scope, concurrency)
        return self._submit(self._call_for(job, self._within_limit(batch), options))

    @overload
    def chain(self, *stages: Job | JobRef, **options: Unpack[ChainOptions]) -> list[str]: ...
    @overload
    def chain(self, *stages: Stage, **options: Unpack[ChainOptions]) -> list[Any]: ...
    def chain(self, *stages: Stage, **options: Any) -> list[Any]:
        """Submit stages to run in turn, each once the one before it is ok.

        A stage is a job, or a list of jobs that run side by side. The ids come in the same shape.
        """
        calls.require_known(options, ChainOptions.__annotations__)
        on_failure = options.pop("on_failure", "stop")
        continues = names.one_of(on_failure, "on_failure", ("stop", "continue")) == "continue"
        prepared = [
            [self.prepare(job, options) for job in chains.jobs_of(stage, number)]
            for number, stage in enumerate(stages, 1)
        ]
        chains.link(prepared, continues)
        with self.transaction():
            ids = [[self._submit(call) for call in stage] for stage in prepared]
        return [
            each[0] if isinstance(stage, Job | JobRef) else each
            for stage, each in zip(stages, ids, strict=True)
        ]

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

    def signal(self, name: str, value: object = None) -> bool:
        """Release every WaitFor of that name, now or later. False if an earlier value stands."""
        call = SignalCall(
            op="signal", id=names.new_id("sig"), name=signal_name(name), args=signal_json(value)
        )
        return self._submit(call) == call["id"]

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """The submits, aborts and signals inside take effect together at the end, or never."""
        transaction = self.begin()
        with self.collecting(transaction):
            yield
        transaction.commit()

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

    def prepare(self, job: Job | JobRef, options: Mapping[str, Any]) -> EnqueueCall:
        payload = self._within_limit(calls.payload(self.registry, job))
        return self._call_for(job, payload, cast(EnqueueOptions, options))

    def mark_as_sent_later(self, sent: Sequence[Any]) -> None:
        """For an outbox's calls. They take effect apart from a running step, as its children."""
        if len(sent) > (limit := self.settings.limits.transaction_calls or math.inf):
            raise LimitExceeded(
                f"The chain has {len(sent):,} jobs, and limits.transaction_calls is {limit:,}. "
                f"For work on this scale, use a Batchable."
            )
        scope = self._own_scope()
        for call in sent:
            if call.get("on_duplicate") == "replace":  # its sender turns this into Redis's time
                call["made_at"] = str(time.time_ns() // 1000)
            if scope and call["op"] == "enqueue":
                scope.transaction.require_children_allowed()
                call["parent"] = scope.ctx.job_id

    def celerys_zone(self, settings: Settings) -> str | None:
        """The zone of an adopted Celery app, if a schedule that names none might mean it."""
        return None

    def begin(self) -> Transaction:
        if not (outer := self.open_transaction()):
            self._require_step_not_failed()
        return Transaction(self.store, outer)

    @contextmanager
    def collecting(self, transaction: Transaction) -> Iterator[None]:
        token = self._transaction.set(transaction)
        try:
            yield
        finally:
            transaction.close()
            # A dropped generator is closed at any moment, perhaps inside another transaction.
            if not isinstance(sys.exception(), GeneratorExit):
                self._transaction.reset(token)

    def open_transaction(self) -> Transaction | None:
        if (own := self._transaction.get()) and (own := own.nearest_open()):
            return own
        return scope.transaction if (scope := self._own_scope()) else None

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

    def _own_scope(self) -> Scope | None:
        return scope if (scope := open_scope()) and scope.app is self else None

    def _require_step_not_failed(self) -> None:
        if (scope := scope_of_caller.get()) and scope.app is self:
            scope.transaction.require_not_failed()

    def _call_for(
        self, job: Job | JobRef, payload: Payload, options: EnqueueOptions
    ) -> EnqueueCall:
        call = calls.enqueue_call(payload, options)
        if self.on_submit or tracers():  # or else the store takes the parent's headers
            inherited = scope.ctx.headers if (scope := self._own_scope()) else {}
            if headers := headers_for(job, inherited, self.on_submit):
                call["headers"] = headers
        if "unique" in call and not collector_for(self):
            if scope := self._own_scope():  # for the tenant that the job would inherit
                call["parent"] = scope.ctx.job_id
            if call.get("on_duplicate") == "replace":
                call["made_at"] = str(self.store.connection.microseconds())
        return call

    def _within_limit(self, payload: Payload) -> Payload:
        if collector_for(self):
            return payload.within(self.settings.limits.job_bytes or math.inf)
        return payload.within(self.store.overview.limits().job_bytes)

    def _now_for_schedule(self) -> int:
        return int(time.time() * SECOND) if collector_for(self) else self.store.overview.now()

    def _submit(self, call: Call) -> str:
        if collect := collector_for(self):
            collect(call)
            return call["id"]
        while transaction := self.open_transaction():
            if answer := transaction.add(call):
                return answer
        self._require_step_not_failed()
        return self.store.jobs.submit([call]) or call["id"]
