"""The app under chaos. As `python -m`, a producer. Every step writes to the journal."""

import asyncio
import json
import os
import random
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import time_machine

import apexq
from apexq import (
    App,
    Batchable,
    Checkpoint,
    LimitExceeded,
    Queueable,
    QuotaExceeded,
    Schedulable,
    StoreUnavailable,
    Throttle,
    WaitFor,
)
from tests.chaos.mutations import mutate

if skew := os.environ.get("CLOCK_SKEW"):
    time_machine.travel(time.time() + float(skew)).start()
if mutation := os.environ.get("MUTATION"):
    mutate(mutation)

app = App("crm")
RATE, AT_ONCE = 4, 2
API = Throttle("api", rate=f"{RATE}/s", concurrency=AT_ONCE)


def write(event, **facts):
    with Path(os.environ["JOURNAL"]).open("a") as journal:
        journal.write(json.dumps({"event": event, "at": time.monotonic(), **facts}) + "\n")


def worker_pid():
    return os.getppid() if threading.current_thread() is threading.main_thread() else os.getpid()


def step(name, seconds=0.0):
    """Leaves one trace outside Redis, and one that counts only if this attempt is committed."""
    ctx = apexq.current()
    fire = ctx.depth == 1 and ctx.scheduled_for and f"{ctx.trigger_id} {ctx.scheduled_for}"
    write("ran", job_id=ctx.job_id, step=name, attempt=ctx.attempt, fire=fire, worker=worker_pid())
    time.sleep(seconds)
    ctx.count(f"{name}#{ctx.attempt}")


@app.job
class Work(Queueable):
    seconds: float = 0
    children: int = 0
    are_calls: bool = False

    def execute(self, ctx):
        step("execute", self.seconds)
        for number in range(self.children):
            app.enqueue(Call(org=number % 4, seconds=number % 2 / 5) if self.are_calls else Tiny())


@app.job(throttle=[API, Throttle("fair", concurrency=1, per_tenant=True)], tenant_field="org")
class Call(Queueable):
    org: int
    seconds: float

    def execute(self, ctx):
        step("execute", self.seconds)
        write("left", job_id=ctx.job_id, attempt=ctx.attempt)


@app.job
class Awaiting(Queueable):
    async def execute(self, ctx):
        await asyncio.to_thread(step, "execute", 0.2)


@app.job(burst=True)
class Tiny(Queueable):
    def execute(self, ctx):
        step("execute")


@app.job(retries=2, backoff="200ms")
class Doomed(Queueable):
    def execute(self, ctx):
        step("execute")
        raise ValueError("as planned")

    def finalize(self, ctx, error): ...


@app.job(scope=10)
class Sum(Batchable[str]):
    count: int
    padding: int = 0
    failing_chunk: int = 0

    def start(self, ctx):
        step("start")
        return [" " * self.padding] * self.count

    def execute(self, ctx, scope):
        step(str(ctx.chunk), 0.01)
        assert ctx.chunk != self.failing_chunk

    def finish(self, ctx):
        step("finish")
        app.enqueue(Tiny())


@app.job(scope=10)
class Pausable(Sum):
    pass


@app.job
class Part(Queueable):
    number: int

    def execute(self, ctx) -> int:
        step("execute", self.number % 3 / 10)
        return self.number


@app.job
class Gather(Queueable):
    parts: int

    def execute(self, ctx):
        step("execute")
        return list(ctx.results)


@app.job
class FanOut(Queueable):
    parts: int
    children: int

    def execute(self, ctx):
        step("execute")
        stage = [Part(number=number) for number in range(self.parts)]
        app.chain(stage, Gather(parts=self.parts), on_failure="continue")


@app.job
class Ask(Queueable):
    """Its answer races with the timeout."""

    answer_after: int
    children: int = 3

    def execute(self, ctx):
        step("execute")
        waiting = WaitFor(ctx.job_id, timeout="1500ms", default="nobody")
        app.chain(waiting, Decide())
        app.enqueue(Answer(signal=ctx.job_id), delay=f"{self.answer_after}ms")


@app.job
class Answer(Queueable):
    signal: str

    def execute(self, ctx):
        step("execute")
        app.signal(self.signal, f"attempt {ctx.attempt}")


@app.job
class Decide(Queueable):
    def execute(self, ctx):
        step("execute")
        return ctx.results[0]


@app.job
class Reindex(Queueable):
    key: str
    edit: int

    def execute(self, ctx):
        step("execute")
        return self.edit


@app.job(scope=10)
class Paged(Batchable[int]):
    """Each page of seven records counts, and enqueues a child, with a checkpoint."""

    count: int

    def start(self, ctx):
        for first in range(ctx.resume_from or 0, self.count, 7):
            yield from range(first, min(first + 7, self.count))
            time.sleep(0.1)
            ctx.count(f"page {first}#0")
            app.enqueue(Tiny())
            yield Checkpoint(first + 7)
        step("start")

    def execute(self, ctx, scope) -> list[int]:
        step(str(ctx.chunk))
        return scope

    def finish(self, ctx):
        step("finish")
        return [record for chunk in ctx.chunk_results for record in chunk or ()]


@app.job
class Resuming(Queueable):
    """Like Paged, as a coroutine. It runs long enough for SIGTERM to hand it back."""

    count: int

    async def execute(self, ctx):
        for first in range(ctx.resume_from or 0, self.count, 7):
            await asyncio.sleep(0.2)
            ctx.count(f"page {first}#0")
            await app.aio.enqueue(Tiny())
            await ctx.aio.checkpoint(first + 7)
        step("execute")


@app.job
class Tick(Schedulable):
    launches: bool = False

    def execute(self, ctx):
        step("execute")
        if self.launches:
            app.execute_batch(Sum(count=50))


def submit_something(choices, job_id):
    kind, tenant = choices.random(), choices.choice([None, "a", "b", job_id])
    options = {"job_id": job_id, "tenant": tenant, "priority": choices.choice([0, 0, 0, 1, -1])}
    if kind < 0.06:
        batch = Sum(count=choices.randrange(200), failing_chunk=choices.randrange(30))
        app.execute_batch(batch, concurrency=choices.choice([1, 3, 6]), **options)
    elif kind < 0.12:
        app.enqueue(Doomed(), **options)
    elif kind < 0.22:
        app.enqueue(Work(), delay=f"{choices.randrange(3000)}ms", **options)
    elif kind < 0.37:
        app.enqueue(Work(seconds=choices.uniform(0.3, 1.2), children=1), **options)
    elif kind < 0.39:
        app.enqueue(Work(children=8, are_calls=True), **options)
    elif kind < 0.5:
        app.enqueue(Awaiting(), **options)
    elif kind < 0.54:
        parts = choices.randrange(12)
        app.enqueue(FanOut(parts=parts, children=parts + 1), **options)
    elif kind < 0.57:
        app.execute_batch(Paged(count=choices.randrange(60)), **options)
    elif kind < 0.6:
        app.enqueue(Resuming(count=choices.randrange(80)), **options)
    elif kind < 0.65:
        app.enqueue(Ask(answer_after=choices.randrange(3000)), **options)
    else:
        app.enqueue(Work(children=choices.choice([0, 0, 5])), **options)


def debounce(key, edit):
    options = {"delay": "400ms", "max_delay": "1s", "on_duplicate": "replace"}
    with suppress(StoreUnavailable, QuotaExceeded, LimitExceeded):
        job_id = app.enqueue(Reindex(key=key, edit=edit), unique_key=key, **options)
        write("edited", job_id=job_id, key=key, edit=edit)


def produce(name, seconds):
    deadline, number = time.monotonic() + seconds, 0
    while time.monotonic() < deadline:
        job_id = f"{name}.{number}"
        try:
            submit_something(random.Random(job_id), job_id)
            write("accepted", job_id=job_id)
        except StoreUnavailable:
            continue  # the outcome is unknown, and the same id is safe to send again
        except (QuotaExceeded, LimitExceeded):
            write("refused", job_id=job_id)
        debounce(name, number)
        number += 1
        time.sleep(0.15)


if __name__ == "__main__":
    produce(sys.argv[1], float(sys.argv[2]))
