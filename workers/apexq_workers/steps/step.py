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

from apexq import App, Fail, InvalidJob, InvalidState, Retry
from apexq.client.scope import scope_of_caller
from apexq.client.transaction import STEP_HAS_ENDED, Transaction
from apexq.integrations import django
from apexq.integrations.tracing import tracers
from apexq.jobs.context import Interruption, reason_to_give_up
from apexq.jobs.definitions import Definition
from apexq.store.connection import patient_context
from apexq.store.turns import Claim, Outcome, counts_as_text
from apexq_workers.steps.checkpoints import Checkpoints
from apexq_workers.steps.context import context_for
from apexq_workers.steps.event_loop import cancel_tasks
from apexq_workers.steps.failures import failure
from apexq_workers.steps.host import Host
from apexq_workers.steps.method import Method
from apexq_workers.steps.middleware import Stack
from apexq_workers.steps.notes import Notes
from apexq_workers.steps.scope import StepScope
from apexq_workers.steps.spans import Spans

# Each step runs in a copy of this. An outage must not fail a healthy step, so it waits for Redis.
clean_context: contextvars.Context = patient_context(math.inf)
# If a thousand threads formatted their tracebacks at once, the heartbeat would not get the GIL.
_formatting = threading.Semaphore(4)
_making_parts = threading.RLock()  # any of a step's threads may be the first to need one


class Step:
    """Once it has run, it has its `outcome`, and perhaps the `error` that it raised."""

    def __init__(self, app: App, host: Host[StepScope], token: str, claim: Claim) -> None:
        self.claim, self.host, self.token = claim, host, token
        self.outcome: Outcome = {"outcome": "unstarted"}
        self.error: BaseException | None = None
        self.seconds = 0.0
        self.scope: StepScope | None = None  # while it runs, and afterwards if it was stopped
        self.may_hand_back = False  # it has read `resume_from`, so it can go on from a checkpoint
        self._app = app
        self._checkpoints: Checkpoints | None = None
        self._notes: Notes | None = None
        self._spans: Spans | None = None
        self._stopped_early: Interruption | None = None

    @property
    def definition(self) -> Definition:
        """Only for a step that has begun."""
        return self._method.definition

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
            finally:
                del scope.tasks[task]
        except BaseException as error:
            ending = error
            with suppress(asyncio.CancelledError):  # that of a timeout may arrive only now
                await cancel_tasks(scope)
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
        self.error, self.outcome = error, {"outcome": "error", "error": failure(error)}
        self._finish_reporting()

    def checkpoint(self, value: object) -> None:
        if not (scope := self.scope) or not scope.transaction.is_open:
            raise InvalidState(STEP_HAS_ENDED)
        self._require_not_stopped()
        with _making_parts:
            self._checkpoints = self._checkpoints or Checkpoints(
                self._app, self.token, self.claim, self.definition, self._method.job
            )
        is_last = self.may_hand_back and self.host.is_stopping
        self._checkpoints.make(value, scope.ctx, scope.transaction, self._method.writer, is_last)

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
        method = self._method
        if self._app.middleware:
            work = self._stack(scope).run
        else:
            work = partial(method.call, scope.ctx, self._require_not_stopped)
        try:
            ending: Outcome | BaseException = self.host.run(scope, method.definition, work)
        except BaseException as error:
            if not scope.transaction.is_in_forked_child and self.host.is_told_to_exit():
                raise
            ending = error
        self._end(scope, ending)
        django.close_connections(only_broken=not self.host.is_wide)

    def _begin(self) -> StepScope | None:
        """None if this worker cannot run the job, though another may."""
        app, claim = self._app, self.claim
        try:
            self._method = Method(app, self.token, claim)
            definition = self.definition
            if definition.has_limits and self.host.is_wide:
                raise InvalidJob(needs_processes(claim.name))
        except Exception as error:  # a validator may raise anything
            self.outcome, self.error = {"outcome": "put_back", "error": failure(error)}, error
            return None
        transaction = Transaction(app.store, None, self._reason_for_no_children(), claim.seen)
        ctx = context_for(app, claim, transaction, self)
        if in_use := tracers():
            self._spans = Spans(in_use, claim, ctx.headers)
        timeout = definition.start_timeout if claim.kind == "start" else definition.timeout
        self.scope = StepScope(app, self.host, ctx, transaction, timeout)
        if self._stopped_early:
            self.scope.stop(self._stopped_early)
        scope_of_caller.set(self.scope)
        return self.scope

    def _stack(self, scope: StepScope) -> Stack:
        method, arguments = self._method, (scope.ctx, self._require_not_stopped)
        is_async = self.claim.kind in method.definition.coroutine_steps
        call_async = partial(method.call_async, *arguments) if is_async else None
        call = partial(method.call, *arguments)
        return Stack(self._app.middleware, scope.ctx, method.job, call, call_async)

    def _require_not_stopped(self) -> None:
        if self.definition.has_limits:
            self.host.check_limits()
        if self.scope:
            self.scope.raise_if_stopped()
        if self._checkpoints:
            self._checkpoints.raise_if_handed_back()

    def _end(self, scope: StepScope, ending: Outcome | BaseException) -> None:
        if scope.transaction.is_in_forked_child:  # which must not go on as a second worker
            os._exit(_exit_status(ending))
        self._leave(scope, has_failed=isinstance(ending, BaseException))
        if scope.stopped_by:
            ending = _as_stopped(ending, scope.stopped_by)
        if isinstance(ending, BaseException):
            with _formatting:
                self.outcome = self._failed(ending)
        else:
            self.outcome = _succeeded(scope, ending)
        self.seconds = time.monotonic() - scope.began
        if self._notes or self._spans:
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
            self._spans, is_last_try = None, self.claim.retried >= self.definition.retries
            spans.close(self.error, is_last_try or self.outcome.get("final", False))

    def _failed(self, error: BaseException) -> Outcome:
        checkpoints, writer = self._checkpoints, self._method.writer
        if checkpoints and checkpoints.is_handed_back:
            return {"outcome": "handed_back"}
        error = _steering_in(error) or error
        if isinstance(error, Retry):
            if error.throttle is None:
                return {"outcome": "later", "delay": error.delay}
            if (name := error.throttle.name) in self._app.registry.throttles:
                return {"outcome": "later", "delay": error.delay, "close": name}
            error = InvalidJob(
                f"Retry has the throttle {name!r}, which no job uses. Pass the job's own."
            )
        if writer and writer.room_needed:
            return {"outcome": "no_room", "room": writer.room_needed, "size": writer.size}
        if checkpoints and checkpoints.lacks_room:
            return {"outcome": "no_room"}
        self.error = error
        final = isinstance(error, Fail) or not self.definition.is_worth_retrying(error)
        final = final or bool(writer and writer.is_over_limit)
        return {"outcome": "error", "error": failure(error), "final": final}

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


def _succeeded(scope: StepScope, outcome: Outcome) -> Outcome:
    outcome["outcome"] = "success"
    if calls := scope.transaction.calls:
        outcome["calls"] = calls
    if counted := scope.ctx.counted:
        outcome["counts"] = counts_as_text(counted)
    return outcome


def _as_stopped(ending: Outcome | BaseException, cause: BaseException) -> BaseException:
    """Whatever a stopped step does, it fails with the cause. The traceback shows where it was."""
    if isinstance(ending, BaseException) and type(ending) is type(cause):
        ending.args = cause.args  # one that is raised from another thread comes without them
        return ending
    cause.__cause__ = ending if isinstance(ending, BaseException) else None
    return cause


def _steering_in(error: BaseException) -> BaseException | None:
    """A Fail that a TaskGroup has wrapped; or a Retry, if nothing else went wrong."""
    if not isinstance(error, BaseExceptionGroup):
        return error if isinstance(error, Fail | Retry) else None
    found = [_steering_in(each) for each in error.exceptions]
    return next(
        (each for each in found if isinstance(each, Fail)), found[0] if all(found) else None
    )


def _exit_status(ending: Outcome | BaseException) -> int:
    if isinstance(ending, SystemExit) and isinstance(ending.code, int):
        return ending.code
    return int(isinstance(ending, BaseException))
