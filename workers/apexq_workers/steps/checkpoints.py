"""A checkpoint commits what a step has done so far, with the place from which to go on."""

import math

from pydantic_core import to_json

from apexq import App, Context
from apexq.client.transaction import Transaction
from apexq.jobs.context import counting
from apexq.jobs.values import CHECKPOINTS, require_size
from apexq.store.connection import patience, present
from apexq.store.turns import Claim, Effects, counts_as_text
from apexq_workers.steps.method import Method
from apexq_workers.steps.resuming import Saved


class PendingCheckpoint:
    """Its three methods are called in order. The step's transactions commit before the last."""

    def __init__(self, value: object, serial: int, method: Method, claim: Claim) -> None:
        self._saved = Saved(value=CHECKPOINTS.dump(value))
        self._serial, self._method, self._claim = serial, method, claim
        self._fields: str | None = None
        self._counts: dict[str, int] = {}

    def save_job(self) -> None:
        """This may refuse the checkpoint, so it comes before anything is committed."""
        method = self._method
        require_size(self._saved["value"], "The checkpoint's values", method.fields.job_bytes)
        self._fields = method.fields.save_into(self._saved)
        if method.writer:
            self._saved["written"] = method.writer.flush_for_checkpoint()

    def effects(self, ctx: Context, transaction: Transaction) -> Effects:
        """Those so far. A callback of the database's commit may add more before `commit`."""
        calls, written = transaction.calls_so_far(), self._saved.get("written")
        with counting:
            self._counts = dict(ctx.counted)
        effects: Effects = present(
            attempt=self._claim.attempt,
            serial=self._serial,
            checkpoint=to_json(self._saved).decode(),
            calls=calls or None,
            counts=counts_as_text(self._counts) or None,
            fields=self._fields,
            chunks=written and written["chunks"],
        )
        return effects

    def commit(
        self, app: App, token: str, ctx: Context, transaction: Transaction, receipt: str | None
    ) -> None:
        """It also keeps the claim as the store would give it to the step's next attempt."""
        claim, effects = self._claim, self.effects(ctx, transaction)
        with patience(math.inf):  # on any thread, since it must know whether this took effect
            app.store.turns.checkpoint(token, claim, effects, receipt)
        claim.checkpoint, claim.fields = effects["checkpoint"], self._fields or claim.fields
        claim.has_counts = claim.has_counts or bool(self._counts)
        transaction.note_committed(len(effects.get("calls", ())))
        ctx.note_committed(self._counts)
