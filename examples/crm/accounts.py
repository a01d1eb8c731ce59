"""A sync launched from a schedule, and a stateful batch."""

from collections.abc import Iterator
from decimal import Decimal

from pydantic import BaseModel

from apexq import Batchable, Context, Schedulable
from crm import db
from crm.app import app
from crm.reports import SaveReport


class Account(BaseModel):
    id: int
    name: str
    revenue: Decimal


def accounts(query: str) -> Iterator[Account]:
    for account_id, name, revenue in db.rows(query):
        yield Account(id=account_id, name=name, revenue=revenue)


@app.job
class HourlySync(Schedulable):
    def execute(self, ctx: Context) -> None:
        # The batch is part of this run, so the next hour's waits for it.
        app.execute_batch(SyncAccounts(), scope=50, concurrency=2)


@app.job(retries=2)
class SyncAccounts(Batchable[Account]):
    """Copies accounts from the billing system, for which a table stands in."""

    def start(self, ctx: Context) -> Iterator[Account]:
        return accounts("SELECT account_id, name, revenue FROM billing")

    def execute(self, ctx: Context, scope: list[Account]) -> None:
        upsert = """INSERT INTO accounts (id, name, revenue) VALUES (?, ?, ?)
                    ON CONFLICT DO UPDATE SET name = excluded.name, revenue = excluded.revenue"""
        ctx.count("synced", db.change(upsert, [(a.id, a.name, str(a.revenue)) for a in scope]))


@app.job(stateful=True)
class RateAccounts(Batchable[Account]):
    hot_from: Decimal = Decimal(1_000_000)
    revenue: dict[str, Decimal] = {}  # carried from chunk to chunk

    def start(self, ctx: Context) -> Iterator[Account]:
        return accounts("SELECT id, name, revenue FROM accounts")

    def execute(self, ctx: Context, scope: list[Account]) -> None:
        ratings = [("Hot" if each.revenue >= self.hot_from else "Cold", each.id) for each in scope]
        db.change("UPDATE accounts SET rating = ? WHERE id = ?", ratings)
        for (rating, _), account in zip(ratings, scope, strict=True):
            self.revenue[rating] = self.revenue.get(rating, Decimal(0)) + account.revenue

    def finish(self, ctx: Context) -> None:
        for rating, revenue in self.revenue.items():
            app.enqueue(SaveReport(title=f"Revenue of {rating} accounts", total=round(revenue)))
