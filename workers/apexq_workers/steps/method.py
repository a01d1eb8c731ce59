"""Loads a claimed job, calls its method, and puts what that returns into an outcome."""

import logging
from collections.abc import Callable
from typing import Any

from pydantic import ValidationError

from apexq import App, Context, Fail, InvalidJob
from apexq.jobs.definitions import Definition
from apexq.jobs.values import explain, require_size, result_json
from apexq.logs import EventLog
from apexq.store.jobs import job_error
from apexq.store.turns import Claim, Outcome
from apexq_workers.steps import results
from apexq_workers.steps.checkpoints import last_checkpoint
from apexq_workers.steps.chunks import ChunkWriter
from apexq_workers.steps.event_loop import resolve
from apexq_workers.steps.failures import ending_at_clean_exit, storable

log = EventLog("apexq.worker")


class Method:
    """Making one raises on a worker that is older or newer than the job's producer."""

    def __init__(self, app: App, token: str, claim: Claim) -> None:
        self._app, self._claim, name = app, claim, claim.name
        self.definition: Definition = app.registry.get(name) or app.registry.named(name)
        definition = self.definition
        try:
            self.job: Any = definition.fields.load(claim.fields)
            self._records = claim.records and definition.records.load(claim.records)
        except ValidationError as error:
            raise InvalidJob(f"This worker's {name} does not fit. {explain(error)}") from None
        self.writer: ChunkWriter | None = None
        if claim.kind == "start":
            resumed = last_checkpoint(claim)
            written = resumed["written"] if resumed else None
            self.writer = ChunkWriter(app.store, definition, token, claim, written)
        drops_changes = claim.kind in ("start", "chunk") and not definition.stateful
        self._as_loaded = drops_changes and definition.fields.fingerprint(self.job)

    # These two run inside the middleware, so that its transaction rolls back with any refusal.
    # `require_not_stopped` raises if the step may no longer succeed.

    def call(self, ctx: Context, require_not_stopped: Callable[[], None]) -> Outcome:
        if self.writer:
            outcome = self._start(ctx, self.writer)
        else:
            value = None
            with ending_at_clean_exit:
                value = resolve(self._invoke(ctx))
            outcome = self._result(value)
        require_not_stopped()
        return self._with_fields(outcome)

    async def call_async(self, ctx: Context, require_not_stopped: Callable[[], None]) -> Outcome:
        value = None
        with ending_at_clean_exit:
            value = await self._invoke(ctx)
        outcome = self._result(value)
        require_not_stopped()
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

    def _start(self, ctx: Context, writer: ChunkWriter) -> Outcome:
        concurrency = self._claim.concurrency or self.definition.concurrency
        self.definition.check_concurrency(concurrency)
        records: object = ()
        with ending_at_clean_exit:
            records = resolve(self._invoke(ctx))
        writer.write_all(records)
        return {"chunks": writer.chunks, "concurrency": concurrency}

    def _result(self, value: object) -> Outcome:
        claim, definition = self._claim, self.definition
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
                outcome["handed_on"] = results.pack_failure(self.definition.name, str(error))
            return outcome
        outcome = Outcome() if claim.chunk else Outcome(result=as_json)
        if is_read_later:
            codec = definition.chunk_result if claim.chunk else definition.result
            outcome["handed_on"] = results.pack(self.definition.name, codec, value, as_json)
        return outcome

    def _with_fields(self, outcome: Outcome) -> Outcome:
        definition = self.definition
        if definition.stateful:
            outcome["fields"] = definition.fields_to_keep(self.job, self._job_bytes)
        elif self._as_loaded and self._as_loaded != definition.fields.fingerprint(self.job):
            outcome |= self._remark(
                "step.change_dropped",
                f"A change to the fields of {definition.name} was dropped, since each step gets "
                f"them as they were submitted. Add up with ctx.count, or use "
                f"@app.job(stateful=True).",
            )
        return outcome

    def _remark(self, event: str, text: str) -> Outcome:
        log(logging.WARNING, event, job_id=self._claim.job_id, why=text[:500])
        return {"remark": storable(text[:500])}

    @property
    def _job_bytes(self) -> float:
        return self._app.store.overview.limits().job_bytes
