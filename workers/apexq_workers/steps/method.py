"""Loads a claimed job, calls its method, and puts what that returns into an outcome."""

import logging
from typing import Any, Protocol

from pydantic import ValidationError

from apexq import App, Context, Fail, InvalidJob
from apexq.jobs.checkpoints import describe_position
from apexq.jobs.definitions import Definition
from apexq.jobs.hidden import Hidden
from apexq.jobs.values import explain, require_size, result_json
from apexq.logs import EventLog
from apexq.store.jobs import job_error
from apexq.store.turns import Claim, Outcome
from apexq_workers.steps import results
from apexq_workers.steps.chunks import ChunkWriter, Resumable
from apexq_workers.steps.event_loop import resolve
from apexq_workers.steps.failures import ending_at_clean_exit, storable
from apexq_workers.steps.fields import Fields
from apexq_workers.steps.resuming import last_saved

log = EventLog("apexq.worker")


class CallingStep(Resumable, Protocol):
    def require_not_stopped(self) -> None:
        """Raises if the step may no longer succeed."""

    def describe_position(self) -> object: ...


class Method:
    """Making one raises on a worker that is older or newer than the job's producer."""

    def __init__(self, app: App, definition: Definition, token: str, claim: Claim) -> None:
        self._claim, self.definition, name = claim, definition, claim.name
        saved = last_saved(claim) if claim.checkpoint else None
        try:
            self.fields = Fields(app, definition, claim, saved)
            self._records = claim.records and definition.records.load(claim.records)
        except ValidationError as error:
            why = explain(error, Hidden(definition.hidden_names))
            raise InvalidJob(f"This worker's {name} does not fit. {why}") from None
        self.job: Any = self.fields.job
        self.returned: Outcome | None = None
        self.writer: ChunkWriter | None = None
        if claim.kind == "start":
            written = saved["written"] if saved else None
            self.writer = ChunkWriter(app.store, definition, token, claim, written)

    # These two run inside the middleware, so that its transaction rolls back with any refusal.

    def call(self, ctx: Context, step: CallingStep) -> Outcome:
        if self.writer:
            outcome = self._start(ctx, self.writer, step)
        else:
            value = None
            with ending_at_clean_exit:
                value = resolve(self._invoke(ctx))
            outcome = self._result(value)
        step.require_not_stopped()
        return self._with_fields(outcome)

    async def call_async(self, ctx: Context, step: CallingStep) -> Outcome:
        value = None
        with ending_at_clean_exit:
            value = await self._invoke(ctx)
        outcome = self._result(value)
        step.require_not_stopped()
        return self._with_fields(outcome)

    def _invoke(self, ctx: Context) -> Any:
        claim = self._claim
        if claim.chunk:
            if claim.concurrency and self.definition.stateful:
                raise Fail(
                    f"{claim.name} is stateful now, but this batch began before that, and runs "
                    f"{claim.concurrency} chunks at once. Its fields would lose changes. Submit "
                    f"the batch again."
                )
            return self.job.execute(ctx, self._records)
        if claim.kind == "finalize":
            return self.job.finalize(ctx, claim.cause and job_error(claim.cause))
        return getattr(self.job, claim.kind)(ctx)

    def _start(self, ctx: Context, writer: ChunkWriter, step: CallingStep) -> Outcome:
        concurrency = self._claim.concurrency or self.definition.concurrency
        self.definition.check_concurrency(concurrency)
        records: object = ()
        describe_position.set(step.describe_position)
        with ending_at_clean_exit:
            records = resolve(self._invoke(ctx))
        writer.write_all(records, step)
        return {"chunks": writer.chunks, "concurrency": concurrency}

    def _result(self, value: object) -> Outcome:
        claim, definition = self._claim, self.definition
        is_read_later = definition.has_finish if claim.chunk else claim.stage
        if value is None or claim.kind == "finalize" or (claim.chunk and not is_read_later):
            return {}
        try:
            as_json = result_json(value)  # first and once, since it may use up an iterator
            require_size(as_json, "Its values", self.fields.job_bytes)
            outcome = Outcome() if claim.chunk else Outcome(result=as_json)
            if is_read_later:
                codec = definition.chunk_result if claim.chunk else definition.result
                outcome["handed_on"] = results.pack(definition.name, codec, value, as_json)
        except Exception as error:  # the work is done, so only a step that reads it fails for this
            why = f"The result was not kept. {error}"
            outcome = Outcome() if claim.chunk else self._remark("step.result_dropped", why)
            if is_read_later:
                outcome["handed_on"] = results.pack_failure(definition.name, str(error))
        return outcome

    def _with_fields(self, outcome: Outcome) -> Outcome:
        if self.definition.stateful:
            outcome["fields"] = self.fields.to_keep()
        if why := self.fields.dropped_change():
            outcome |= self._remark("step.change_dropped", why)
        self.returned = outcome
        return outcome

    def _remark(self, event: str, text: str) -> Outcome:
        log(logging.WARNING, event, job_id=self._claim.job_id, why=text[:500])
        return {"remark": storable(text[:500])}
