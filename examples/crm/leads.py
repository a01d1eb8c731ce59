"""A batch scheduled directly, a pipeline of three, and a job that reschedules itself."""

from collections.abc import Iterator
from datetime import timedelta

from apexq import Batchable, Context, Schedulable
from crm import db
from crm.app import app


class LeadBatch(Batchable[int]):
    """What the batches below share. Only they are registered."""

    def change(self, ctx: Context, statement: str, scope: list[int]) -> None:
        ctx.count("leads", db.change(statement, [(lead_id,) for lead_id in scope]))


@app.job
class DeleteOldLeads(LeadBatch):
    days: int

    def start(self, ctx: Context) -> Iterator[int]:
        cutoff = (app.now() - timedelta(days=self.days)).date().isoformat()
        return db.column("SELECT id FROM leads WHERE status = 'Lost' AND created < ?", cutoff)

    def execute(self, ctx: Context, scope: list[int]) -> None:
        self.change(ctx, "DELETE FROM leads WHERE id = ?", scope)


@app.job
class TidyEmails(LeadBatch):
    def start(self, ctx: Context) -> Iterator[int]:
        return db.column("SELECT id FROM leads WHERE email != lower(trim(email))")

    def execute(self, ctx: Context, scope: list[int]) -> None:
        self.change(ctx, "UPDATE leads SET email = lower(trim(email)) WHERE id = ?", scope)


@app.job
class DeleteDuplicates(LeadBatch):
    def start(self, ctx: Context) -> Iterator[int]:
        return db.column("SELECT id FROM leads EXCEPT SELECT min(id) FROM leads GROUP BY email")

    def execute(self, ctx: Context, scope: list[int]) -> None:
        self.change(ctx, "DELETE FROM leads WHERE id = ?", scope)


@app.job
class QualifyLeads(LeadBatch):
    def start(self, ctx: Context) -> Iterator[int]:
        return db.column("SELECT id FROM leads WHERE status = 'New' AND email LIKE '%@%'")

    def execute(self, ctx: Context, scope: list[int]) -> None:
        self.change(ctx, "UPDATE leads SET status = 'Qualified' WHERE id = ?", scope)


@app.job
class LeadPipeline(Schedulable):
    def execute(self, ctx: Context) -> None:
        app.chain(TidyEmails(), DeleteDuplicates(), QualifyLeads())


@app.job
class ChaseLead(Schedulable):
    """Comes back at twice the interval, for as long as the lead is still qualified."""

    lead_id: int
    days: int = 1

    def execute(self, ctx: Context) -> None:
        if ctx.trigger_id:
            app.abort(ctx.trigger_id)
        if "Qualified" in db.column("SELECT status FROM leads WHERE id = ?", self.lead_id):
            then = app.now() + timedelta(days=self.days)
            again = ChaseLead(lead_id=self.lead_id, days=2 * self.days)
            # The Apex idiom, a cron for one date. Passing `then` itself would do as well.
            app.schedule(
                f"Chase lead {self.lead_id}", f"{then:%S %M %H %d %m ? %Y}", again, zone="UTC"
            )
