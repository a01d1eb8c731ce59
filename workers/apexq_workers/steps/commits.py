"""What a step commits while it runs: its checkpoints, and its database transactions."""

import asyncio
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

from apexq import App, InvalidState, LimitExceeded, WorkerStopping
from apexq.client.scope import is_in_coroutine
from apexq.jobs.transactions import DatabaseTransaction
from apexq.store.turns import Claim, Outcome, counts_as_text
from apexq_workers.steps import plans
from apexq_workers.steps.checkpoints import PendingCheckpoint
from apexq_workers.steps.method import Method
from apexq_workers.steps.scope import StepScope
from apexq_workers.steps.transactions import Transactions

T = TypeVar("T", bound=DatabaseTransaction)

ENDED_DURING_CHECKPOINT = (
    "The step ended while one of its threads or tasks was making a checkpoint. Wait for that "
    "before the job's method returns."
)


def with_effects(outcome: Outcome, scope: StepScope) -> Outcome:
    """Makes a success of what the job's method has returned."""
    outcome["outcome"] = "success"
    if calls := scope.transaction.calls:
        outcome["calls"] = calls
    if counted := scope.ctx.counted:
        outcome["counts"] = counts_as_text(counted)
    return outcome


class Commits:
    """One commit runs at a time. `may_commit` raises if the step may no longer succeed."""

    def __init__(
        self,
        app: App,
        token: str,
        claim: Claim,
        method: Method,
        scope: StepScope,
        may_commit: Callable[[], None],
    ) -> None:
        self._app, self._token, self._claim = app, token, claim
        self._method, self._scope, self._may_commit = method, scope, may_commit
        self.app_name, self.transactions = app.name, Transactions(app, token, claim)
        self._lock, self._serial = threading.Lock(), 0
        self.lacks_room = self.is_handed_back = self._was_cancelled = False
        self.last_receipt: str | None = None  # that of the commit which goes with its success

    def join(self, key: Hashable, make: Callable[[], T]) -> T:
        joined = self.transactions.join(key, make)
        loop = joined.is_async and is_in_coroutine() and asyncio.get_running_loop()
        if joined.is_async and loop is not self._scope.host.event_loop():
            raise InvalidState(
                "db.async_session was used in plain code, or on an event loop that the job started "
                "itself. Make the job's method `async def`, or use db.session."
            )
        return joined

    def checkpoint(self, value: object, is_last: bool, may_wait_for_loop: bool = False) -> None:
        """After the last checkpoint, the step is handed back to its queue."""
        with self._lock, self._checkpointing(value, is_last) as plan:
            if plans.needs_loop(plan) and not may_wait_for_loop:
                raise InvalidState(
                    "This checkpoint has to commit an async session or call an async hook. Use "
                    "`await ctx.aio.checkpoint(value)`."
                )
            plans.run(plan)

    async def checkpoint_async(self, value: object, is_last: bool) -> None:
        while not self._lock.acquire(blocking=False):  # a task or a thread of the step has it
            await asyncio.sleep(0.001)
        try:
            with self._checkpointing(value, is_last) as plan:
                uses_database = bool(self.transactions.in_use() or self._hooks)
                await plans.run_async(plan, uses_database)
        except asyncio.CancelledError:  # its thread may go on, and commit it
            self._was_cancelled = True
            raise
        finally:
            self._lock.release()

    def commit(self) -> None:
        """The last commit, once the job's method has returned."""
        plans.run(self._last_plan())

    async def commit_async(self) -> None:
        if plan := self._last_plan():
            await plans.run_async(plan, uses_database=True)

    def close(self) -> None:
        plans.run(self.transactions.closing_plan())

    async def close_async(self) -> None:
        if plan := self.transactions.closing_plan():
            await plans.run_async(plan, uses_database=True)

    def position(self) -> object:
        """A value that changes whenever the step does something that a checkpoint would commit."""
        scope, definition = self._scope, self._method.definition
        fields = definition.stateful and definition.fields.fingerprint(self._method.job)
        submits, counts = len(scope.transaction.calls), scope.ctx.times_counted
        return self._serial, submits, counts, fields, self.transactions.activity()

    def require_going_on(self) -> None:
        """The job may have caught these errors, or met them on a thread."""
        if self.is_handed_back:
            raise WorkerStopping("The worker is stopping, so another will resume this step.")
        if self._was_cancelled:
            raise InvalidState(
                "A checkpoint of this step was cancelled halfway, so nobody knows what it has "
                "committed. Keep ctx.aio.checkpoint out of blocks such as asyncio.timeout."
            )
        self.transactions.require_no_failed_commit()

    @property
    def is_under_way(self) -> bool:
        return self._lock.locked()

    @property
    def _hooks(self) -> plans.Plan:
        return self._scope.ctx.checkpoint_hooks

    @contextmanager
    def _checkpointing(self, value: object, is_last: bool) -> Iterator[plans.Plan]:
        """The block runs the plan."""
        self._may_commit()
        ctx, transaction = self._scope.ctx, self._scope.transaction
        if self._app.open_transaction() not in (transaction, None):
            raise InvalidState(
                "ctx.checkpoint was called inside app.transaction(), whose calls take effect only "
                "at its end. Call it after that block."
            )
        self._serial += 1
        pending = PendingCheckpoint(value, self._serial, self._method, self._claim)
        in_databases = self.transactions.plan(partial(pending.effects, ctx, transaction))
        receipt = self.transactions.receipt
        in_redis = partial(pending.commit, self._app, self._token, ctx, transaction, receipt)
        try:
            yield [pending.save_job, *self._hooks, *in_databases, in_redis]
        except LimitExceeded:
            self.lacks_room = True
            raise
        self.lacks_room, self.is_handed_back = False, is_last
        self.require_going_on()

    def _last_plan(self) -> plans.Plan:
        if self.transactions.is_sealed:
            return []
        if self._method.returned is None:
            raise InvalidState("atomic_step was used inside a job. List it in App(middleware=…).")
        if self.is_under_way:
            raise InvalidState(ENDED_DURING_CHECKPOINT)
        return self.transactions.plan(self.success)

    def success(self) -> Outcome:
        """What the step prepares, just before its last commit."""
        self._may_commit()
        self.transactions.is_sealed, self.last_receipt = True, self.transactions.receipt
        return with_effects(Outcome(**self._method.returned or {}), self._scope)
