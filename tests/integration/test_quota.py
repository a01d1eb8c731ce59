from datetime import timedelta

import pytest

from apexq import Batchable, FixedRate, Queueable, QuotaExceeded, Throttle
from tests.conftest import MONDAY
from tests.support.audit import audit
from tests.support.waiting import finished

pytestmark = pytest.mark.harness(limits={"daily_executions": 10})


@pytest.fixture
def Work(app):
    @app.job(retries=1, backoff="1s")
    class Work(Queueable):
        children: int = 0
        fails: bool = False

        def execute(self, ctx):
            app.enqueue_many(Work() for _ in range(self.children))
            assert not self.fails

    return Work


@pytest.fixture
def Items(app):
    @app.job(scope=1)
    class Items(Batchable[int]):
        count: int

        def start(self, ctx):
            return range(self.count)

        def execute(self, ctx, scope): ...

    return Items


def used(app):
    return app.usage().daily_executions.used


def test_the_window_rolls_and_a_refusal_says_when_there_is_room(app, harness, Work):
    app.enqueue_many([Work()] * 4)
    harness.advance("6h")
    app.enqueue_many([Work()] * 6)
    with pytest.raises(QuotaExceeded) as refusal:
        app.enqueue(Work())

    harness.advance(refusal.value.retry_at - app.now() - timedelta(seconds=1))
    assert used(app) == 10
    harness.advance("1s")
    assert used(app) == 6
    with pytest.raises(QuotaExceeded):
        app.enqueue_many([Work()] * 5)
    assert len(app.enqueue_many([Work()] * 4)) == 4


def test_more_than_the_whole_quota_at_once_has_no_time_to_retry(app, harness, Work):
    with pytest.raises(QuotaExceeded, match="fewer at once") as refusal:
        app.enqueue_many([Work()] * 11)
    assert (refusal.value.retry_at, used(app)) == (None, 0)


def test_fires_children_retries_and_delayed_jobs_wait_and_then_all_run(app, harness, Work):
    app.schedule("Once", app.now() + timedelta(minutes=1), Work())
    app.enqueue(Work(), delay="1m")
    app.enqueue(Work(fails=True))
    app.enqueue(Work(children=9))
    harness.advance("2m")
    app.enqueue(Work(), on_quota="hold")

    assert [job.held_for for job in app.jobs.list(status="Holding")] == ["quota"] * 5
    assert used(app) == 10
    harness.advance("24h")
    assert not list(app.jobs.list(status=["Holding", "Queued"]))
    assert used(app) == 5


def test_held_work_goes_before_a_producer_even_while_no_beat_runs(app, harness, Work):
    for _ in range(19):
        app.enqueue(Work(), on_quota="hold")
    harness.drain()
    harness._now += 25 * 3600 * 1000

    app.enqueue(Work())
    with pytest.raises(QuotaExceeded):
        app.enqueue(Work())


def test_a_batch_costs_its_chunks_and_two(app, harness, Items, Work):
    app.execute_batch(Items(count=3))
    app.enqueue(Work())
    harness.drain()
    assert app.usage().daily_executions.by_job == {"Items": 5, "Work": 1}


def test_a_batch_that_does_not_fit_runs_as_far_as_it_can_and_then_waits(app, harness, Items, Work):
    app.enqueue_many([Work()] * 3)
    batch = app.execute_batch(Items(count=7))
    harness.drain()

    held = app.jobs.get(batch)
    assert (held.status, held.held_for, held.job_items_processed) == ("Holding", "quota", 6)
    assert [job.id for job in app.jobs.list(status="Holding")] == [batch]
    harness.advance("25h")
    assert app.jobs.get(batch).ok


def test_a_batch_beyond_the_whole_limit_fails_before_its_first_chunk(app, harness, raw, Items):
    batch = app.execute_batch(Items(count=10))
    harness.drain()
    job = app.jobs.get(batch)
    assert (job.status, job.job_items_processed, used(app)) == ("Failed", 0, 1)
    assert "limits.daily_executions is 10" in job.extended_status
    assert not raw.keys("*:chunks:*")


@pytest.mark.harness(limits={"daily_executions": 100})
def test_other_jobs_leave_a_paused_batch_a_tenth_at_most(app, harness, Items, Work):
    batch = app.execute_batch(Items(count=80))
    harness._run_next_step()
    app.pause(job="Items")
    last = app.enqueue_many([Work()] * 100, on_quota="hold")[-1]
    harness.drain()
    assert app.usage().daily_executions.by_job == {"Work": 89, "Items": 1}
    assert app.jobs.get(last).wait.limit == "batches"

    app.abort(batch)
    harness.drain()
    assert used(app) == 100


def test_a_long_wait_cannot_overshoot_the_limit(app, harness, Work):
    app.pause(job="Work")
    for _ in range(3):
        app.enqueue_many([Work()] * 10, on_quota="hold")
        harness.advance("25h")
    assert used(app) == 0
    app.resume(job="Work")
    for ended in (10, 20, 30):
        harness.drain()
        assert (app.jobs.count(ok=True), used(app)) == (ended, 10)
        harness.advance("24h1m")


def test_one_tenants_backlog_locks_out_no_other(app, harness):
    @app.future(throttle=Throttle("fair", rate="2/d", per_tenant=True), tenant_field="org")
    def sync(org: str): ...

    app.enqueue_many([sync.job("free")] * 10)
    harness.drain()
    with pytest.raises(QuotaExceeded, match="ready steps will take 8"):
        sync.enqueue("free")
    assert finished(harness, sync.enqueue("paying")).ok
    assert used(app) == 3


def test_runs_go_first_then_started_batches_then_the_rest(app, harness, Items, Work):
    app.enqueue_many([Work()] * 9)
    harness.drain()
    app.execute_batch(Items(count=4))
    harness._run_next_step()
    app.enqueue_many([Work()] * 20, on_quota="hold", priority=100)
    app.schedule(
        "Often", FixedRate("1m"), Work(), overlap="allow", end_at=MONDAY + timedelta(minutes=8)
    )
    harness.advance("24h1m")
    assert app.jobs.count(trigger="Often", ok=True) == 9
    assert app.usage().daily_executions.by_job == {"Work": 9, "Items": 1}


@pytest.mark.parametrize("how", ["lost", "unstarted"])
def test_a_step_that_runs_again_for_no_fault_of_its_own_is_not_charged_again(
    app, harness, stored, Work, how
):
    ids, turns, published = app.enqueue_many([Work()] * 10), app.store.turns, app.registry.published
    turns.exchange("token", 0, "queueable", published, 15_000, [], 1)
    harness.drain()
    assert used(app) == 10
    if how == "lost":
        turns.forfeit(["token"])
    else:
        outcome = {"step": ids[0], "outcome": how}
        turns.exchange("token", 1, "queueable", published, 15_000, [outcome], 0)
    assert app.jobs.get(ids[0]).status == "Queued"
    audit(stored)
    assert (finished(harness, ids[0]).ok, used(app)) == (True, 10)


def test_a_burst_stops_at_the_limit(app, harness):
    @app.future(burst=True)
    def tiny(): ...

    app.enqueue_many([tiny.job()] * 30, on_quota="hold")
    reply = app.store.turns.exchange("t", 0, "queueable", app.registry.published, 15_000, [], 64)
    assert (len(reply.claims), used(app)) == (10, 10)


def test_searches_agree_with_records_while_the_quota_is_used_up(app, harness, Work):
    app.enqueue_many([Work()] * 14, on_quota="hold")
    app.enqueue(Work(), delay="1h")
    for token in range(10):
        app.store.turns.exchange(str(token), 0, "queueable", app.registry.published, 15_000, [], 1)
    for status, count in {"Processing": 10, "Holding": 4, "Queued": 1, "Preparing": 0}.items():
        assert app.jobs.count(status=status) == count
        assert [job.status for job in app.jobs.list(status=status)] == [status] * count
    assert app.jobs.count(status=["Queued", "Processing"], name="Work") == 11
    health = app.health()
    assert (health.held_for_quota, health.queues["queueable"].startable) == (4, 0)


@pytest.mark.harness(limits={"daily_executions": "unlimited"})
def test_unlimited_lifts_the_limit_and_still_counts(app, harness, Items):
    app.execute_batch(Items(count=20))
    harness.drain()
    quota = app.usage().daily_executions
    assert (quota.used, quota.limit) == (22, None)


@pytest.mark.harness(limits={"daily_executions": 100, "active_batches": 1})
def test_a_batch_that_has_given_up_its_slot_still_gets_the_room(app, harness, Items, Work):
    app.schedule("Once", MONDAY + timedelta(hours=2), Items(count=1))
    app.schedule("Later", MONDAY + timedelta(days=9), Work())
    app.enqueue_many([Work()] * 50)
    harness.drain()
    app.pause(job="Work")
    app.enqueue_many([Work()] * 150, queue="batch", on_quota="hold")
    job_id = app.execute_batch(Items(count=45), on_quota="hold")
    harness.drain()
    app.resume(job="Work")
    harness.advance("3h")
    assert (app.usage().active_batches.used, app.jobs.get(job_id).status) == (0, "Holding")
    harness.advance("22h")
    assert app.jobs.get(job_id).ok
