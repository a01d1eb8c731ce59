"""What a step can do, and what becomes of it."""

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import date, timedelta

import pytest

import apexq
from apexq import (
    App,
    Batchable,
    DuplicateJob,
    DuplicateName,
    InvalidJob,
    JobRef,
    Queueable,
)
from tests.support.waiting import finished


def test_a_steps_effects_come_with_its_success_in_order_or_not_at_all(app, harness, work, ran):
    victim = app.enqueue(work.job("victim"), delay="1h")

    @app.future(retries=1, backoff="1m")
    def parent():
        ctx = apexq.current()
        work.enqueue(f"a{ctx.attempt}")
        app.abort(work.enqueue("never"))
        work.enqueue(f"b{ctx.attempt}")
        app.schedule("Made", "@yearly", work.job())
        app.abort(victim)
        ctx.count("tries")
        assert ctx.attempt == 2

    job_id = parent.enqueue()
    harness.drain()
    assert (ran, list(app.triggers.list()), app.jobs.get(victim).status) == ([], [], "Queued")
    job = finished(harness, job_id, "2h")
    assert (ran, job.counts, app.jobs.get(victim).status) == (["a2", "b2"], {"tries": 1}, "Aborted")
    assert [trigger.name for trigger in app.triggers.list()] == ["Made"]


def test_a_step_that_is_aborted_while_it_runs_sees_it_and_has_no_effects(
    app, harness, other, work, ran
):
    @app.future
    def doomed():
        ctx = apexq.current()
        work.enqueue("child")
        ran.append(ctx.aborted)
        other.abort(ctx.job_id)
        ran.append(ctx.aborted)

    assert finished(harness, doomed.enqueue()).status == "Aborted"
    assert ran == [False, True]


def test_conflicts_that_arise_while_a_step_runs_are_recorded_and_it_is_not_rerun(
    app, harness, other, work
):
    twins = []

    @app.future(retries=3)
    def parent():
        child = app.enqueue(work.job(), unique_key="k")
        app.schedule("Name", "@yearly", work.job("inside"))
        twins.append(other.enqueue(JobRef("work"), unique_key="k", delay="1d"))
        other.schedule("Name", "@yearly", JobRef("work", {"name": "outside"}))
        return child

    job = finished(harness, parent.enqueue(), "1h")
    child = app.jobs.get(job.result)
    assert (job.status, job.ok, job.attempts) == ("Completed", False, 1)
    assert [error.type for error in app.jobs.errors(job.id)] == ["DuplicateName"]
    assert (child.status, twins[0] in child.extended_status) == ("Aborted", True)
    assert app.triggers.get("Name").args == {"name": "outside"}


@pytest.mark.parametrize("until", ["started", "ended"])
def test_a_unique_key_holds_until_the_job_starts_or_ends(app, harness, other, ran, until):
    @app.future
    def sync():
        try:
            other.enqueue(JobRef("sync"), unique_key="7", delay="1d")
        except DuplicateJob:
            ran.append("still held")

    first = app.enqueue(sync.job(), unique_key="7", unique_until=until)
    with pytest.raises(DuplicateJob) as refusal:
        app.enqueue(sync.job(), unique_key="7")
    harness.drain()
    assert (refusal.value.job_id, ran) == (first, ["still held"] * (until == "ended"))
    app.abort(next(app.jobs.list()).id)
    app.enqueue(sync.job(), unique_key="7")


def test_max_depth_is_inherited_and_raises_where_the_child_is_enqueued(app, harness, ran):
    @app.future
    def descend():
        ran.append(apexq.current().depth)
        descend.enqueue()

    app.enqueue(descend.job(), max_depth=3)
    harness.drain()
    assert ran == [1, 2, 3]
    assert "max_depth is 3" in next(app.jobs.list()).extended_status


def test_counts_are_exact_beyond_what_luas_json_can_hold(app, harness):
    @app.future
    def count():
        apexq.current().count("cents", 2**53 - 1)
        with pytest.raises(InvalidJob):
            apexq.current().count("cents", 0.5)

    counts = finished(harness, count.enqueue()).counts
    assert (counts["cents"], counts["missing"]) == (2**53 - 1, 0)


def test_async_jobs_share_a_loop_keep_their_context_and_time_out(app, harness, work, ran):
    loops = []

    async def fetch(seconds: float):
        loops.append(asyncio.get_running_loop())
        await asyncio.sleep(seconds)
        await app.aio.enqueue(work.job(apexq.current().job_id))

    patient, hurried = app.future(fetch), app.future(name="hurried", timeout="200ms")(fetch)
    ids = [patient.enqueue(0), patient.enqueue(0), hurried.enqueue(30), patient.enqueue(0)]
    harness.drain()
    assert loops[0] is loops[1]
    assert (
        ran == [job.parent_job_id for job in app.jobs.list(name="work")][::-1] == [*ids[:2], ids[3]]
    )
    assert app.jobs.errors(ids[2])[0].type == "StepTimeout"


def test_middleware_wraps_each_step_and_cannot_hide_a_failure(app, harness, work, ran, broken):
    def layer(name):
        @contextmanager
        def middleware(ctx, job):
            ran.append(f"enter {name}")
            with suppress(ValueError):
                yield
            ran.append(f"leave {name}")

        return middleware

    app.middleware += [layer("outer"), layer("inner")]
    broken.add("work")
    assert finished(harness, work.enqueue("work")).status == "Failed"
    assert ran == ["enter outer", "enter inner", "work", "leave inner", "leave outer"]


def test_a_future_takes_any_named_parameters_and_runs_here_when_called(app, harness):
    @app.future
    def odd(json: int, /, execute, _private="x", *, copy: timedelta = timedelta(0)):
        return [json, execute, _private, copy.days]

    assert odd(1, 2) == [1, 2, "x", 0]
    job = finished(harness, odd.enqueue(1, execute=[2], copy=timedelta(3)))
    assert (job.result, job.job_type, job.args["json"]) == ([1, [2], "x", 3], "Future", 1)
    with pytest.raises(InvalidJob, match="missing a required argument"):
        odd.enqueue(1)
    with pytest.raises(InvalidJob, match="json: Input should be a valid integer"):
        odd.enqueue("one", 2)


def test_a_second_job_of_the_same_name_is_refused(app, work):
    with pytest.raises(DuplicateName, match="name="):
        app.future(name="work")(lambda: None)


def test_a_job_ref_gets_the_workers_kind_queue_and_options(app, harness, other):
    @app.job(queue="bulk", scope=2)
    class Bulk(Batchable[int]):
        count: int

        def start(self, ctx):
            return range(self.count)

        def execute(self, ctx, scope): ...

    ref = JobRef("Bulk", {"count": 4})
    ids = [other.enqueue(ref), other.execute_batch(ref), other.execute_batch(ref, scope=1)]
    harness.drain()
    jobs = [app.jobs.get(each) for each in ids]
    assert [(job.ok, job.queue, job.total_job_items) for job in jobs] == [
        (True, "bulk", chunks) for chunks in (2, 2, 4)
    ]
    assert app.usage().daily_executions.used == 14


@pytest.mark.parametrize("ref", [JobRef("Newer"), JobRef("work", {"newer_field": 1})])
def test_a_job_that_no_worker_can_run_fails_after_15_minutes_and_is_charged_once(
    app, harness, other, work, ref
):
    waiting = finished(harness, other.enqueue(ref), "14m")
    assert (waiting.status, waiting.attempts, waiting.started_at) == ("Queued", 0, None)
    assert waiting.extended_status.startswith("Waiting for a worker that can run it")
    assert finished(harness, waiting.id, "2m").status == "Failed"
    assert app.usage().daily_executions.used == 1

    app.future(name="Newer")(lambda: None)
    app.jobs.retry(waiting.id)
    assert finished(harness, waiting.id).ok == (ref.name == "Newer")


@pytest.mark.parametrize("fails", [False, True])
def test_a_steps_threads_are_part_of_it(app, harness, work, fails):
    def on_a_thread(name):
        apexq.current().count("threads")
        work.enqueue(name)

    @app.future
    def parent():
        with ThreadPoolExecutor(2) as threads:
            list(threads.map(on_a_thread, "ab"))
        assert not fails

    job = finished(harness, parent.enqueue())
    children = [child.parent_job_id for child in app.jobs.list(name="work")]
    assert (children, job.counts["threads"]) == (([], 0) if fails else ([job.id] * 2, 2))


def test_what_a_failed_async_step_left_unfinished_does_not_go_on_in_the_next(app, harness, ran):
    async def charge(attempt):
        await asyncio.sleep(0.01)
        ran.append(attempt)

    async def check(attempt):
        assert attempt == 2

    @app.future(retries=1)
    async def pay():
        attempt = apexq.current().attempt
        await asyncio.gather(check(attempt), charge(attempt))

    assert finished(harness, pay.enqueue(), "1m").ok
    assert ran == [2]


def test_a_job_ref_to_a_known_job_changes_no_value(app, harness, ran):
    @app.future
    def typed(raw: bytes, day: date, untyped=None):
        ran.append((raw, day))

    args = {"raw": b"abcd", "day": date(2027, 1, 2)}
    app.enqueue(JobRef("typed", args))
    with pytest.raises(InvalidJob, match=r"untyped \(tuple\)"):
        app.enqueue(JobRef("typed", args | {"untyped": (1, 2)}))
    harness.drain()
    assert ran == [tuple(args.values())]


@pytest.mark.filterwarnings("ignore:Field name")
def test_a_job_that_could_never_run_is_refused_when_it_is_registered(app):
    class Yields(Queueable):
        def execute(self, ctx):
            yield

    class Period(Batchable[int]):
        def start(self, ctx): ...

    class Dated(Period):
        start: date

        def execute(self, ctx, scope): ...

    for model, cause in [(Yields, "yields"), (Period, "must define execute"), (Dated, "start")]:
        with pytest.raises(InvalidJob, match=cause):
            app.job(model)


def test_a_job_ref_goes_straight_to_the_queue_that_workers_published(app, harness, other, work):
    app.future(name="mail", queue="mail")(lambda: None)
    finished(harness, work.enqueue())
    assert app.jobs.get(other.enqueue(JobRef("mail"))).queue == "mail"


def test_the_steps_of_several_jobs_start_oldest_first(app, harness, work, ran):
    @app.future
    def other_work(name: str):
        ran.append(name)

    kinds = [work, work, work, other_work, work, other_work, other_work, work]
    ids = [kind.enqueue(str(number)) for number, kind in enumerate(kinds[:3])]
    harness._run_next_step()
    ids += [kind.enqueue(str(number)) for number, kind in enumerate(kinds[3:], 3)]
    app.abort(ids[1])
    harness.drain()
    assert ran == list("0234567")


def test_after_a_rollback_the_running_workers_definitions_count_again(app, harness, other):
    app.future(name="mail", queue="old")(lambda: None)
    withdrawn = App("crm")
    withdrawn.future(name="mail", queue="new")(lambda: None)

    def heartbeat(version):
        about = {"queues": [], "concurrency": 1}
        app.store.turns.renew("worker", about, version.registry.published, [], 15_000)
        return app.jobs.get(other.enqueue(JobRef("mail"), delay="1d")).queue

    assert [heartbeat(app), heartbeat(withdrawn), heartbeat(app)] == ["old", "new", "new"]
    harness.advance("10s")
    assert heartbeat(app) == "old"


def test_large_counts_of_one_burst_add_up_exactly(app, harness):
    @app.job(burst=True, scope=1, concurrency=9)
    class Cents(Batchable[int]):
        def start(self, ctx):
            return [2**53 - 1, 2, 1]

        def execute(self, ctx, scope): ...

    job_id, turns, published = app.execute_batch(Cents()), app.store.turns, app.registry.published
    harness._run_next_step()
    claims = turns.exchange("token", 0, "batch", published, 3000, [], take=9).claims
    outcomes = [
        {"step": each.step_id, "outcome": "success", "counts": {"cents": each.records[1:-1]}}
        for each in claims
    ]
    turns.exchange("token", 1, "batch", published, 3000, outcomes, take=0)
    assert app.jobs.get(job_id).counts == {"cents": 2**53 + 2}


@pytest.mark.filterwarnings("ignore:.*multi-threaded")
@pytest.mark.parametrize(("ending", "status"), [(None, 0), (SystemExit(3), 3), (KeyError(), 1)])
def test_a_forked_child_ends_with_the_jobs_method(app, harness, ending, status):
    @app.future
    def forks():
        if child := os.fork():
            return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if ending:
            raise ending
        return None

    job = finished(harness, forks.enqueue())
    assert (job.ok, job.result, job.attempts) == (True, status, 1)


def test_a_batch_that_a_deploy_makes_stateful_while_its_chunks_run_at_once_fails(app, harness):
    class Total(Batchable[int]):
        total: int = 0

        def start(self, ctx):
            app.pause("batch")
            return range(4)

        def execute(self, ctx, scope):
            self.total += 1

    batch = app.execute_batch(app.job(scope=1, concurrency=4)(Total)())
    harness.drain()
    deployed = App("crm")
    deployed.job(scope=1, stateful=True)(Total)
    app.registry = deployed.registry
    app.resume("batch")
    job = finished(harness, batch)
    assert (job.ok, "is stateful now" in job.extended_status) == (False, True)
