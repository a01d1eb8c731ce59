"""One call of a job's method, from its claim to the outcome that is to be committed."""

import inspect
import logging
import os
import threading
import time
from contextlib import closing
from functools import partial
from typing import Any, cast

from pydantic import ValidationError

from apexq import App, Context, Fail, InvalidJob, InvalidState, Retry
from apexq.client.transaction import STEP_HAS_ENDED, Transaction
from apexq.integrations.tracing import Tracer, tracers
from apexq.jobs.context import reason_to_give_up
from apexq.jobs.definitions import Definition
from apexq.jobs.values import explain, require_size, result_json
from apexq.logs import EventLog
from apexq.store.jobs import job_error
from apexq.store.turns import Claim, Outcome, counts_as_text
from apexq_workers import results
from apexq_workers.checkpoints import Checkpoints, last_checkpoint
from apexq_workers.chunks import ChunkWriter
from apexq_workers.context import context_for
from apexq_workers.failures import ending_at_clean_exit, failure, storable
from apexq_workers.hosts import Host
from apexq_workers.lookout import lookout
from apexq_workers.middleware import Stack
from apexq_workers.notes import Notes
from apexq_workers.sealing.event_loop import resolve
from apexq_workers.sealing.seal import Seal
from apexq_workers.spans import Spans

log = EventLog("apexq.worker")
_making_parts = threading.RLock()  # any of a step's threads may be the first to need one


class Step:
    """Once it has been loaded and run, it has its `outcome` and perhaps the `error` it raised."""

    def __init__(self, app: App, host: Host, token: str, claim: Claim) -> None:
        self.name, self.claim = claim.name, claim
        self.outcome: Outcome = {"outcome": "unstarted"}
        self.error: BaseException | None = None
        self.seconds = 0.0
        self.timeout = 0  # in milliseconds, once it is loaded
        self._app, self._host, self._token = app, host, token
        self._writer: ChunkWriter | None = None
        self._checkpoints: Checkpoints | None = None
        self._notes: Notes | None = None
        self._seal: Seal | None = None  # only while it runs

    def load(self) -> bool:
        """False on a worker that is older or newer than the job's producer."""
        try:
            self._load()
        except Exception as error:  # a validator may raise anything
            self.outcome, self.error = {"outcome": "put_back", "error": failure(error)}, error
        return self.error is None

    def run(self) -> None:
        app = self._app
        transaction = Transaction(app.store, None, self._reason_for_no_children(), self.claim.seen)
        ctx = context_for(app, self.claim, transaction, self)
        seal = self._seal = Seal(app, self._host, self._token, ctx, transaction, self.timeout)
        if in_use := tracers():
            self._run_traced(seal, in_use)
        else:
            self._run(seal)
        # The ctx refers back to this step, so its records would wait for the garbage collector.
        self._seal = None
        self.seconds = time.monotonic() - seal.began
        if self._notes:
            lookout.discard(self._notes.send_if_due)
            self.outcome["notes"] = self._notes.unsent()

    def checkpoint(self, value: object) -> None:
        if not (seal := self._seal):
            raise InvalidState(STEP_HAS_ENDED)
        seal.raise_if_stopped()
        with _making_parts:
            self._checkpoints = self._checkpoints or Checkpoints(
                self._app, self._token, self.claim, self._definition, self._job
            )
        self._checkpoints.make(value, seal.ctx, seal.transaction, self._writer)

    def notes(self) -> Notes:
        if self._notes is None:
            with _making_parts:
                self._notes = self._notes or Notes(self._app.store, self._token, self.claim)
            if (seal := self._seal) and not seal.stopped_for:
                with seal.uninterrupted():
                    lookout.add(self._notes.send_if_due)
                if not seal.transaction.is_open:  # the step ended meanwhile
                    lookout.discard(self._notes.send_if_due)
        return self._notes

    def _load(self) -> None:
        registry, claim = self._app.registry, self.claim
        definition = registry.get(self.name) or registry.named(self.name)
        try:
            job: Any = definition.fields.load(claim.fields)
            self._scope = claim.records and definition.records.load(claim.records)
        except ValidationError as error:
            raise InvalidJob(f"This worker's {self.name} does not fit. {explain(error)}") from None
        self._definition: Definition = definition
        self.timeout = definition.start_timeout if claim.kind == "start" else definition.timeout
        self._job, self._method = job, getattr(job, "execute" if claim.chunk else claim.kind)
        if claim.kind == "start":
            resumed = last_checkpoint(claim)
            written = resumed["written"] if resumed else None
            self._writer = ChunkWriter(self._app.store, definition, self._token, claim, written)
        drops_changes = claim.kind in ("start", "chunk") and not definition.stateful
        self._as_loaded = drops_changes and definition.fields.fingerprint(job)

    def _run(self, seal: Seal) -> None:
        pid, work = os.getpid(), self._wrapped if self._app.middleware else self._call
        try:
            self.outcome = self._succeeded(seal, seal.run(partial(work, seal)))
        except BaseException as error:
            if os.getpid() == pid and self._host.is_told_to_exit():
                raise
            self.outcome = self._failed(error)
        if os.getpid() != pid:  # the job forked, and its child must not go on as the worker
            os._exit(_exit_status(self.error))

    def _run_traced(self, seal: Seal, in_use: list[Tracer]) -> None:
        with closing(Spans(in_use, self.claim, seal.ctx.headers)) as spans:
            self._run(seal)
            if self.error is not None:
                is_last_try = self.claim.retried >= self._definition.retries
                spans.note_error(self.error, is_last_try or self.outcome["final"])

    def _wrapped(self, seal: Seal) -> Outcome:
        is_async = inspect.iscoroutinefunction(getattr(self._job, "function", self._method))
        is_awaited = is_async and self.claim.kind != "start"
        call_async = partial(self._call_async, seal) if is_awaited else None
        call = partial(self._call, seal)
        return Stack(self._app.middleware, seal.ctx, self._job, call, call_async).run()

    def _call(self, seal: Seal) -> Outcome:
        if self.claim.kind == "start":
            return self._with_fields(seal, self._start(seal.ctx))
        value = None
        with ending_at_clean_exit:
            value = resolve(self._invoke(seal.ctx))
        return self._with_fields(seal, self._result(value))

    async def _call_async(self, seal: Seal) -> Outcome:
        value = None
        with ending_at_clean_exit:
            value = await self._invoke(seal.ctx)
        return self._with_fields(seal, self._result(value))

    def _invoke(self, ctx: Context) -> Any:
        if self.claim.chunk:
            return self._method(ctx, self._scope)
        if self.claim.kind == "finalize":
            return self._method(ctx, self.claim.cause and job_error(self.claim.cause))
        return self._method(ctx)

    def _start(self, ctx: Context) -> Outcome:
        concurrency = self.claim.concurrency or self._definition.concurrency
        self._definition.check_concurrency(concurrency)
        writer = cast(ChunkWriter, self._writer)
        records: object = ()
        with ending_at_clean_exit:
            records = resolve(self._invoke(ctx))
        writer.write_all(records)
        return {"chunks": writer.chunks, "concurrency": concurrency}

    def _result(self, value: object) -> Outcome:
        claim, definition = self.claim, self._definition
        is_read_later = definition.has_finish if claim.chunk else claim.stage
        if value is None or claim.kind == "finalize" or (claim.chunk and not is_read_later):
            return {}
        try:
            as_json = result_json(value)  # first and once, since it may use up an iterator
            require_size(as_json, "Its values", self._job_bytes)
        except Exception as error:  # the work is done, so only a step that reads it fails for this
            why = f"The result was not kept. {error}"
            outcome = Outcome() if claim.chunk else self._remark("step.result_dropped", why)
            if is_read_later:
                outcome["handed_on"] = results.pack_failure(self.name, str(error))
            return outcome
        outcome = Outcome() if claim.chunk else Outcome(result=as_json)
        if is_read_later:
            codec = definition.chunk_result if claim.chunk else definition.result
            outcome["handed_on"] = results.pack(self.name, codec, value, as_json)
        return outcome

    def _with_fields(self, seal: Seal, outcome: Outcome) -> Outcome:
        """Inside the middleware, so that a transaction of that rolls back with a refusal."""
        seal.raise_if_stopped()
        definition = self._definition
        if definition.stateful:
            outcome["fields"] = definition.fields_to_keep(self._job, self._job_bytes)
        elif self._as_loaded and self._as_loaded != definition.fields.fingerprint(self._job):
            outcome |= self._remark(
                "step.change_dropped",
                f"A change to the fields of {self.name} was dropped, since each step gets them as "
                f"they were submitted. Add up with ctx.count, or use @app.job(stateful=True).",
            )
        return outcome

    def _remark(self, event: str, text: str) -> Outcome:
        log(logging.WARNING, event, job_id=self.claim.job_id, why=text[:500])
        return {"remark": storable(text[:500])}

    def _succeeded(self, seal: Seal, outcome: Outcome) -> Outcome:
        outcome["outcome"] = "success"
        if calls := seal.transaction.calls:
            outcome["calls"] = calls
        if counted := seal.ctx.counted:
            outcome["counts"] = counts_as_text(counted)
        return outcome

    def _failed(self, error: BaseException) -> Outcome:
        error = _steering_in(error) or error
        if isinstance(error, Retry):
            if error.throttle is None:
                return {"outcome": "later", "delay": error.delay}
            if (name := error.throttle.name) in self._app.registry.throttles:
                return {"outcome": "later", "delay": error.delay, "close": name}
            error = InvalidJob(
                f"Retry has the throttle {name!r}, which no job uses. Pass the job's own."
            )
        if self._writer and self._writer.room_needed:
            return {
                "outcome": "no_room",
                "room": self._writer.room_needed,
                "size": self._writer.size,
            }
        if self._checkpoints and self._checkpoints.lacks_room:
            return {"outcome": "no_room"}
        self.error = error
        final = isinstance(error, Fail) or not self._definition.is_worth_retrying(error)
        final = final or bool(self._writer and self._writer.is_over_limit)
        return {"outcome": "error", "error": failure(error), "final": final}

    @property
    def _job_bytes(self) -> float:
        return self._app.store.overview.limits().job_bytes

    def _reason_for_no_children(self) -> str | None:
        claim = self.claim
        if claim.max_depth is not None and claim.depth >= claim.max_depth:
            return (
                f"This job has depth {claim.depth} and max_depth is {claim.max_depth}, so it may "
                f"not enqueue another. Check ctx.depth first, or raise max_depth."
            )
        return reason_to_give_up(claim.failures) if claim.kind == "finalize" else None


def _steering_in(error: BaseException) -> BaseException | None:
    """A Fail that a TaskGroup has wrapped; or a Retry, if nothing else went wrong."""
    if not isinstance(error, BaseExceptionGroup):
        return error if isinstance(error, Fail | Retry) else None
    found = [_steering_in(each) for each in error.exceptions]
    return next(
        (each for each in found if isinstance(each, Fail)), found[0] if all(found) else None
    )


def _exit_status(error: BaseException | None) -> int:
    if isinstance(error, SystemExit) and isinstance(error.code, int):
        return error.code
    return int(error is not None)
