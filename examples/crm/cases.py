"""A schedule launches a batch, and the batch's finish enqueues a report."""

from collections.abc import Iterator
from datetime import timedelta

from apexq import Batchable, Context, Queueable, Schedulable
from crm import db
from crm.app import app


@app.job
class NightlyCleanup(Schedulable):
    def execute(self, ctx: Context) -> None:
        app.execute_batch(CloseStaleCases(days=90), scope=200)


@app.job(retries=2)
class CloseStaleCases(Batchable[int]):
    days: int = 90

    def start(self, ctx: Context) -> Iterator[int]:
        cutoff = (app.now() - timedelta(days=self.days)).date().isoformat()
        stale = "SELECT id FROM cases WHERE status = 'Open' AND last_activity < ?"
        with db.connect() as connection:
            for (case_id,) in connection.execute(stale, [cutoff]):
                yield case_id

    def execute(self, ctx: Context, scope: list[int]) -> None:
        close = "UPDATE cases SET status = 'Closed' WHERE id = ?"
        with db.connect() as connection:
            closed = connection.executemany(close, [(case_id,) for case_id in scope]).rowcount
        ctx.count("closed", closed)

    def finish(self, ctx: Context) -> None:
        app.enqueue(SaveReport(title="Stale cases closed", total=ctx.counts["closed"]))


@app.job(retries=3)
class SaveReport(Queueable):
    title: str
    total: int

    def execute(self, ctx: Context) -> None:
        # If the worker dies after this commit, the step runs again, with the same key.
        with db.connect() as connection:
            row = (ctx.idempotency_key, self.title, self.total)
            connection.execute("INSERT OR IGNORE INTO reports VALUES (?, ?, ?)", row)
