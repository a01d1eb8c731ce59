"""Retries, results, chains, finalizers and error handlers."""

import time
from contextlib import suppress
from datetime import timedelta
from itertools import pairwise

import pytest

import apexq
from apexq import (
    Batchable,
    Fail,
    JobRef,
    LimitExceeded,
    Queueable,
    Retry,
)
from tests.support.audit import audit
from tests.support.waiting import finished


def test_retries_wait_longer_each_time_and_cost_one_each(app, harness):
    times = []

    @app.future(retries=4, backoff="10s")
    def flaky():
        times.append(app.now())
        raise OSError("down")

    job = finished(harness, flaky.enqueue(), "1h")
    gaps = [(later - earlier).total_seconds() for earlier, later in pairwise(times)]
    assert all(0.75 <= gap / (10 * 2**n) <= 1.25 for n, gap in enumerate(gaps))
    assert len({round(gap / 2**n, 1) for n, gap in enumerate(gaps)}) > 1
    assert (job.status, job.attempts, app.usage().daily_executions.used) == ("Failed", 5, 5)
    assert [error.message for error in app.jobs.errors(job.id)] == ["down"]


def test_raising_retry_uses_no_retry_and_raising_fail_skips_the_rest(app, harness):
    @app.future(retries=1)
    def picky():
        raise Retry(after="1m") if apexq.current().attempt < 4 else Fail("No such account")

    job = finished(harness, picky.enqueue(), "1h")
    assert (job.status, job.attempts, job.extended_status) == ("Failed", 4, "Fail: No such account")
    assert job.completed_at - job.created_at == timedelta(minutes=3)


def test_a_chain_stops_at_a_failure_and_a_retry_resumes_it(app, harness, work, ran, broken):
    @app.job
    class Middle(Batchable[str]):
        def start(self, ctx):
            return ["b"]

        def execute(self, ctx, scope):
            work(scope[0])

    broken.add("b")
    ids = app.chain(work.job("a"), Middle(), work.job("c"), work.job("d"))
    assert [app.jobs.get(each).held_for for each in ids] == [None, "chain", "chain", "chain"]
    harness.drain()
    assert [app.jobs.get(each).status for each in ids] == ["Completed"] * 2 + ["Aborted"] * 2
    assert all(ids[1] in app.jobs.get(each).extended_status for each in ids[2:])

    broken.clear()
    app.jobs.retry(ids[1])
    harness.drain()
    assert ran == ["a", "b", "b", "c", "d"]
    assert all(app.jobs.get(each).ok for each in ids)


def test_aborting_the_middle_of_a_chain_ends_the_rest(app, harness, work, ran):
    ids = app.chain(*map(work.job, "abc"))
    app.abort(ids[1])
    harness.drain()
    assert (ran, app.jobs.get(ids[2]).status) == (["a"], "Aborted")


@pytest.mark.parametrize(
    ("how", "error_type"),
    [("succeed", None), ("raise", "KeyError"), ("sleep", "StepTimeout"), ("abort", "Aborted")],
)
def test_finalize_runs_once_and_free_however_the_job_ended(app, harness, ran, how, error_type):
    @app.job(timeout=1 if how == "sleep" else 60)
    class Guarded(Queueable):
        def execute(self, ctx):
            if how == "abort":
                app.abort(ctx.job_id)
            elif how == "sleep":
                with suppress(BaseException):
                    time.sleep(30)
            elif how == "raise":
                raise KeyError("x")

        def finalize(self, ctx, error):
            ran.append((ctx.job_id, error and error.type))

    job_id = app.enqueue(Guarded())
    app.abort(app.enqueue(Guarded(), delay="1s"))  # never started, so never finalized
    harness.advance("1m")
    assert (ran, app.usage().daily_executions.used) == ([(job_id, error_type)], 1)


def test_finalizers_may_enqueue_again_five_times_and_no_more(app, harness, ran):
    @app.job
    class Stubborn(Queueable):
        def execute(self, ctx):
            ran.append("try")
            raise OSError

        def finalize(self, ctx, error):
            try:
                app.enqueue(Stubborn())
            except LimitExceeded:
                ran.append("gave up")

    app.enqueue(Stubborn())
    harness.drain()
    assert ran == ["try"] * 6 + ["gave up"]


@pytest.mark.harness(limits={"daily_executions": 5})
def test_a_handler_gets_each_final_error_but_none_of_its_own_children(app, harness, work, broken):
    alerts = []

    @app.on_error
    def alert(error):
        alerts.append(error)
        work.enqueue("bad")

    @app.job(retries=1, backoff="1s")
    class Chunks(Batchable[int]):
        def start(self, ctx):
            return [1]

        def execute(self, ctx, scope):
            raise ValueError("né \udc80")

    broken.add("bad")
    job_id = app.execute_batch(Chunks())
    harness.advance("1m")
    [error] = alerts
    assert (error.job_id, error.job, error.phase, error.chunk) == (job_id, "Chunks", "execute", 1)
    assert (error.type, error.message) == ("ValueError", "né \\udc80")
    assert "in execute" in error.traceback
    assert error.at == app.jobs.errors(job_id)[0].at
    assert app.usage().daily_executions.by_job == {"Chunks": 4, "work": 1}


def test_a_handler_has_the_options_of_its_definition(app, harness, ran):
    @app.on_error(queue="alerts", priority=2, expires="1h")
    def page(error):
        ran.append(error.type)

    @app.future(retries=0)
    def crash():
        raise ValueError

    app.pause("alerts")
    crash.enqueue()
    harness.advance("59m")
    [handler] = app.jobs.list(name="page")
    assert (handler.status, handler.queue, handler.priority) == ("Queued", "alerts", 2)
    harness.advance("2m")
    assert (app.jobs.get(handler.id).status, ran) == ("Aborted", [])


def test_a_result_that_cannot_be_stored_is_dropped_and_the_job_is_ok(app, harness):
    @app.future
    def answer(storable: bool):
        return {"big": 10**30, "empty": []} if storable else object()

    assert finished(harness, answer.enqueue(True)).result == {"big": 10**30, "empty": []}
    job = finished(harness, answer.enqueue(False))
    assert (job.ok, job.result) == (True, None)


@pytest.mark.parametrize("hook", ["finalizer", "handler"])
def test_a_hook_that_retries_its_job_is_capped_too_until_a_person_retries(app, harness, ran, hook):
    def retry(job_id):
        try:
            app.jobs.retry(job_id)
        except LimitExceeded:
            ran.append("gave up")

    @app.job
    class Stubborn(Queueable):
        def execute(self, ctx):
            ran.append("try")
            raise OSError

        def finalize(self, ctx, error):
            if hook == "finalizer":
                retry(ctx.job_id)

    if hook == "handler":
        app.on_error(lambda error: retry(error.job_id), name="handler")
    job_id = app.enqueue(Stubborn())
    harness.drain()
    app.jobs.retry(job_id)
    harness.drain()
    assert ran == (["try"] * 6 + ["gave up"]) * 2


@pytest.mark.parametrize("is_freed", [False, True])
def test_a_name_taken_in_mid_step_is_told_and_a_retry_lets_the_chain_go_on(
    app, harness, other, work, ran, is_freed
):
    app.on_error(lambda error: ran.append(error.type), name="alert")

    @app.future
    def first():
        ran.append("first")
        app.schedule("Follow-up", "@yearly", work.job("inside"))
        other.schedule("Follow-up", "@yearly", JobRef("work", {"name": "outside"}))

    ids = app.chain(first.job(), work.job("second"))
    assert (finished(harness, ids[1]).status, ran) == ("Aborted", ["first", "DuplicateName"])
    if is_freed:
        app.abort("Follow-up")
    app.jobs.retry(ids[0])
    assert (finished(harness, ids[1]).ok, ran[2:]) == (True, ["second"])
    assert app.triggers.get("Follow-up").args["name"] == ("inside" if is_freed else "outside")
    assert ("given up" in (app.jobs.get(ids[0]).extended_status or "")) != is_freed


def test_the_news_of_a_failure_and_of_its_retry_travels_down_a_long_chain(
    app, harness, stored, work, ran, broken
):
    broken.add("0")
    ids = app.chain(*(work.job(str(number)) for number in range(700)))
    harness._run_next_step()
    assert app.jobs.get(ids[-1]).status == "Holding"  # one script does only a page
    app.jobs.retry(ids[0])
    assert (finished(harness, ids[-1]).status, ran) == ("Aborted", ["0", "0"])
    broken.clear()
    app.jobs.retry(ids[0])
    assert (finished(harness, ids[-1]).ok, len(ran)) == (True, 702)
    audit(stored)
