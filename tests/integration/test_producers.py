import asyncio
import inspect
import itertools
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from contextvars import copy_context
from functools import partial
from multiprocessing import get_context

import pytest

from apexq import App, DuplicateJob, InvalidJob, InvalidState, JobRef, LimitExceeded, NotFound
from tests.support.waiting import finished


def test_a_repeated_job_id_does_nothing(app, harness, work, ran):
    for name in ("first", "second"):
        assert app.enqueue(work.job(name), job_id="invoice:7") == "invoice:7"
        harness.drain()
    assert (ran, app.usage().daily_executions.used) == (["first"], 1)
    with pytest.raises(InvalidJob, match="job_id is"):
        app.enqueue(work.job(), job_id='a"b')


def test_a_transaction_takes_effect_at_its_end_or_not_at_all(app, harness, work, ran):
    with suppress(KeyError), app.transaction():
        work.enqueue("rolled back")
        raise KeyError
    with app.transaction():
        work.enqueue("outer")
        with suppress(KeyError), app.transaction():
            app.enqueue(work.job("inner, rolled back"), unique_key="k")
            raise KeyError
        with app.transaction():
            twin = app.enqueue(work.job("aborted"), unique_key="k")
        with pytest.raises(DuplicateJob):
            app.enqueue(work.job(), unique_key="k")
        app.abort(twin)
        app.enqueue(work.job("inner"), unique_key="k")
        assert not list(app.jobs.list())
    harness.drain()
    assert ran == ["outer", "inner"]


@pytest.mark.parametrize("is_stored", [True, False])
@pytest.mark.parametrize("nested", ["neither", "abort", "enqueue", "both"])
def test_a_job_id_that_the_transaction_aborted_is_refused(app, harness, work, is_stored, nested):
    def around(call):
        return app.transaction() if nested in (call, "both") else nullcontext()

    if is_stored:
        app.enqueue(work.job(), job_id="import")
    with app.transaction():
        app.enqueue(work.job(), job_id="import")
        with around("abort"):
            app.abort("import")
        with around("enqueue"), pytest.raises(InvalidState, match=r"'import'.*another job_id"):
            app.enqueue(work.job(), job_id="import")
        app.enqueue(work.job(), job_id="import-2")
    statuses = {job.id: job.status for job in app.jobs.list()}
    assert statuses == {"import": "Aborted", "import-2": "Queued"}


def test_an_abort_that_was_rolled_back_refuses_nothing(app, harness, work):
    app.enqueue(work.job(), job_id="import")
    with app.transaction():
        with suppress(KeyError), app.transaction():
            app.abort("import")
            raise KeyError
        app.enqueue(work.job(), job_id="import")
    assert app.jobs.get("import").status == "Queued"


def test_a_nested_transaction_is_refused_if_its_job_id_was_aborted_meanwhile(app, harness, work):
    def enqueue_while_another_task_aborts(other_task):
        with app.transaction():
            app.enqueue(work.job(), job_id="import")
            other_task.run(app.abort, "import")

    app.enqueue(work.job(), job_id="import")
    with app.transaction(), pytest.raises(InvalidState, match="already aborted"):
        enqueue_while_another_task_aborts(copy_context())


def test_a_job_id_that_the_step_aborted_is_refused(app, harness, work):
    @app.future
    def replace():
        app.abort("import")
        app.enqueue(work.job(), job_id="import")

    app.enqueue(work.job(), job_id="import", delay="1h")
    job = finished(harness, replace.enqueue())
    assert (job.error_type, app.jobs.get("import").ended) == ("InvalidState", False)


@pytest.mark.harness(limits={"scheduled_jobs": 1})
def test_a_transaction_can_swap_a_trigger_at_the_limit(app, harness, work):
    old = app.schedule("Old", "@daily", work.job())
    with app.transaction():
        app.abort(old)
        app.schedule("New", "@daily", work.job())
        with pytest.raises(LimitExceeded):
            app.schedule("Another", "@daily", work.job())
    assert [trigger.name for trigger in app.triggers.list()] == ["New"]


def test_input_past_a_limit_is_refused_whole(app, harness, work):
    with pytest.raises(LimitExceeded, match="call 10,001.*use a Batchable"):  # noqa: RUF043
        app.enqueue_many(itertools.repeat(work.job()))
    with pytest.raises(LimitExceeded, match="16 MiB"):
        app.enqueue_many(itertools.repeat(work.job("x" * 10**6)))
    with pytest.raises(InvalidJob, match=r"limits\.job_bytes"):
        work.enqueue("é" * 2**19)
    assert not list(app.jobs.list())


def test_a_task_that_outlives_its_transaction_cannot_lose_a_job(app, harness, work):
    async def main():
        async with app.aio.transaction():
            late = asyncio.create_task(app.aio.enqueue(work.job()))
        return await late

    assert app.jobs.get(asyncio.run(main())).status == "Queued"


@pytest.mark.harness(limits={"transaction_calls": 10})
def test_transactions_side_by_side_share_the_limit_of_the_one_around_them(app, harness, work):
    async def part(both_are_full):
        async with app.aio.transaction():
            await app.aio.enqueue_many([work.job()] * 9)
            await both_are_full.wait()

    async def main():
        both_are_full = asyncio.Barrier(2)
        async with app.aio.transaction():
            await asyncio.gather(part(both_are_full), part(both_are_full))

    with pytest.raises(LimitExceeded, match="call 18"):
        asyncio.run(main())
    assert not list(app.jobs.list())


def test_a_generator_that_is_dropped_in_its_transaction_ends_no_other(app, harness, work):
    def suspended():
        with app.transaction():
            yield work.enqueue()

    generator = suspended()
    next(generator)
    with suppress(KeyError), app.transaction():
        generator.close()
        work.enqueue()
        raise KeyError
    kept = work.enqueue()
    assert [job.id for job in app.jobs.list()] == [kept]


def test_a_pause_accepts_work_and_resuming_runs_it_in_order(app, harness, work, ran):
    @app.future(queue="mail")
    def mail():
        ran.append("mail")

    app.pause("queueable")
    app.enqueue_many(work.job(str(number)) for number in range(450))
    mail.enqueue()
    harness.drain()
    assert (ran, app.health().queues["queueable"].waiting) == (["mail"], 450)

    app.pause()
    with pytest.raises(InvalidState, match="All queues are paused"):
        app.resume("mail")
    with pytest.raises(NotFound, match="Did you mean 'mail'"):
        app.pause("mial")
    app.resume()
    harness.drain()
    assert ran == ["mail"]
    app.resume("queueable")
    harness.drain()
    assert ran[1:] == [str(number) for number in range(450)]


def test_purge_deletes_only_what_ended_before(app, harness, work):
    app.enqueue_many([work.job()] * 250)
    waiting = app.enqueue(work.job(), delay="9h")
    harness.advance("2h")
    recent = work.enqueue()
    harness.drain()
    assert app.jobs.purge(older_than="1h") == 250
    assert [job.id for job in app.jobs.list()] == [recent, waiting]


def test_aio_has_every_call_and_leaves_the_loop_free_while_redis_stalls(server):
    app = App("crm", redis_url=server.url)
    for manager in ("jobs", "triggers", "flex_queue"):
        public = {name for name in dir(getattr(app, manager)) if name[0] != "_"}
        assert public <= set(dir(getattr(app.aio, manager)))

    async def main():
        server.process.send_signal(signal.SIGSTOP)
        submit = asyncio.create_task(app.aio.enqueue(JobRef("Work")))
        await asyncio.sleep(0.05)  # never returns if the submit blocks the loop
        was_waiting = not submit.done()
        server.process.send_signal(signal.SIGCONT)
        async with app.aio.transaction():
            await app.aio.abort(await submit)
        ended = await app.aio.jobs.wait(await submit)
        return was_waiting, ended.status, [job.name async for job in app.aio.jobs.list()]

    assert asyncio.run(main()) == (True, "Aborted", ["Work"])


def test_one_app_serves_threads_and_forks_at_once(server):
    app = App("crm", redis_url=server.url)

    def produce(_=None):
        for number in range(100):
            args = {"pid": os.getpid(), "number": number}
            assert app.jobs.get(app.enqueue(JobRef("Work", args))).args == args

    produce()
    children = [get_context("fork").Process(target=produce) for _ in range(2)]
    for child in children:
        child.start()
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(produce, range(4)))
    for child in children:
        child.join()
    assert [child.exitcode for child in children] == [0, 0]
    assert app.health().waiting_by_job == {"Work": 700}


def test_making_an_app_opens_no_connection_and_a_producer_needs_no_celery():
    program = """
import sys
sys.addaudithook(lambda event, args: event == "socket.connect" and sys.exit("it connected"))
from apexq import App
app = App("crm")
assert "celery" not in sys.modules
app.celery
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def calls_about(api, job_id, stored_id, trigger, now):
    """Every call of `app` or `app.aio` that takes the id of a job, or a trigger's id or name."""
    jobs, flex, triggers = api.jobs, api.flex_queue, api.triggers
    for call in (jobs.get, jobs.wait, jobs.errors, jobs.logs, jobs.retry):
        yield job_id, partial(call, job_id)
    yield job_id, partial(jobs.list, before=job_id)
    for call in (flex.move_to_front, flex.move_to_end):
        yield job_id, partial(call, job_id)
    for call in (flex.move_before, flex.move_after):
        yield job_id, partial(call, job_id, stored_id)
        yield job_id, partial(call, stored_id, job_id)
    for call in (triggers.get, triggers.runs, triggers.pause, triggers.resume, triggers.run_now):
        yield trigger, partial(call, trigger)
    yield trigger, partial(triggers.reschedule, trigger, "@hourly")
    for call in (triggers.backfill, triggers.backfill_times):
        yield trigger, partial(call, trigger, now, now)


@pytest.mark.harness(raise_errors=True)
@pytest.mark.parametrize("inside", ["transaction", "step"])
@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("by_name", [False, True])
def test_what_is_not_committed_yet_is_said_to_exist_later(
    app, harness, work, inside, is_async, by_name
):
    stored_id, api = work.enqueue(), app.aio if is_async else app

    async def make(call):
        if inspect.isasyncgen(result := call()):
            await anext(result)
        elif is_async:
            await result

    @app.future
    async def submit_and_look():
        with app.transaction():
            job_id = work.enqueue()
        trigger_id = app.schedule("Nightly", "@daily", work.job())
        trigger = "Nightly" if by_name else trigger_id
        with app.transaction():
            for subject, call in calls_about(api, job_id, stored_id, trigger, app.now()):
                with pytest.raises(NotFound, match=f"'{subject}'.*once the step has succeeded"):
                    await make(call)

    if inside == "step":
        assert finished(harness, submit_and_look.enqueue()).ok
    else:
        with app.transaction():
            asyncio.run(submit_and_look())
    assert app.triggers.get("Nightly").name == "Nightly"


def test_a_transaction_still_reads_what_is_stored_and_misses_what_is_not(app, harness, work):
    app.enqueue(work.job(), job_id="import")
    old = app.schedule("Nightly", "@daily", work.job())
    with app.transaction():
        app.enqueue(work.job(), job_id="import")
        new = app.schedule("Nightly", "@hourly", work.job(), replace=True)
        with suppress(KeyError), app.transaction():
            rolled_back = work.enqueue()
            raise KeyError
        assert (app.jobs.get("import").id, app.triggers.get("Nightly").id) == ("import", old)
        with pytest.raises(NotFound, match="not in the flex queue"):
            app.flex_queue.move_to_front("import")
        for no_job in (rolled_back, new):
            with pytest.raises(NotFound, match="Nothing has the id"):
                app.jobs.get(no_job)
