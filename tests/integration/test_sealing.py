"""What a step starts is its own while it runs, and no other's. And how a step may end."""

import asyncio
import logging
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager
from contextvars import Context, ContextVar
from datetime import date
from decimal import Decimal
from queue import SimpleQueue

import anyio
import psutil
import pytest

import apexq
from apexq import Batchable, InvalidState, Queueable
from apexq_testkit import Harness
from tests.support.waiting import finished, wait_for


def parents(app):
    return {job.args["name"]: job.parent_job_id for job in app.jobs.list(name="work")}


def test_a_shared_executor_books_each_item_to_whoever_submitted_it(app, harness, work):
    with ThreadPoolExecutor(1) as shared:

        @app.future
        def submit(name: str):
            shared.submit(work.enqueue, name).result()
            assert name != "failing"

        ids = {name: submit.enqueue(name) for name in ("first", "failing", "second")}
        harness.drain()
        shared.submit(work.enqueue, "outside").result()
    assert parents(app) == {"first": ids["first"], "second": ids["second"], "outside": None}


def test_work_that_outlives_its_step_is_an_ordinary_producer(app, harness, work, ran):
    may_go, late = threading.Event(), []

    def linger(ctx):
        may_go.wait()
        work.enqueue("thread")
        with pytest.raises(InvalidState, match="would be lost"):
            ctx.count("late")
        ran.append("refused")

    async def linger_async():
        while not may_go.is_set():
            await asyncio.sleep(0)
        work.enqueue("task")

    @app.future
    async def first():
        late.append(threading.Thread(target=linger, args=(apexq.current(),)))
        late[0].start()
        late.append(asyncio.create_task(linger_async()))

    @app.future
    async def unrelated():
        may_go.set()
        late[0].join()
        await late[1]
        raise ValueError

    app.enqueue_many([first.job(), unrelated.job()])
    harness.drain()
    assert parents(app) == {"thread": None, "task": None}
    assert "refused" in ran


def test_a_shared_clients_task_survives_a_failure_and_may_opt_out_of_a_timeout(app, harness):
    readers = []

    @app.future(timeout="1s")
    async def uses_client(hangs: bool):
        readers.append(asyncio.create_task(asyncio.sleep(60)))
        readers.append(asyncio.create_task(asyncio.sleep(60), context=Context()))
        await asyncio.sleep(60 * hangs)
        raise ValueError

    app.enqueue_many([uses_client.job(False), uses_client.job(True)])
    harness.drain()
    assert [each.cancel() for each in readers] == [True, True, False, True]


def test_a_forked_child_is_an_ordinary_producer(app, harness, work):
    @app.future
    def forks():
        with app.transaction():
            if not (pid := os.fork()):
                work.enqueue("forked")
                os._exit(0)
            os.waitpid(pid, 0)
            raise ValueError

    forks.enqueue()
    harness.drain()
    assert parents(app) == {"forked": None}


def test_a_timeout_ends_the_steps_threads_and_subprocesses_and_no_others(app, harness, work, ran):
    def spin():
        try:
            while True:
                time.sleep(0.01)
        finally:
            cleaning_up.release()
            time.sleep(0.1)  # the step's own thread ends meanwhile, which must not cut this short
            ran.append(work.enqueue("too late") and "stopped")

    cleaning_up = threading.Semaphore(0)
    with ThreadPoolExecutor(1) as shared, subprocess.Popen(["cat"], stdin=subprocess.PIPE) as older:
        time.sleep(0.03)  # start times have a resolution of 10 ms
        started = []

        @app.future(timeout="2s")
        def slow():
            threading.Thread(target=spin).start()
            shared.submit(spin)
            shared.submit(ran.append, "never started")
            script = "sleep 60 & echo $!; wait"
            with subprocess.Popen(script, shell=True, stdout=subprocess.PIPE) as shell:
                started.append(psutil.Process(int(shell.stdout.readline())))
                try:
                    shell.wait()
                finally:
                    cleaning_up.acquire()

        job = finished(harness, slow.enqueue())
        assert (job.extended_status[:11], ran, parents(app)) == ("StepTimeout", ["stopped"] * 2, {})
        wait_for(lambda: not started[0].is_running() or started[0].status() == "zombie")
        assert (older.poll(), shared.submit(int).result()) == (None, 0)


class Unprintable(Exception):
    def __getattr__(self, key):
        raise KeyError(key)


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(
    ("raised", "note"),
    [
        (SystemExit(0), None),
        (SystemExit(), None),
        (SystemExit(2), "SystemExit: 2"),
        (SystemExit("no such file"), "SystemExit: no such file"),
        (GeneratorExit(), "GeneratorExit: "),
        (Unprintable("402"), "Unprintable: 402"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_whatever_a_step_raises_it_runs_once(app, harness, work, raised, note, is_async):
    def ending():
        work.enqueue("child")
        raise raised

    async def ending_async():
        ending()

    job = finished(harness, app.future(ending_async if is_async else ending).enqueue())
    assert (job.attempts, job.extended_status, bool(parents(app))) == (1, note, not note)


def test_a_task_group_does_not_hide_fail(app, harness):
    async def refuse():
        raise apexq.Fail("no such account")

    @app.future(retries=3)
    async def grouped():
        async with asyncio.TaskGroup() as group:
            group.create_task(refuse())

    job = finished(harness, grouped.enqueue(), "1h")
    assert (job.attempts, job.extended_status) == (1, "Fail: no such account")


def test_a_timeout_spares_what_serves_other_steps_too(app, harness, ran):
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("fork"))

    @app.future(timeout="2s")
    async def uses_both(hangs: bool):
        ran.append(
            (await anyio.to_thread.run_sync(threading.get_ident), pool.submit(os.getpid).result())
        )
        await asyncio.sleep(60 * hangs)

    with pool:
        app.enqueue_many([uses_both.job(True), uses_both.job(False)])
        harness.drain()
    assert (len(ran), len({pid for _, pid in ran})) == (2, 1)
    assert ran[0][0] in {each.ident for each in threading.enumerate()}


def test_a_start_that_exits_keeps_what_it_yielded(app, harness, ran):
    @app.job(scope=2)
    class Exits(Batchable[int]):
        def start(self, ctx):
            yield from range(3)
            sys.exit(0)

        def execute(self, ctx, scope):
            ran.extend(scope)

    assert finished(harness, app.execute_batch(Exits())).ok
    assert ran == [0, 1, 2]


@pytest.mark.parametrize(
    ("value", "result", "note"),
    [
        ((3, 4), [3, 4], ""),
        ({2027: Decimal("1.5"), "day": date(2027, 1, 1)}, {"2027": "1.5", "day": "2027-01-01"}, ""),
        (object(), None, "The result was not kept. Error serializing"),
        ("x" * 2 * 10**6, None, "The result was not kept. Its values take 2,000,002 bytes"),
    ],
    ids=["tuple", "typed", "unknown", "large"],
)
@pytest.mark.filterwarnings("ignore:The result")
def test_a_record_has_its_result_or_says_why_not(app, harness, value, result, note):
    job = finished(harness, app.future(name="returns")(lambda: value).enqueue())
    assert (job.ok, job.result, (job.extended_status or "")[: len(note) or 1]) == (
        True,
        result,
        note,
    )


def test_a_change_that_a_batch_drops_is_told(app, harness):
    @app.job(scope=1)
    class Sums(Batchable[int]):
        seen: list[int] = []

        def start(self, ctx):
            return [1, 0]

        def execute(self, ctx, scope):
            self.seen += filter(None, scope)

    with pytest.warns(UserWarning, match="stateful=True"):
        job = finished(harness, app.execute_batch(Sums()))
    assert (job.ok, "fields of Sums was dropped" in job.extended_status) == (True, True)


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("kinds", ["a", "aa", "as", "sa", "asa"])
def test_middleware_may_be_async(app, harness, ran, kinds, is_async):
    depth = ContextVar("depth", default=0)

    @contextmanager
    def plain(ctx, job):
        token = depth.set(depth.get() + 1)
        try:
            yield
        except ValueError:
            ran.append("swallowed")
        finally:
            depth.reset(token)

    @asynccontextmanager
    async def awaiting(ctx, job):
        await asyncio.sleep(0)
        with plain(ctx, job):
            yield

    class Plain(Queueable):
        def execute(self, ctx):
            ran.append(depth.get())
            assert apexq.current() is ctx
            assert threading.current_thread() is threading.main_thread()
            raise ValueError

    class Async(Plain):
        async def execute(self, ctx):
            super().execute(ctx)

    app.middleware = [awaiting if kind == "a" else plain for kind in kinds]
    job = finished(harness, app.enqueue(app.job(Async if is_async else Plain)()))
    assert (job.status, ran) == ("Failed", [len(kinds), *["swallowed"] * len(kinds)])


def test_a_middleware_that_is_no_context_manager_is_named(app, harness, work):
    app.middleware = [lambda ctx, job: None]
    assert "Add @contextmanager" in finished(harness, work.enqueue()).extended_status


def test_what_outlives_a_failed_step_cannot_submit(app, harness, work, ran):
    may_go, refusals, all_have_begun = threading.Event(), SimpleQueue(), threading.Barrier(3)

    def one(number, attempt):
        all_have_begun.wait(30)  # or the failure might cancel the others before they begin
        assert (number, attempt) != (0, 1)
        may_go.wait()
        try:
            work.enqueue(str(number)) if number % 2 else app.enqueue_many([work.job(str(number))])
        except InvalidState as error:
            refusals.put(str(error))

    @app.future(retries=1)
    async def fan():
        attempt = apexq.current().attempt
        await asyncio.gather(*(asyncio.to_thread(one, number, attempt) for number in range(3)))

    fan.enqueue()
    harness.drain()
    may_go.set()
    harness.advance("1m")
    assert sorted(ran) == ["0", "1", "2"]
    assert "step has ended without success" in refusals.get(timeout=30)


def test_a_ctx_works_on_any_thread_while_its_step_runs(app, harness, ran):
    @app.future(retries=1)
    def passes_it_on():
        def use(ctx):
            ctx.count("used")
            ctx.checkpoint("there")

        ran.append(apexq.current().resume_from)
        thread = threading.Thread(target=use, args=(apexq.current(),), daemon=True)
        thread.start()
        thread.join()
        assert apexq.current().attempt == 2

    job = finished(harness, passes_it_on.enqueue(), "1m")
    assert (ran, job.counts["used"]) == ([None, "there"], 2)


def test_the_harness_leaves_no_trace(app):
    def patchable():
        owners = (threading.Thread, ThreadPoolExecutor, logging.Logger, subprocess.Popen)
        return [*(dict(vars(each)) for each in owners), signal.getsignal(signal.SIGALRM)]

    variable = ContextVar("variable", default="clean")
    before, job = patchable(), app.future(name="sets")(lambda: variable.set("set") and None)
    with Harness(app) as harness:
        assert finished(harness, job.enqueue()).ok
    assert (patchable(), variable.get()) == (before, "clean")
