"""One attempt at a step, from its claim to the outcome that is to be committed."""

import asyncio
import contextvars
import math
import os
import threading
import time
from contextlib import suppress
from functools import partial
from typing import Any, cast

from pydantic_core import from_json

from apexq import App, Checkpoint, InvalidJob, InvalidState
from apexq.client.scope import scope_of_caller
from apexq.client.transaction import STEP_HAS_ENDED, Transaction
from apexq.integrations import django
from apexq.integrations.tracing import tracers
from apexq.jobs.context import Interruption, reason_to_give_up
from apexq.jobs.definitions import Definition
from apexq.store.connection import patient_context
from apexq.store.turns import Claim, Outcome
from apexq_workers.steps.commits import ENDED_DURING_CHECKPOINT, Commits, with_effects
from apexq_workers.steps.context import context_for
from apexq_workers.steps.endings import as_stopped, exit_status, outcome_of
from apexq_workers.steps.event_loop import cancel_tasks
from apexq_workers.steps.failures import failure, printable
from apexq_workers.steps.host import Host, Listener
from apexq_workers.steps.method import Method
from apexq_workers.steps.middleware import Stack
from apexq_workers.steps.notes import Notes
from apexq_workers.steps.scope import StepScope
from apexq_workers.steps.secrets import StepSecrets, without
from apexq_workers.steps.spans import Spans
from apexq_workers.steps.yielded import YieldedCheckpoints

# Each step runs in a copy of this. An outage must not fail a healthy step, so it waits for Redis.
clean_context: contextvars.Context = patient_context(math.inf)
# If a thousand threads formatted their tracebacks at once, the heartbeat would not get the GIL.
_formatting = threading.Semaphore(4)
_making_parts = threading.RLock()  # any of a step's threads may be the first to need one


class Step:
    """Once it has run, it has its `outcome`, and perhaps the `error` that it raised."""

    commits_class = Commits  # which the test kit replaces
    secrets: StepSecrets | None = None  # only if its job hides something

    def __init__(self, app: App, host: Host[StepScope], token: str, claim: Claim) -> None:
        self.claim, self.host, self.token = claim, host, token
        self.outcome: Outcome = {"outcome": "unstarted"}
        self.error: BaseException | None = None
        self.seconds = 0.0
        self.scope: StepScope | None = None  # while it runs, and afterwards if it was stopped
        self.has_read_resume_from = False
        self._app = app
        self._commits: Commits | None = None
        self._yielded: YieldedCheckpoints | None = None
        self._notes: Notes | None = None
        self._spans: Spans | None = None
        self._listener: Listener | None = None
        self._stopped_early: Interruption | None = None

    @property
    def definition(self) -> Definition:
        """Only for a step that has begun."""
        return self._method.definition

    @property
    def has_failed_for_good(self) -> bool:
        """True if it ended in an error that will not be retried."""
        definition, outcome = self._app.registry.get(self.claim.name), self.outcome
        has_retries = definition and self.claim.retried < definition.retries
        return outcome["outcome"] == "error" and (outcome.get("final") or not has_retries)

    def visible_fields(self) -> dict[str, object]:
        """Those of its job that are not declared with `repr=False`, by their public names."""
        job, hidden = self._method.job, self.definition.hidden_fields
        fields = type(job).model_fields.items()
        values = {field.alias or name: getattr(job, name) for name, field in fields}
        if not hidden:
            return values
        # A nested model would give its hidden fields to whoever dumps it, so it becomes JSON.
        plain = hidden.mask(from_json(self.definition.fields.fingerprint(job)))
        return {name: value for name, value in plain.items() if name not in hidden.names}

    def to_report(self, error: BaseException) -> BaseException:
        """The error as the store, logs, signals and tracers may have it."""
        return without(self.secrets.now(), error) if self.secrets else printable(error)

    def run(self) -> None:
        """On this thread."""
        clean_context.copy().run(self._run)

    async def run_async(self) -> None:
        """Without a thread. The method and all middleware must be async.

        The caller gives this a task of its own, in a copy of `clean_context`.
        """
        if not (scope := self._begin()):
            return
        task = cast(asyncio.Task[Any], asyncio.current_task())
        try:
            try:
                scope.tasks[task] = True
                scope.raise_if_stopped()
                ending: Outcome | BaseException = await self._stack(scope).run_async()
                if self._commits:
                    await self._commits.commit_async()
            finally:
                del scope.tasks[task]
        except BaseException as error:
            ending = error
            with suppress(asyncio.CancelledError):  # that of a timeout may arrive only now
                await cancel_tasks(scope)
        if self._commits:
            await self._commits.close_async()
        self._end(scope, ending)

    def to_commit(self) -> Outcome:
        self.outcome["step"] = self.claim.step_id
        return self.outcome

    def stop(self, cause: Interruption) -> None:
        """From any thread, also before the step has begun."""
        self._stopped_early = cause
        if scope := self.scope:
            scope.stop(cause)

    def fail_outside_the_job(self, error: BaseException) -> None:
        """For an exception that has escaped from `run`, such as a validator's SystemExit."""
        if scope := self.scope:
            self._leave(scope, has_failed=True)
        self.error = error
        self.outcome = {"outcome": "error", "error": failure(self.to_report(error))}
        self._finish_reporting()

    def commits(self) -> Commits:
        if not (scope := self.scope) or not scope.transaction.is_open:
            raise InvalidState(STEP_HAS_ENDED)
        with _making_parts:
            self._commits = self._commits or self.commits_class(
                self._app, self.token, self.claim, self._method, scope, self.require_not_stopped
            )
            return self._commits

    def checkpoint(self, value: object) -> None:
        self.commits().checkpoint(value, self._is_to_hand_back)

    async def checkpoint_async(self, value: object) -> None:
        await self.commits().checkpoint_async(value, self._is_to_hand_back)

    # The next three are for the Checkpoints that a batch's `start` yields.

    def describe_position(self) -> object:
        return self._yielded_checkpoints().describe_position()

    def reach(self, checkpoint: Checkpoint) -> None:
        if self._yielded_checkpoints().can_make(checkpoint):
            self.commits().checkpoint(checkpoint.value, self._is_to_hand_back, True)

    async def reach_async(self, checkpoint: Checkpoint) -> None:
        if self._yielded_checkpoints().can_make(checkpoint):
            await self.checkpoint_async(checkpoint.value)

    def require_not_stopped(self) -> None:
        if self.definition.has_limits:
            self.host.check_limits()
        if self.scope:
            self.scope.raise_if_stopped()
        if self._commits:
            self._commits.require_going_on()

    def notes(self) -> Notes:
        if self._notes is None:
            with _making_parts:
                self._notes = self._notes or Notes(self._app.store, self.token, self.claim)
            if (scope := self.scope) and scope.is_inside:
                with scope.shielded():
                    self._notes.keep_sending()
                if not scope.is_inside:  # the step ended meanwhile
                    self._notes.stop_sending()
        return self._notes

    def _run(self) -> None:
        if not (scope := self._begin()):
            return
        try:
            work = partial(self._call_and_commit, scope)
            ending: Outcome | BaseException = self.host.run(scope, self._method.definition, work)
        except BaseException as error:
            if not scope.transaction.is_in_forked_child and self.host.is_told_to_exit():
                raise
            ending = error
        if self._commits and not scope.transaction.is_in_forked_child:
            self._commits.close()
        self._end(scope, ending)
        django.close_connections(only_broken=not self.host.is_wide)

    def _call_and_commit(self, scope: StepScope) -> Outcome:
        if self._app.middleware:
            outcome = self._stack(scope).run()
        else:
            outcome = self._method.call(scope.ctx, self)
        if self._commits and not scope.transaction.is_in_forked_child:
            self._commits.commit()
        return outcome

    def _begin(self) -> StepScope | None:
        """None if this worker cannot run the job, though another may."""
        app, claim = self._app, self.claim
        try:
            definition = app.registry.get(claim.name) or app.registry.named(claim.name)
            if definition.hides_something:
                self.secrets = StepSecrets(definition, claim)
            self._method = Method(app, definition, self.token, claim)
            if definition.has_limits and self.host.is_wide:
                raise InvalidJob(needs_processes(claim.name))
        except Exception as error:  # a validator may raise anything
            self.error = error
            self.outcome = {"outcome": "put_back", "error": failure(self.to_report(error))}
            return None
        transaction = Transaction(app.store, None, self._reason_for_no_children(), claim.seen)
        ctx = context_for(app, claim, transaction, self)
        if listener := self.host.listener:  # before the tracers, which use any span that it starts
            self._listener = listener
            listener.began(self)
        if in_use := tracers():
            self._spans = Spans(in_use, app.name, claim, ctx.headers, self.secrets)
        timeout = definition.start_timeout if claim.kind == "start" else definition.timeout
        self.scope = StepScope(app, self.host, ctx, transaction, timeout)
        if self.secrets:
            self.secrets.job, self.scope.scrub_record = self._method.job, self.secrets.scrub_record
        if self._stopped_early:
            self.scope.stop(self._stopped_early)
        scope_of_caller.set(self.scope)
        return self.scope

    def _stack(self, scope: StepScope) -> Stack:
        method, arguments = self._method, (scope.ctx, self)
        is_async = self.claim.kind in method.definition.coroutine_steps
        call_async = partial(method.call_async, *arguments) if is_async else None
        call = partial(method.call, *arguments)
        return Stack(self._app.middleware, scope.ctx, method.job, call, call_async)

    def _yielded_checkpoints(self) -> YieldedCheckpoints:
        self._yielded = self._yielded or YieldedCheckpoints(self.commits().position)
        return self._yielded

    @property
    def _is_to_hand_back(self) -> bool:
        """A step that has read `resume_from` can go on from a checkpoint, on another worker."""
        return self.has_read_resume_from and self.host.is_stopping

    def _end(self, scope: StepScope, ending: Outcome | BaseException) -> None:
        if scope.transaction.is_in_forked_child:  # which must not go on as a second worker
            os._exit(exit_status(ending))
        self._leave(scope, has_failed=isinstance(ending, BaseException))
        if scope.stopped_by:
            ending = as_stopped(ending, scope.stopped_by)
        elif self._commits and self._commits.is_under_way and isinstance(ending, dict):
            ending = InvalidState(ENDED_DURING_CHECKPOINT)
        if isinstance(ending, BaseException):
            with _formatting:
                self.outcome, self.error = outcome_of(
                    ending, self._app, self._method, self._commits, self.to_report
                )
        else:
            self.outcome = with_effects(ending, scope)
            if self._commits and (receipt := self._commits.last_receipt):
                self.outcome["receipt"] = receipt
        self.seconds, self._commits = time.monotonic() - scope.began, None  # which breaks a cycle
        if self._notes or self._spans or self._listener:
            self._finish_reporting()

    def _leave(self, scope: StepScope, has_failed: bool) -> None:
        scope.leave_method()
        if not scope.stopped_by:
            self.scope = None  # which also breaks a cycle, so that its records are freed at once
        scope.transaction.close(has_failed or bool(scope.stopped_by))

    def _finish_reporting(self) -> None:
        if self._notes:
            self._notes.stop_sending()
            self.outcome["notes"] = self._notes.unsent()
        if spans := self._spans:
            self._spans = None
            error = None if self.error is None else self.to_report(self.error)
            spans.close(error, self.has_failed_for_good)
        if listener := self._listener:
            self._listener = None
            scope_of_caller.set(None)  # so that it can submit a job, even if the step has failed
            listener.ended(self)

    def _reason_for_no_children(self) -> str | None:
        claim = self.claim
        if claim.max_depth is not None and claim.depth >= claim.max_depth:
            return (
                f"This job has depth {claim.depth} and max_depth is {claim.max_depth}, so it may "
                f"not enqueue another. Check ctx.depth first, or raise max_depth."
            )
        return reason_to_give_up(claim.failures) if claim.kind == "finalize" else None


def needs_processes(name: str) -> str:
    return (
        f"{name} has a cpu_limit or a memory_limit, which a worker with --threads cannot enforce. "
        f"Give the job a queue that only workers with processes read."
    )
