"""`apexq run`, as a real process with a debugger on its standard input."""

import os
import subprocess
import sys

import pytest
import redis

from apexq.store.local_server import free_port

JOBS = """
import asyncio, sys
from pydantic import BaseModel, Field
from apexq import App, Batchable, Queueable, Throttle, WaitFor

app = App("crm")

class Address(BaseModel):
    city: str
    street: str

@app.job(retries=1, timeout="100ms")
class Plain(Queueable):
    def execute(self, ctx):
        own = "plain local"
        breakpoint()
        app.enqueue(Async())

@app.job(timeout="100ms")
class Async(Queueable):
    async def execute(self, ctx):
        own = "async local"
        breakpoint()
        await asyncio.sleep(0)
        return 42

@app.job(retries=1)
class Flow(Queueable):
    token: str = Field(repr=False)
    def execute(self, ctx):
        ctx.log.info("attempt %d", ctx.attempt)
        assert ctx.attempt == 2, "not yet"
        app.chain(WaitFor("approved"), WaitFor("late", timeout="1d", default=0), echo.job(1))
        app.enqueue_many([echo.job(2), echo.job(3)], delay="3h")
        app.schedule("Nightly", "0 0 2 * * ?", echo.job(4))
        app.celery.send_task("mail")

@app.future(throttle=Throttle("api", rate="1/100ms"))
def echo(number: int):
    return number

@app.future
def forever():
    app.chain(WaitFor("never"), echo.job(1))
    app.enqueue(forever.job(), delay="1m")

@app.job(scope=2)
class Divide(Batchable[int]):
    offset: int
    address: Address
    def start(self, ctx):
        print("in start")
        yield from [5, 4, 1, 0]
    def execute(self, ctx, scope):
        print("got", ctx.chunk, scope, ctx.tenant)
        ctx.count("sum", sum(12 // (each + self.offset) for each in scope))
    def finish(self, ctx):
        print("in finish")

if __name__ == "__main__":  # leaves a batch with a failed chunk in the app's own Redis
    from apexq_testkit.harness import _OneStep
    batch = Divide(offset=0, address=Address(city="Paris", street="Rue Haute"))
    app.execute_batch(batch, job_id="old", tenant="acme")
    while not app.jobs.get("old").ended:
        _OneStep(app, "batch", False).run()
"""
EAGER = """
import os, subprocess, sys
from celery import Celery
from apexq import App, JobRef

app = App("crm", confirm_replicas=1)
legacy = Celery(broker=os.environ["APEXQ_REDIS_URL"])

@app.future
def stray():
    print("the stray ran")

@app.future
def spawn():
    subprocess.run([sys.executable, "-c", "import mine"], check=True)
    legacy.send_task("report")

stray.enqueue()
app.schedule("Nightly", "@daily", stray.job(), replace=True)
app.celery.send_task("mail")
App("crm").enqueue(JobRef("stray"))
if sys.argv[0] != "-c":  # a subprocess does reach a broker that the program names itself
    legacy.send_task("warm_up")
"""
APEXQ = ("-m", "apexq_console", "-A", "mine")


@pytest.fixture
def python(tmp_path):
    """Unless a test gives a URL, the app's Redis does not exist."""
    (tmp_path / "mine.py").write_text(JOBS)

    def run(*arguments, typed="", url=None):
        url = url or f"redis://127.0.0.1:{free_port()}/0"
        ended = subprocess.run(
            [sys.executable, *arguments],
            cwd=tmp_path,
            env=os.environ | {"APEXQ_REDIS_URL": url, "PYTHONBREAKPOINT": "pdb.set_trace"},
            input=typed,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=90,
        )
        print(ended.stdout)
        return ended.returncode, " ".join(ended.stdout.split())

    return run


def lacks(output, *texts):
    return [text for text in texts if text not in output]


def test_a_breakpoint_holds_a_plain_or_async_step_past_its_timeout(python):
    look = "p own.upper()\n!import time; time.sleep(0.2)\ncontinue\n"
    status, output = python(*APEXQ, "run", "Plain", typed=2 * look)
    assert not lacks(output, "PLAIN LOCAL", "ASYNC LOCAL", "Result: 42", "timeout of 100ms")
    assert (status, output.endswith("Plain Completed Async Completed")) == (0, True)


def test_quitting_the_debugger_ends_the_run_without_a_retry(python):
    status, output = python(*APEXQ, "run", "Plain", typed="quit\ny\n")
    assert (status, "attempt 2" in output, "Traceback" in output) == (1, False, False)


def test_it_skips_waits_and_shows_what_ran_and_what_did_not(python):
    status, output = python(*APEXQ, "run", "Flow", "token=hush", "--signal", "approved=true")
    assert not lacks(
        output,
        "Flow() execute INFO attempt 1 Traceback",
        "AssertionError: not yet Skipping a wait",
        "Flow() execute, attempt 2",
        *("Skipping a wait of 3h", "Waiting 100ms for a throttle"),
        *("Result: 1", "Result: 2", "Result: 3"),
        *("The trigger 'Nightly' was made", "The Celery task mail was not sent"),
    )
    assert (status, "hush" in output, "Result: 4" in output) == (0, False, False)


def test_an_endless_chain_is_stopped_and_a_missing_signal_is_named(python):
    status, output = python(*APEXQ, "run", "forever", "--max-steps", "3")
    assert not lacks(output, "Stopped after 3 steps", "It waits for --signal never=JSON")
    assert (status, output.count("forever() execute")) == (1, 3)


def test_no_import_or_subprocess_or_look_up_writes_to_the_apps_redis(python, server, tmp_path):
    (tmp_path / "mine.py").write_text(EAGER)
    status, output = python(*APEXQ, "run", "spawn", url=server.url)
    assert not lacks(output, "Not run: 4 jobs", "warm_up was not sent", "report was not sent")
    assert (status, "the stray ran" in output) == (0, False)

    status, output = python(*APEXQ, "run", "--like", "old", url=server.url)
    assert (status, "holds no app named 'crm'" in output) == (1, True)
    with redis.Redis.from_url(server.url) as raw:
        assert (raw.keys(), raw.function_list()) == ([], [])


def test_it_reruns_a_stored_job_or_its_chunk_and_writes_nothing_back(python, server):
    assert python("mine.py", url=server.url)[0] == 0
    like = (*APEXQ, "run", "--like", "old")
    with redis.Redis.from_url(server.url) as raw:
        writes = raw.info("persistence")["rdb_changes_since_last_save"]

        status, output = python(*like, "--chunk", "2", "--pdb", typed="p each\nq\n", url=server.url)
        assert not lacks(output, "got 2 [1, 0] acme", "ZeroDivisionError", "(Pdb) 0")
        assert (status, output.count("got 2 ["), "in start" in output) == (1, 1, False)

        status, output = python(*like, "--chunk", "2", "offset=1", url=server.url)
        assert (status, '{"sum": 18}' in output, "in finish" in output) == (0, True, False)

        status, output = python(*like, "Divide", "address.city=Lyon", url=server.url)
        assert not lacks(output, "city='Lyon', street='Rue Haute'", "in start", "in finish")
        assert (status, "Completed with 1 error" in output) == (1, True)

        assert raw.info("persistence")["rdb_changes_since_last_save"] == writes
