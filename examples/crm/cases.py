"""A schedule launches a batch, and the batch's finish enqueues a report."""

from collections.abc import Iterator
from datetime import timedelta

from apexq import Batchable, Context, Schedulable
from crm import db
from crm.app import app
from crm.reports import SaveReport


@app.job
class NightlyCleanup(Schedulable):
    def execute(self, ctx: Context) -> None:
        app.execute_batch(CloseStaleCases(days=90), scope=200)


@app.job(retries=2)
class CloseStaleCases(Batchable[int]):
    days: int = 90

    def start(self, ctx: Context) -> Iterator[int]:
        cutoff = (app.now() - timedelta(days=self.days)).date().isoformat()
        return db.column("SELECT id FROM cases WHERE status = 'Open' AND last_activity < ?", cutoff)

    def execute(self, ctx: Context, scope: list[int]) -> None:
        close = "UPDATE cases SET status = 'Closed' WHERE id = ?"
        ctx.count("closed", db.change(close, [(case_id,) for case_id in scope]))

    def finish(self, ctx: Context) -> None:
        app.enqueue(SaveReport(title="Stale cases closed", total=ctx.counts["closed"]))
