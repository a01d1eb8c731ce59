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
        """Submit a job.

        Args:
            job: The job. For a function, pass what `Future.job` returns.
            **options: When and where the job runs, and what counts as a duplicate.

        Returns:
            The job's id.

        Raises:
            InvalidJob: The job is not registered, a field cannot be stored, or an option is not
                valid.
            DuplicateJob: Another job holds the `unique_key`.
            QuotaExceeded: The daily quota has no room for the job.
            LimitExceeded: Another limit refuses the job, or Redis is too full.
            InvalidState: The same step or transaction has aborted this `job_id`. It is also raised
                in a thread or task that has outlived a step that did not succeed.
        """
        return self._submit(self.prepare(job, options))

    def enqueue_many(
        self, jobs: Iterable[Job | JobRef], **options: Unpack[CommonOptions]
    ) -> list[str]:
        """Submit several jobs, either all of them or none.

        It raises the same errors as `app.enqueue`. `limits.transaction_calls` bounds the number of
        jobs.

        Args:
            jobs: The jobs.
            **options: Options for every job. To give each job its own options, such as a `job_id`
                or a `unique_key`, call `app.enqueue` in an `app.transaction`.

        Returns:
            The ids, in the order of the jobs.
        """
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
        """Submit a batch, perhaps with another chunk size or concurrency.

        It raises the same errors as `app.enqueue`.

        Args:
            job: The batch.
            scope: The number of records in a chunk. The default is the job's own.
            concurrency: How many chunks may run at once, up to 1,000. The default is the job's own.
            **options: The same options as for `app.enqueue`.

        Returns:
            The job's id.

        Raises:
            InvalidJob: The job is not a `Batchable`, or it is stateful and `concurrency` is over 1.
            LimitExceeded: The flex queue has `limits.holding_batches` batches of this tenant.
        """
        batch = calls.batch_payload(self.registry, job, scope, concurrency)
        return self._submit(self._call_for(job, self._within_limit(batch), options))

    @overload
    def chain(self, *stages: Job | JobRef, **options: Unpack[ChainOptions]) -> list[str]: ...
    @overload
    def chain(self, *stages: Stage, **options: Unpack[ChainOptions]) -> list[Any]: ...
    def chain(self, *stages: Stage, **options: Any) -> list[Any]:
        """Submit jobs to run one stage after another.

        ```python
        app.chain(Download(), [Resize(), Scan()], Publish())
        ```

        A stage starts when every job of the stage before it has ended ok. Its jobs find the results
        of that stage in `ctx.results`. Waiting for a stage costs no quota.

        The whole chain is submitted or none of it. It raises the same errors as `app.enqueue`.

        Args:
            *stages: Each is a job, a `WaitFor`, or a list of those to run in parallel. An empty
                list is skipped, and the stage after it gets no results.
            **options: What a failure does, and options for every job. A `delay` or `at` applies
                to the first stage.

        Returns:
            The ids, in the shape of the stages: one id for a job, and a list of ids for a list.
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
        """Send a signal, which releases every `WaitFor` of that name.

        The signal is kept for `retention.signals`, so it also releases those that begin to wait
        later. If a name is signalled twice, the first value stands.

        In a step or a transaction, the signal takes effect at the end. Another signal may have won
        by then, whatever this call returned.

        Args:
            name: The signal's name, of up to 255 characters.
            value: The result of each `WaitFor`. It is plain JSON of up to 64 KiB.

        Returns:
            True if this is the first signal of that name. It does not tell you whether a `WaitFor`
            got the signal, or had already timed out.

        Raises:
            InvalidJob: The name or the value is not valid.
        """
        call = SignalCall(
            op="signal", id=names.new_id("sig"), name=signal_name(name), args=signal_json(value)
        )
        return self._submit(call) == call["id"]

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Make the calls in a `with` block take effect together at its end, or not at all.

        ```python
        with app.transaction():
            app.abort(old_id)
            app.enqueue(job)
        ```

        It covers the calls that submit, schedule, abort or signal. Other calls, such as
        `app.jobs.retry`, act at once. It covers only Redis, and not your database.

        Every step is already such a transaction. You can nest transactions, in a step too. If an
        inner block raises, only its own calls are dropped.

        Each call is checked as you make it, so a refusal raises at that call. The end of the block
        can also raise, if Redis has changed in the meantime.

        A new job or trigger exists only once the outermost transaction has ended. Until then you
        can abort it, but calls such as `app.jobs.get` raise `NotFound`.

        Raises:
            LimitExceeded: The block makes more calls than `limits.transaction_calls` allows.
        """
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
