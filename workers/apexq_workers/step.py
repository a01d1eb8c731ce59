"""One call of a job's method, from its claim to the outcome that is to be committed."""

import asyncio
import logging
import os
import sys
import time
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from apexq import App, Context, Fail, InvalidJob, JobStatus, Middleware, Retry, StepTimeout
from apexq.client.calls import require_size
from apexq.client.transaction import Transaction
from apexq.jobs.context import reason_to_give_up, running
from apexq.jobs.registry import Definition
from apexq.jobs.values import explain, plain_json
from apexq.logs import EventLog
from apexq.records import Counts
from apexq.store.jobs import job_error
from apexq.store.turns import Claim, Failure, Outcome
from apexq.times import optional_datetime
from apexq_workers.chunks import ChunkWriter
from apexq_workers.counts import counts_for
from apexq_workers.event_loop import resolve
from apexq_workers.time_limit import TimeLimit

log = EventLog("apexq.worker")

_OWN_CODE = str(Path(__file__).parent)
_RESULT = plain_json("The result")


class Step:
    """Once it has been loaded and run, it has its `outcome` and perhaps the `error` it raised."""

    def __init__(self, app: App, token: str, claim: Claim) -> None:
        self.name, self.claim = claim.name, claim
        self.outcome: Outcome = {"outcome": "unstarted"}
        self.error: BaseException | None = None
        self.seconds = 0.0
        self._app, self._token = app, token
        self._writer: ChunkWriter | None = None

    def load(self) -> bool:
        """False on a worker that is older or newer than the job's producer."""
        try:
            self._load()
        except Exception as error:  # a validator may raise anything
            self.outcome, self.error = {"outcome": "put_back", "error": _failure(error)}, error
        return self.error is None

    def run(self) -> None:
        started, pid = time.monotonic(), os.getpid()
        try:
            self.outcome = self._run()
        finally:
            if os.getpid() != pid:  # the job forked, and its child must not go on as the worker
                os._exit(_exit_status(sys.exception() or self.error))
        self.seconds = time.monotonic() - started

    @property
    def timeout(self) -> int:
        """In milliseconds. It is known once the step is loaded."""
        is_start = self.claim.kind == "start"
        return self._definition.start_timeout if is_start else self._definition.timeout

    def _load(self) -> None:
        registry = self._app.registry
        self._definition: Definition = registry.get(self.name) or registry.named(self.name)
        try:
            self._job: Any = self._definition.fields.load(self.claim.fields)
            self._scope = self.claim.records and self._definition.records.load(self.claim.records)
        except ValidationError as error:
            raise InvalidJob(f"This worker's {self.name} does not fit. {explain(error)}") from None

    def _run(self) -> Outcome:
        ctx = self._ctx = self._context()
        transaction = Transaction(self._app.store, no_children=self._reason_for_no_children())
        time_limit = TimeLimit(self.timeout)
        running.append(ctx)
        try:
            with self._app.collecting(transaction, is_step=True), time_limit:
                outcome = self._through(self._app.middleware)
        except Retry as retry:
            return self._postponed(retry)
        except (Exception, StepTimeout, BaseExceptionGroup, asyncio.CancelledError) as error:
            return self._failed(error)
        finally:
            time_limit.disarm()  # in case the timeout struck just as the block was left
            running.pop()
        outcome["outcome"] = "success"
        if transaction.calls:
            outcome["calls"] = transaction.calls
        if ctx.counted:
            outcome["counts"] = {name: str(int(amount)) for name, amount in ctx.counted.items()}
        return outcome

    def _postponed(self, retry: Retry) -> Outcome:
        if retry.throttle is None:
            return {"outcome": "later", "delay": retry.delay}
        if (name := retry.throttle.name) not in self._app.registry.throttles:
            return self._failed(
                InvalidJob(
                    f"Retry has the throttle {name!r}, which no job uses. Pass the job's own."
                )
            )
        return {"outcome": "later", "delay": retry.delay, "close": name}

    def _failed(self, error: BaseException) -> Outcome:
        if self._writer and self._writer.room_needed:
            return {"outcome": "no_room", "room": self._writer.room_needed}
        self.error = error
        final = isinstance(error, Fail) or bool(self._writer and self._writer.is_over_limit)
        return {"outcome": "error", "error": _failure(error), "final": final}

    def _through(self, middleware: Sequence[Middleware]) -> Outcome:
        if not middleware:
            return self._call()
        with middleware[0](self._ctx, self._job):
            try:
                return self._through(middleware[1:])
            except BaseException as error:
                swallowed = error
                raise
        raise swallowed  # a middleware cannot turn a failure into a success

    def _call(self) -> Outcome:
        """All that can refuse is in here, so that a middleware's transaction rolls back with it."""
        job, ctx, claim = self._job, self._ctx, self.claim
        outcome: Outcome = {}
        if claim.kind == "start":
            outcome = self._start()
        elif ctx.chunk:
            resolve(job.execute(ctx, self._scope))
        elif claim.kind == "finalize":
            resolve(job.finalize(ctx, claim.cause and job_error(claim.cause)))
        else:
            outcome = self._result(resolve(getattr(job, claim.kind)(ctx)))
        if self._definition.stateful:
            outcome["fields"] = self._definition.fields.dump(job)
            require_size(outcome["fields"], f"The fields of {self.name}", self._job_bytes)
        return outcome

    def _start(self) -> Outcome:
        concurrency = self.claim.concurrency or self._definition.concurrency
        self._definition.check_concurrency(concurrency)
        writer = ChunkWriter(self._app.store, self._definition, self._token, self.claim)
        self._writer = writer
        writer.write_all(resolve(self._job.start(self._ctx)))
        return {"chunks": writer.chunks, "concurrency": concurrency}

    def _result(self, value: object) -> Outcome:
        if value is None:
            return {}
        try:
            stored = _RESULT.dump(value)
            require_size(stored, "The result's values", self._job_bytes)
        except Exception as error:  # the work is done: nothing about its result may fail it
            log(logging.WARNING, "step.result_dropped", job_id=self.claim.job_id, why=str(error))
            return {}
        return {"result": stored}

    @property
    def _job_bytes(self) -> float:
        return self._app.store.overview.limits().job_bytes

    def _context(self) -> Context:
        claim, jobs = self.claim, self._app.store.jobs  # not self: a cycle would keep chunks alive
        counted = Counts()
        return Context(
            job_id=claim.subject_id or claim.job_id,
            idempotency_key=f"{claim.job_id}:{claim.label}:{claim.generation}",
            trigger_id=claim.trigger_id,
            scheduled_for=optional_datetime(claim.scheduled_for, claim.zone),
            tenant=claim.tenant,
            attempt=claim.attempt,
            depth=claim.depth,
            chunk=claim.chunk,
            number_of_errors=claim.number_of_errors,
            counts=counts_for(jobs, claim, counted),
            counted=counted,
            is_aborted=lambda: jobs.status(claim.job_id) is JobStatus.ABORTED,
            failures_in_a_row=claim.failures,
        )

    def _reason_for_no_children(self) -> str | None:
        claim = self.claim
        if claim.max_depth is not None and claim.depth >= claim.max_depth:
            return (
                f"This job has depth {claim.depth} and max_depth is {claim.max_depth}, so it may "
                f"not enqueue another. Check ctx.depth first, or raise max_depth."
            )
        return reason_to_give_up(claim.failures) if claim.kind == "finalize" else None


def _exit_status(error: BaseException | None) -> int:
    if isinstance(error, SystemExit) and isinstance(error.code, int | None):
        return error.code or 0
    return int(error is not None)


def _failure(error: BaseException) -> Failure:
    def storable(text: str) -> str:
        return text.encode(errors="backslashreplace").decode()

    summary = traceback.TracebackException.from_exception(error)  # survives a broken __str__
    while len(summary.stack) > 1 and summary.stack[0].filename.startswith(_OWN_CODE):
        del summary.stack[0]
    return {
        "type": storable(type(error).__name__),
        "message": storable(str(summary)[:2000]),
        "traceback": storable("".join(summary.format())[-16_000:]),
    }
