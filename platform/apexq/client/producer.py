"""The calls that submit jobs. `Controls` adds the calls that schedule and control them."""

import math
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Unpack, cast, overload

from apexq import names
from apexq.client import calls, chains
from apexq.client.calls import ChainOptions, CommonOptions, EnqueueOptions, Payload
from apexq.client.chains import Stage
from apexq.client.collecting import collector_for
from apexq.client.flex_queue import FlexQueue
from apexq.client.headers import OnSubmit, headers_for
from apexq.client.inspection import Inspection
from apexq.client.jobs import Jobs
from apexq.client.lookup import Lookup
from apexq.client.scope import Scope, open_scope, scope_of_caller
from apexq.client.tenants import Tenants
from apexq.client.transaction import Transaction
from apexq.client.triggers import Triggers
from apexq.errors import LimitExceeded
from apexq.integrations.tracing import tracers
from apexq.jobs.kinds import Batchable, Job, JobRef
from apexq.jobs.registry import Registry
from apexq.jobs.signals import signal_json, signal_name
from apexq.settings.schema import Settings
from apexq.store import Store
from apexq.store.jobs import Call, EnqueueCall, SignalCall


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

    def _submit(self, call: Call) -> str:
        if collect := collector_for(self):
            collect(call)
            return call["id"]
        while transaction := self.open_transaction():
            if answer := transaction.add(call):
                return answer
        self._require_step_not_failed()
        return self.store.jobs.submit([call]) or call["id"]
