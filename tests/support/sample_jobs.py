"""Jobs for tests on real processes. Each writes what it did to a journal, outside Redis."""

import logging
import os
import re
import signal
import time
import urllib.request
from decimal import Decimal
from enum import IntEnum
from pathlib import Path
from types import SimpleNamespace

from pydantic import BaseModel

from apexq import App, Batchable, Checkpoint, Queueable, Retry, Schedulable, Throttle
from tests.support.journal import note, wait_at


class Address(BaseModel):
    city: str
    floor: int = 0


class Speed(IntEnum):
    SLOW = 1
    FAST = 2


def build(**settings):
    app = App("crm", **settings)

    @app.job
    class Note(Queueable):
        text: str = ""
        gate: str = ""

        def execute(self, ctx):
            note("began", text=self.text)
            wait_at(self.gate)
            note("ended", text=self.text)

    @app.job
    class Tick(Schedulable):
        seconds: float = 0
        gate: str = ""

        def execute(self, ctx):
            note("tick")
            time.sleep(self.seconds)
            wait_at(self.gate)
            note("tock")

    @app.job
    class Numbers(Batchable[int]):
        count: int | None  # None never ends
        failing_chunk: int = 0
        gated_chunk: int = 0
        gate: str = ""
        quiet: bool = False

        def start(self, ctx):
            yield from range(10**18 if self.count is None else self.count)

        def execute(self, ctx, scope):
            if not self.quiet:
                note("chunk")
            if ctx.chunk == self.gated_chunk:
                wait_at(self.gate)
            if ctx.chunk == self.failing_chunk and not Path("mended").exists():
                raise ValueError(f"chunk {ctx.chunk} is <b>bad</b>")
            ctx.count("records", len(scope))
            ctx.count("sum", sum(scope))

        def finish(self, ctx):
            note("finish")
            app.enqueue(Note(text=f"counted {ctx.counts['records']}"))

    @app.job
    class Launch(Schedulable):
        failing_chunk: int = 0

        def execute(self, ctx):
            app.execute_batch(Numbers(count=1000, failing_chunk=self.failing_chunk), scope=100)

    @app.job(burst=True)
    class Quick(Queueable):
        fails: bool = False
        dies: bool = False
        gate: str = ""

        def execute(self, ctx):
            note("quick")
            wait_at(self.gate)
            if self.dies:
                os.kill(os.getpid(), signal.SIGKILL)
            if self.fails:
                raise ValueError("it failed")

    @app.job(timeout="500ms")
    class Misbehave(Queueable):
        how: str

        def execute(self, ctx):
            note("began")
            if self.how == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            if self.how == "exit":
                raise SystemExit(3)
            if self.how == "stuck in C":
                signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGALRM])
                re.match(r"(a+)+b", "a" * 100)
            swallowed = BaseException if self.how == "swallow everything" else Exception
            while True:
                try:  # noqa: SIM105
                    time.sleep(60)
                except swallowed:
                    pass

        def finalize(self, ctx, error):
            note("finalized", type=error.type)

    @app.job(queue="mail")
    class Mail(Queueable):
        def execute(self, ctx):
            note("mail")

    @app.job(throttle=Throttle("api", rate="10/s", concurrency=3))
    class CallApi(Queueable):
        url: str

        def execute(self, ctx):
            urllib.request.build_opener(urllib.request.ProxyHandler({})).open(self.url).close()

    @app.job
    class Square(Queueable):
        number: int
        gate: str = ""
        fails: bool = False

        def execute(self, ctx) -> Decimal:
            if self.gate:
                note("began")
                wait_at(self.gate)
            assert not self.fails or Path("mended").exists()
            return Decimal(self.number) ** 2

    @app.job
    class Gather(Queueable):
        def execute(self, ctx):
            note("gathered", results=[repr(each) for each in ctx.results])

    @app.job(scope=7)
    class Pages(Batchable[int]):
        """The API refuses every fifth request, and the first answer for page 18 hangs."""

        def start(self, ctx):
            for page in range(ctx.resume_from or 1, 31):
                note("request", page=page)
                journal = Path(os.environ["JOURNAL"]).read_text()
                if journal.count('"request"') % 5 == 0:
                    raise Retry(after="10ms")
                yield from range(10 * page, 10 * page + 5)
                wait_at("go" if page == 18 else "")
                yield from range(10 * page + 5, 10 * page + 10)
                yield Checkpoint(page + 1)

        def execute(self, ctx, scope):
            note("chunk", records=scope)

    @app.job
    class Ship(Queueable):
        to: Address = Address(city="Paris")
        speed: Speed = Speed.SLOW
        insured: int | None = 100

        def execute(self, ctx):
            for number in range(80):
                ctx.log.info("parcel <b>%d</b>", number)
            logging.getLogger("courier").warning("on its way")
            ctx.progress(3, 4)
            wait_at("go")

    classes = {each.name: each.model for each in app.registry}
    return app, SimpleNamespace(**classes)
