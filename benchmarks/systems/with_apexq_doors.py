"""Each function does so many items of one kind of work, through one of the ways in."""

import asyncio
import os
import subprocess
import time
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal

from celery import Celery, signals
from pydantic import BaseModel

from apexq import App, Batchable, JobRef, NotFound, Queueable
from apexq_testkit import Harness
from benchmarks.systems import REDIS_URL

APEXQ = ["apexq", "-A", __name__]
WORKER = [*APEXQ, "worker", "--concurrency", "2", "--loglevel", "warning"]
WIDE_WORKER = [*APEXQ, "worker", "--threads", "200", "--loglevel", "warning"]
BEAT = [*APEXQ, "beat", "--loglevel", "warning"]

limits = {"daily_executions": 10**9, "scheduled_jobs": 10**6, "transaction_calls": "unlimited"}
celery = Celery(broker=broker) if (broker := os.environ.get("BENCH_BROKER")) else None
app = App("bench", redis_url=REDIS_URL, limits=limits, celery=celery)

if "BENCH_LISTENER" in os.environ:
    for each in (signals.task_prerun, signals.task_success, signals.task_postrun):
        each.connect(lambda **_: None, weak=False)

LONG_TEXT = "0123456789" * 10_000


class Invoice(BaseModel):
    number: int
    amount: Decimal
    sent: datetime


@app.job
class Work(Queueable):
    text: str = ""

    def execute(self, ctx):
        pass


@app.job(burst=True)
class Burst(Work):
    pass


@app.job
class Descend(Queueable):
    left: int

    def execute(self, ctx):
        if self.left > 1:
            app.enqueue(Descend(left=self.left - 1))
        else:
            app.enqueue(Work(), tags=[f"depth {ctx.depth}"])


@app.job
class Numbers(Batchable[int]):
    count: int

    def start(self, ctx):
        return range(self.count)

    def execute(self, ctx, scope):
        pass


@app.job
class Invoices(Batchable[Invoice]):
    count: int

    def start(self, ctx):
        sent = datetime.now(UTC)
        for number in range(self.count):
            yield Invoice(number=number, amount=Decimal(number), sent=sent)

    def execute(self, ctx, scope):
        pass


def wait(job_id):
    assert app.jobs.wait(job_id).ok


def enqueue(count):
    for _ in range(count):
        app.enqueue(Work(text=""))


def enqueue_with_options(count):
    for number in range(count):
        key = f"{count} {number}"
        app.enqueue(Work(text=""), tenant=number, tags=["a"], priority=1, unique_key=key)


def enqueue_many(count, **options):
    app.enqueue_many((Work(text="") for _ in range(count)), **options)


def enqueue_many_with_options(count):
    enqueue_many(count, tenant=7, tags=["a"], priority=1, delay="1h")


def enqueue_by_ref(count):
    for number in range(count):
        app.enqueue(JobRef("Elsewhere", {"number": number}))


def enqueue_long(count):
    for _ in range(count):
        app.enqueue(Work(text=LONG_TEXT))


def enqueue_async(count):
    async def one_caller():
        for _ in range(count // 200):
            await app.aio.enqueue(Work(text=""))

    async def all_callers():
        await asyncio.gather(*(one_caller() for _ in range(200)))

    asyncio.run(all_callers())


def ask_the_time(count):
    for _ in range(count):
        app.now()


def run_command(count):
    for _ in range(count):
        subprocess.run([*APEXQ, "jobs"], check=True, capture_output=True)


def run_in_harness(count):
    with Harness(app, max_steps=count) as harness:
        enqueue(count)
        harness.drain()


def run_by_command(count):
    command = [*APEXQ, "run", "Numbers", f"count={200 * count}"]
    subprocess.run(command, check=True, capture_output=True)


def run_jobs(count, text=""):
    wait([app.enqueue(Work(text=text)) for _ in range(count)][-1])


def run_many(count, job=Work):
    wait(app.enqueue_many(job(text="") for _ in range(count))[-1])


def run_bursts(count):
    run_many(count, Burst)


def run_messages(count):
    ids = [app.celery.send_task("Work").id for _ in range(count)]
    while True:
        with suppress(NotFound):  # until a worker has read the message
            return wait(ids[-1])
        time.sleep(0.005)


def run_long_jobs(count):
    run_jobs(count, LONG_TEXT)


def run_for_tenants(count):
    wait([app.enqueue(Work(text=""), tenant=number) for number in range(count)][-1])


def run_chain(count):
    wait(app.chain(*(Work(text="") for _ in range(count)))[-1])


def run_descent(count):
    app.enqueue(Descend(left=count))
    while not next(app.jobs.list(tag=f"depth {count}"), None):
        time.sleep(0.005)


def run_chunks(count, concurrency=1):
    wait(app.execute_batch(Numbers(count=count), 1, concurrency))


def run_chunks_at_once(count):
    run_chunks(count, 1000)


def run_typed_records(count):
    wait(app.execute_batch(Invoices(count=count)))
