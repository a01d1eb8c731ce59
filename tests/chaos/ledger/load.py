"""The app that writes the ledger. As `python -m`, a producer.

Each piece of work has a name. It writes one entry of that name, counts it, and has one child.
"""

import os
import random
import sys
import time
from contextlib import suppress
from importlib import import_module

from apexq import Batchable, Checkpoint, Queueable
from apexq_workers.steps.transactions import Transactions
from tests.chaos.ledger import traps

ledger = import_module(f"tests.chaos.ledger.with_{os.environ['LEDGER_ADAPTER']}")
app = ledger.app
job = app.job(retries=2, backoff="100ms")
traps.install(app)

if os.environ.get("MUTATION") == "receipts":
    join = Transactions.join

    def join_without_receipts(*arguments):
        joined = join(*arguments)
        joined.can_hold_receipt = lambda: False
        return joined

    Transactions.join = join_without_receipts


def do(ctx, name):
    ledger.write(name)
    note(ctx, name)


async def do_async(ctx, name):
    await ledger.write_async(name)
    note(ctx, name)


def note(ctx, name):
    ctx.count(name)
    app.enqueue(Child(name=name))


@job
class Child(Queueable):
    name: str

    def execute(self, ctx):
        ledger.write(f"child of {self.name}")


@job
class Pay(Queueable):
    order: str

    def execute(self, ctx):
        do(ctx, f"{self.order} paid")
        return self.order


@job
class AsyncPay(Pay):
    async def execute(self, ctx):
        await do_async(ctx, f"{self.order} paid")
        return self.order


@job
class Pages(Queueable):
    order: str
    total: int = 0

    def execute(self, ctx):
        for page in range(ctx.resume_from or 0, 3):
            do(ctx, f"{self.order} page {page}")
            self.total += 1
            ctx.checkpoint(page + 1)
        return self.total


@job
class AsyncPages(Pages):
    async def execute(self, ctx):
        for page in range(ctx.resume_from or 0, 3):
            await do_async(ctx, f"{self.order} page {page}")
            self.total += 1
            await ctx.aio.checkpoint(page + 1)
        return self.total


@app.job(retries=2, backoff="100ms", scope=3, concurrency=2)
class Bill(Batchable[int]):
    order: str

    def start(self, ctx):
        for page in range(ctx.resume_from or 0, 2):
            do(ctx, f"{self.order} page {page}")
            yield from (2 * page, 2 * page + 1)
            yield Checkpoint(page + 1)
        do(ctx, f"{self.order} start")
        yield 4

    def execute(self, ctx, scope) -> list[int]:
        for place in range(ctx.resume_from or 0, len(scope)):
            do(ctx, f"{self.order} record {scope[place]}")
            if place == 0:
                ctx.checkpoint(1)
        return scope

    def finish(self, ctx):
        if not ctx.number_of_errors:  # or else it is to run again, after a retry by hand
            do(ctx, f"{self.order} finish")
            return list(ctx.chunk_results)
        return None


class Declined(Exception):
    pass


def produce(name, seconds):
    deadline, number = time.monotonic() + seconds, 0
    while time.monotonic() < deadline:
        order, number = f"{name}.{number}", number + 1
        choices = random.Random(order)
        kind = choices.choice([Pay, Pay, AsyncPay, AsyncPay, Pages, AsyncPages, Bill])
        with suppress(Exception), ledger.request(f"{order} ordered") as enqueue:  # such as a cut
            enqueue(kind(order=order))
            if choices.random() < 0.1:
                raise Declined
        time.sleep(0.3)


if __name__ == "__main__":
    if sys.argv[1] == "create-tables":
        ledger.create_tables()
    else:
        produce(sys.argv[1], float(sys.argv[2]))
