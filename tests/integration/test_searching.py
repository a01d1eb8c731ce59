"""Tags, filters, and acting on all that match."""

import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

from apexq import Batchable, InvalidJob, JobRef, Queueable, Retry
from tests.integration.scheduling import HOURLY, at
from tests.support.audit import audit
from tests.support.waiting import finished


@pytest.fixture
def call(app, broken):
    @app.future
    def call(error: str = ""):
        if error in broken:
            raise {"key": KeyError, "os": OSError}[error]("down")

    return call


def test_children_and_hooks_inherit_tags_and_add_their_own(app, harness, work):
    @app.future
    def parent():
        app.enqueue(work.job(), tags=["child", "import:march"])

    app.schedule("Hourly", HOURLY, parent.job(), tags=["import:march"])
    app.chain(JobRef("work"), [work.job()], tags=("chained",))
    harness.advance("1h")
    assert [job.tags for job in app.jobs.list(tag="import:march")] == [
        ["import:march", "child"],
        ["import:march"],
    ]
    assert (app.jobs.count(tag="chained"), app.triggers.get("Hourly").tags) == (2, ["import:march"])


@pytest.mark.parametrize("tags", ["march", [""], [7], ["a\nb"], ["x" * 256], list("abcdefghijk")])
def test_bad_tags_store_nothing(app, harness, work, tags):
    with pytest.raises(InvalidJob, match="tag"):
        app.enqueue(work.job(), tags=tags)
    assert app.jobs.count() == 0


def test_every_filter_and_mix_of_them_agrees_with_the_records(app, harness, call, work, broken):
    broken |= {"key", "os"}
    for minute in range(3):
        for number in range(220):
            job = [call.job(), call.job("key"), call.job("os"), work.job()][number % 4]
            place = {"tenant": number % 3 or None, "queue": "batch" if number % 5 else None}
            app.enqueue(
                job, tags=["a", "b"][: number % 7], delay=f"{number % 2 * minute}h", **place
            )
        harness.advance("1m")
    jobs = list(app.jobs.list())
    tests = {
        "tag": (["a", "b", "c"], lambda job, tag: tag in job.tags),
        "tenant": ([1, "2", 0], lambda job, tenant: job.tenant == str(tenant)),
        "queue": (["batch", "queueable"], lambda job, queue: job.queue == queue),
        "name": (["call", "work"], lambda job, name: job.name == name),
        "error_type": (["KeyError", "OSError"], lambda job, kind: job.error_type == kind),
        "status": (["Queued", "Failed"], lambda job, status: job.status == status),
        "ok": ([True, False], lambda job, ok: job.ended and job.ok == ok),
        "since": ([at(minutes=1)], lambda job, since: job.created_at >= since),
        "until": ([at(minutes=1)], lambda job, until: job.created_at <= until),
    }

    @given(st.fixed_dictionaries({}, optional={k: st.sampled_from(v[0]) for k, v in tests.items()}))
    def agrees(filters):
        wanted = [job.id for job in jobs if all(tests[k][1](job, v) for k, v in filters.items())]
        assert [job.id for job in app.jobs.list(**filters)] == wanted
        assert app.jobs.count(**filters) == len(wanted)

    assert len(jobs) == 660
    agrees()


def test_failures_are_grouped_and_each_group_is_retried_oldest_first(
    app, harness, stored, call, broken
):
    broken |= {"key", "os"}
    ids = app.enqueue_many([call.job("key")] * 450 + [call.job("os")] * 2)
    harness.drain()
    groups = [(each.error_type, each.count, each.example) for each in app.inspection.failures()[1]]
    assert groups == [("KeyError", 450, "'down'"), ("OSError", 2, "down")]
    broken.clear()
    assert app.jobs.retry_all(name="call", error_type="KeyError") == 450
    assert harness._run_next_step().claim.job_id == ids[0]
    assert [each.error_type for each in app.inspection.failures()[1]] == ["OSError"]
    audit(stored)


def test_only_jobs_that_existed_are_touched_and_each_once(app, harness, call, broken, monkeypatch):
    broken.add("key")
    app.enqueue_many([call.job("key")] * 300, tags=["t"])
    harness.drain()
    once = app.store.connection.transition

    def twice_and_with_more_failures(name, *more, **args):
        if name == "act_on_many":
            once(name, *more, **args)
            app.enqueue(call.job("key"), tags=["t"])
            harness.drain()
        return once(name, *more, **args)

    monkeypatch.setattr(app.store.connection, "transition", twice_and_with_more_failures)
    assert app.jobs.retry_all(tag="t") == 300
    harness.drain()
    attempts = [job.attempts for job in app.jobs.list()]
    assert (attempts[-300:], set(attempts[:-300])) == ([2] * 300, {1})


def test_abort_all_lets_no_later_job_start_and_costs_no_quota(app, harness, stored, work, ran):
    app.chain([work.job()] * 250, [work.job()] * 250, on_failure="continue", tenant=7)
    app.enqueue(work.job("kept"), tenant=8)
    assert asyncio.run(app.aio.jobs.abort_all(tenant=7)) == 500
    harness.drain()
    assert (ran, app.usage().daily_executions.used, app.jobs.abort_all(tenant=7)) == (
        ["kept"],
        1,
        0,
    )
    assert app.jobs.retry_all(tenant=7) == 500
    harness.drain()
    assert app.jobs.count(ok=True) == 501
    audit(stored)


@pytest.mark.parametrize(
    ("filters", "message"),
    [
        ({}, "No filter"),
        ({"tenant": None}, "No filter"),
        ({"tag": "", "name": "work"}, "tag is ''"),
        ({"tags": "a"}, "Did you mean 'tag'"),
    ],
)
def test_a_missing_or_empty_filter_aborts_nothing(app, harness, work, filters, message):
    job_id = work.enqueue()
    with pytest.raises(InvalidJob, match=message):
        app.jobs.abort_all(**filters)
    assert not app.jobs.get(job_id).ended


def test_failed_chunks_can_be_retried_after_an_abort_in_mid_retry(app, harness, broken):
    @app.job(scope=1)
    class Items(Batchable[int]):
        def start(self, ctx):
            return range(50)

        def execute(self, ctx, scope):
            assert scope[0] not in broken

    broken |= set(range(45))
    job_id = finished(harness, app.enqueue(Items())).id
    broken.clear()
    app.jobs.retry(job_id)
    harness._run_next_step()
    assert app.jobs.get(job_id).job_items_processed == 6
    app.abort(job_id)
    assert app.jobs.get(job_id).number_of_errors == 44
    app.jobs.retry(job_id)
    assert finished(harness, job_id).ok


def test_throughput_is_counted_by_the_minute(app, harness, call, broken):
    broken.add("key")
    for jobs in ([call.job()] * 3, [], [call.job(), call.job("key")]):
        harness.advance("1m")
        app.enqueue_many(jobs)
        harness.drain()
    last = app.inspection.throughput(app.now(), 60_000, 4)
    assert [(each.ok, each.failed) for each in last] == [(0, 0), (3, 0), (0, 0), (1, 1)]


def test_abort_all_spares_the_finalizers_of_what_it_aborts(app, harness, ran):
    @app.job
    class Slow(Queueable):
        def execute(self, ctx):
            raise Retry(after="1h")

        def finalize(self, ctx, error):
            ran.append(error.type)

    finished(harness, app.enqueue(Slow(), tags=["t"]))
    assert [app.jobs.abort_all(tag="t") for _ in range(2)] == [1, 0]
    harness.drain()
    assert ran == ["Aborted"]


def test_jobs_from_a_clock_that_was_ahead_are_counted_and_aborted(app, harness, work):
    for _ in range(2):
        app.enqueue(work.job(), tags=["t"], delay="1d")
        harness._check_in()
        harness._now -= 600_000
        harness._check_in()
    assert (app.jobs.count(tag="t"), app.jobs.abort_all(tag="t")) == (2, 2)


def test_retry_all_runs_no_time_that_a_later_backfill_took_on(app, harness, jobs):
    app.schedule("Hourly", HOURLY, jobs.Fire())
    app.triggers.backfill("Hourly", at(hours=-3), at())
    assert app.jobs.abort_all(trigger="Hourly") == 4
    app.triggers.backfill("Hourly", at(hours=-3), at())
    assert app.jobs.retry_all(trigger="Hourly") == 0


def test_a_confirmed_retry_does_not_undo_an_abort_that_came_after_its_count(
    app, harness, call, broken
):
    broken.add("key")
    app.enqueue(call.job("key"), tags=[" t "])
    delayed = app.enqueue(call.job(), tags=["t"], delay="1d")
    harness.drain()
    counted = app.inspection.search({"tag": "t"}).for_action("retry")
    harness.advance("1s")
    app.abort(delayed)
    assert (counted.act_and_tally("retry").done, app.jobs.get(delayed).status) == (1, "Aborted")
