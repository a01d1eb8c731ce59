"""Each step commits together with its writes, so nothing here checks for repeats."""

from collections.abc import Iterator

from sqlalchemy import insert, select

from apexq import Batchable, Checkpoint, Context, Queueable
from shop.app import app, db, mail
from shop.models import Order, Payment, Subscriber


@app.job(retries=3)
class Charge(Queueable):
    order_id: int

    def execute(self, ctx: Context) -> None:
        order = db.session.get_one(Order, self.order_id)
        db.session.add(Payment(reference=f"order {order.id}", cents=order.cents))
        app.enqueue(SendReceipt(order_id=order.id))


@app.job(retries=3)
class SendReceipt(Queueable):
    order_id: int

    def execute(self, ctx: Context) -> None:
        order = db.session.get_one(Order, self.order_id)
        mail(order.email, f"We have charged you {order.cents / 100:.2f} for order {order.id}.")


@app.scheduled(cron="0 0 2 1 * ?", retries=3)
class BillSubscribers(Batchable[int]):
    def start(self, ctx: Context) -> Iterator[int | Checkpoint]:
        last_id = ctx.resume_from or 0
        in_order = select(Subscriber.id).order_by(Subscriber.id).limit(10_000)
        while ids := db.session.scalars(in_order.where(Subscriber.id > last_id)).all():
            yield from ids
            yield Checkpoint(last_id := ids[-1])

    def execute(self, ctx: Context, scope: list[int]) -> None:
        subscribers = db.session.scalars(select(Subscriber).where(Subscriber.id.in_(scope)))
        bills = [
            {"reference": f"subscriber {each.id}", "cents": each.monthly_cents}
            for each in subscribers
        ]
        if bills:
            db.session.execute(insert(Payment), bills)
        ctx.count("billed", len(bills))

    def finish(self, ctx: Context) -> None:
        mail("owner@shop.example", f"Billed {ctx.counts['billed']:,} subscribers.")
