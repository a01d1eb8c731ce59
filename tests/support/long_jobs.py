"""Jobs that wait, checkpoint or use too much, for real workers."""

import asyncio
import hashlib
import os
import subprocess
import time
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

import apexq
from apexq import App, Batchable, Queueable, Throttle
from tests.support.journal import note, wait_at

carried_over = ContextVar("carried_over", default=None)


@asynccontextmanager
async def awaiting(ctx, job):
    await asyncio.sleep(0)
    yield


app = App("crm", middleware=[awaiting] if os.environ.get("WITH_MIDDLEWARE") else [])


async def pass_gate(gate):
    while not Path(gate).exists():
        await asyncio.sleep(0.2)


@app.future(queue="unread")
def page_done(page: int): ...


@app.job
class Export(Queueable):
    """It goes on until there is a file named `enough`."""

    def execute(self, ctx):
        page = ctx.resume_from or 0
        while not Path("enough").exists():
            with suppress(Exception):
                self.do(ctx, page)
                ctx.checkpoint(page := page + 1)
            time.sleep(0.02)
        return page

    def do(self, ctx, page):
        note("page", page=page, job=type(self).__name__)
        page_done.enqueue(page)
        ctx.count("pages")


@app.job
class AsyncExport(Export):
    async def execute(self, ctx):
        page = ctx.resume_from or 0
        while not Path("enough").exists():
            self.do(ctx, page)
            await ctx.aio.checkpoint(page := page + 1)
            await asyncio.sleep(0.02)
        return page


@app.job
class NeverResumes(Queueable):
    def execute(self, ctx):
        note("began")
        while not ctx.stopping:
            time.sleep(0.01)
        ctx.checkpoint(1)
        return "finished"


@app.job
class Pager(Queueable):
    """It blocks the loop while it waits for Redis."""

    async def execute(self, ctx):
        note("began")
        while not Path("enough").exists():
            await asyncio.sleep(0.02)
            ctx.checkpoint(1)


@app.future(timeout="3s")
async def call_api():
    note("began")
    for _ in range(15):
        await asyncio.sleep(0.1)


@app.future
async def blocks_briefly():
    time.sleep(0.05)


@app.future(timeout="1s")
async def naps_briefly():
    for _ in range(3):
        await asyncio.sleep(0.05)


@app.future
def runs_a_program():
    with subprocess.Popen(["sleep", "600"]):
        note("began")


@app.future
async def waits(gate: str):
    await pass_gate(gate)
    ctx = apexq.current()
    await ctx.aio.checkpoint(1)
    return await ctx.aio.aborted()


@app.future
def sleeps(seconds: float):
    note("began")
    time.sleep(seconds)


@app.future(throttle=Throttle("api", concurrency=3))
async def throttled():
    await pass_gate("go")


@app.future
async def tagged(tag: str):
    note("tagged", tag=tag)


@app.job(scope=1, concurrency=20)
class Fan(Batchable[int]):
    def start(self, ctx):
        note("began")
        wait_at("start")
        return range(100)

    async def execute(self, ctx, scope):
        ctx.count("sum", sum(scope))
        return scope[0]

    async def finish(self, ctx):
        return [(await ctx.aio.counts())["sum"], await ctx.aio.chunk_results()]


@app.future
def sets_a_variable():
    found = carried_over.get()
    carried_over.set("left behind")
    return found


@app.future
async def sets_a_variable_async():
    return sets_a_variable()


@app.future(queue="limited", cpu_limit="300ms")
def computes(how: str):
    if how == "in C":
        hashlib.pbkdf2_hmac("sha256", b"", b"", 2**30)
    while how == "in Python":
        with suppress(Exception):
            sum(range(1000))
    time.sleep(0.6)


@app.future(queue="limited", memory_limit="50MB")
def allocates(megabytes: int, seconds: float = 0):
    held = b"x" * (megabytes * 10**6)
    time.sleep(seconds)
    return len(held) and apexq.current().limits.memory_bytes // 10**6
