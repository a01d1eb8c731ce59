"""Like with_apexq_doors.py, for the features beyond a plain job."""

import os

from pydantic import Field

from apexq import Batchable, Checkpoint, Queueable, WaitFor
from benchmarks.systems.with_apexq_doors import Work, app, enqueue, run_many, wait  # noqa: F401

APEXQ = ["apexq", "-A", __name__]
WORKER = [*APEXQ, "worker", "--concurrency", "2", "--loglevel", "warning"]
WIDE_WORKER = [*APEXQ, "worker", "--threads", "200", "--loglevel", "warning"]
BEAT = [*APEXQ, "beat", "--loglevel", "warning"]


@app.job
class Secret(Work):
    text: str = Field(repr=False)


@app.job
class Coroutine(Work):
    async def execute(self, ctx):
        pass


if "BENCH_WIDE" not in os.environ:  # since a worker with threads would refuse to start

    @app.job(cpu_limit="60s", memory_limit="512MB")
    class Limited(Work):
        pass


@app.job
class Resumable(Queueable):
    count: int

    def execute(self, ctx):
        for number in range(ctx.resume_from or 0, self.count):
            ctx.checkpoint(number + 1)


@app.job
class AsyncResumable(Resumable):
    async def execute(self, ctx):
        for number in range(ctx.resume_from or 0, self.count):
            await ctx.aio.checkpoint(number + 1)


@app.job
class Paged(Batchable[int]):
    count: int

    def start(self, ctx):
        for number in range(ctx.resume_from or 0, self.count):
            yield number
            yield Checkpoint(number + 1)

    def execute(self, ctx, scope):
        pass


def debounce(count):
    for number in range(count):
        app.enqueue(Work(), unique_key=str(number % 10), delay="1h", on_duplicate="replace")


def end_delays(count):
    for job_id in app.enqueue_many((Work() for _ in range(count)), delay="1h"):
        app.jobs.run_now(job_id)


def signal(count):
    for number in range(count):
        app.signal(f"early:{count}:{number}", number)


def set_plans(count):
    for number in range(count):
        app.tenants.set(number, weight=1 + number % 5, daily_executions=10**6 + count)


def pause_tenants(count):
    for number in range(count // 2):
        app.pause(tenant=number)
        app.resume(tenant=number)


def schedule(count, **options):
    for number in range(count):
        app.schedule(f"{count} {number} {options}", f"0 {number % 60} 3 * * ?", Work(), **options)


def schedule_with_deadlines(count):
    schedule(count, finish_within="4h")


def run_secrets(count):
    wait(app.enqueue_many(Secret(text=f"secret {number}") for number in range(count))[-1])


def run_coroutines(count):
    run_many(count, Coroutine)


def run_limited(count):
    run_many(count, Limited)


def run_under_plans(count):
    set_plans(10)
    shares = [app.enqueue_many([Work()] * (count // 10), tenant=number) for number in range(10)]
    for ids in shares:
        wait(ids[-1])


def run_after_signals(count):
    names = [f"go:{count}:{number}" for number in range(count)]
    chains = [app.chain(WaitFor(name, timeout="1h"), Work()) for name in names]
    for name in names:
        app.signal(name)
    wait(chains[-1][-1])


def release_at_once(count):
    ids = app.enqueue_many(WaitFor(f"all:{count}", timeout="1h") for _ in range(count))
    app.signal(f"all:{count}")
    wait(ids[-1])


def make_checkpoints(count, job=Resumable):
    wait(app.enqueue(job(count=count)))


def make_async_checkpoints(count):
    make_checkpoints(count, AsyncResumable)


def yield_checkpoints(count):
    make_checkpoints(count, Paged)
