"""`ctx.checkpoint`: commits what a step has done so far, with the place from which to go on."""

import math
from contextlib import nullcontext
from typing import Any, NotRequired, TypedDict

from pydantic_core import from_json, to_json

from apexq import App, Context, InvalidState, Job, LimitExceeded, WorkerStopping
from apexq.client.transaction import Transaction
from apexq.jobs.context import counting
from apexq.jobs.definitions import Definition
from apexq.jobs.values import CHECKPOINTS, require_size
from apexq.store.connection import patience
from apexq.store.turns import Claim
from apexq_workers.steps.chunks import ChunkWriter, Written


class Checkpoint(TypedDict):
    value: str
    written: NotRequired[Written]


def last_checkpoint(claim: Claim) -> Checkpoint | None:
    return from_json(claim.checkpoint) if claim.checkpoint else None


def value_of(checkpoint: Checkpoint) -> Any:
    return CHECKPOINTS.load(checkpoint["value"])


class Checkpoints:
    """It keeps the claim as the store would give it to the step's next attempt."""

    def __init__(
        self, app: App, token: str, claim: Claim, definition: Definition, job: Job
    ) -> None:
        self._app, self._token, self._claim = app, token, claim
        self._definition, self._job = definition, job
        self._serial = 0
        self.lacks_room = self.is_handed_back = False

    def make(
        self,
        value: object,
        ctx: Context,
        transaction: Transaction,
        writer: ChunkWriter | None,
        is_last: bool,
    ) -> None:
        """After the last checkpoint, the step is handed back to its queue."""
        if self._app.open_transaction() not in (transaction, None):
            raise InvalidState(
                "ctx.checkpoint was called inside app.transaction(), whose calls take effect only "
                "at its end. Call it after that block."
            )
        job_bytes = self._app.store.overview.limits().job_bytes
        checkpoint = Checkpoint(value=CHECKPOINTS.dump(value))
        require_size(checkpoint["value"], "The checkpoint's values", job_bytes)
        definition = self._definition
        fields = definition.fields_to_keep(self._job, job_bytes) if definition.stateful else None
        with writer.held_still() if writer else nullcontext():
            for commit in ctx.before_checkpoint:
                commit()
            if writer:
                checkpoint["written"] = writer.flush_for_checkpoint()
            with patience(math.inf):  # on any thread, since it must know whether this took effect
                self._commit(checkpoint, ctx, transaction, fields, is_last)
        self.raise_if_handed_back()

    def raise_if_handed_back(self) -> None:
        """The step may have caught this, or met it on a thread. It must commit nothing more."""
        if self.is_handed_back:
            raise WorkerStopping("The worker is stopping, so another will resume this step.")

    def _commit(
        self,
        checkpoint: Checkpoint,
        ctx: Context,
        transaction: Transaction,
        fields: str | None,
        is_last: bool,
    ) -> None:
        claim, text = self._claim, to_json(checkpoint).decode()
        chunks = checkpoint["written"]["chunks"] if "written" in checkpoint else None
        with transaction.handing_over() as calls:
            self.raise_if_handed_back()
            self._serial += 1
            with counting:
                counts = dict(ctx.counted)
            try:
                self._app.store.turns.checkpoint(
                    self._token, claim, self._serial, text, calls, counts, fields, chunks
                )
            except LimitExceeded:
                self.lacks_room = True
                raise
            claim.checkpoint, claim.fields = text, fields or claim.fields
            claim.has_counts, self.lacks_room = claim.has_counts or bool(counts), False
            ctx.note_committed(counts)
            self.is_handed_back = is_last
