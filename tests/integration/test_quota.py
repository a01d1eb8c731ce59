from datetime import timedelta

import pytest

from apexq import Batchable, Queueable, QuotaExceeded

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
    harness._now += 25 * 3600 * 1000

    app.enqueue(Work())
    with pytest.raises(QuotaExceeded):
        app.enqueue(Work())


def test_a_batch_costs_its_chunks_and_two(app, harness, Items, Work):
    app.execute_batch(Items(count=3))
    app.enqueue(Work())
    harness.drain()
    assert app.usage().daily_executions.by_job == {"Items": 5, "Work": 1}


def test_a_batch_that_does_not_fit_waits_without_a_slot_and_lets_small_work_by(
    app, harness, Items, Work
):
    app.enqueue_many([Work()] * 3)
    batch = app.execute_batch(Items(count=7))
    harness.drain()
    small = app.enqueue(Work())
    harness.drain()

    held = app.jobs.get(batch)
    assert (held.status, held.held_for, held.job_items_processed) == ("Holding", "quota", 0)
    assert app.usage().active_batches.used == 0
    assert app.jobs.get(small).ok
    harness.advance("25h")
    assert app.jobs.get(batch).ok


def test_a_batch_beyond_the_whole_limit_fails_before_its_first_chunk(app, harness, raw, Items):
    batch = app.execute_batch(Items(count=10))
    harness.drain()
    job = app.jobs.get(batch)
    assert (job.status, job.job_items_processed, used(app)) == ("Failed", 0, 1)
    assert "limits.daily_executions is 10" in job.extended_status
    assert not raw.keys("*:chunks:*")


def test_a_reservation_keeps_others_out_and_an_abort_returns_it(app, harness, Items, Work):
    batch = app.execute_batch(Items(count=8))
    harness._run_next_step()
    with pytest.raises(QuotaExceeded):
        app.enqueue(Work())
    assert app.usage().daily_executions.by_job == {"Items": 10}

    app.abort(batch)
    assert used(app) == 1  # only start has run


@pytest.mark.harness(limits={"daily_executions": "unlimited"})
def test_unlimited_lifts_the_limit_and_still_counts(app, harness, Items):
    app.execute_batch(Items(count=20))
    harness.drain()
    quota = app.usage().daily_executions
    assert (quota.used, quota.limit) == (22, None)
