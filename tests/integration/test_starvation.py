"""Promise 7: other work cannot starve a schedule."""

from contextlib import suppress
from datetime import timedelta

import pytest

from apexq import (
    Batchable,
    FixedDelay,
    FixedRate,
    LimitExceeded,
    QuotaExceeded,
    Retry,
    Throttle,
    upgrading,
)
from apexq.times import DAY, MINUTE, SECOND
from apexq_beat.declarations import Declarations
from apexq_beat.duties.rewinding import Rewinding
from apexq_beat.duties.syncing import Syncing
from tests.conftest import MONDAY
from tests.support.audit import audit

NIGHTLY = "0 0 2 * * ?"
PADDING = "x" * 10_000


@pytest.fixture
def batch(app, work):
    @app.job(scope=1, retries=1, backoff="1h")
    class Batch(Batchable[str]):
        count: int = 3
        is_large: bool = False
        children: int = 0
        stumbles: bool = False

        def start(self, ctx):
            return [PADDING if self.is_large else ""] * self.count

        def execute(self, ctx, scope):
            assert not (self.stumbles and ctx.chunk == 2 and ctx.attempt == 1)
            app.enqueue_many([work.job(PADDING)] * self.children, queue="mail")

    return Batch


@pytest.fixture
def memory(app, harness, raw):
    """Leaves Redis 8 MB. Gives the share of its maxmemory that is in use."""
    app.now()
    limit = raw.info("memory")["used_memory"] + 8 * 2**20
    raw.config_set("maxmemory", limit)
    harness.advance("1s")
    yield lambda: raw.info("memory")["used_memory"] / limit
    raw.config_set("maxmemory", 0)


def flood(app, job, **options):
    """Submits until it is refused."""
    accepted = 0
    with suppress(QuotaExceeded, LimitExceeded):
        while True:
            app.enqueue(job, **options)
            accepted += 1
    return accepted


@pytest.mark.harness(limits={"daily_executions": 100})
def test_a_tenth_of_the_quota_is_kept_while_a_trigger_is_live(app, harness, work):
    app.schedule("Nightly", NIGHTLY, work.job())
    assert flood(app, work.job()) == 90
    with pytest.raises(QuotaExceeded, match="10 are kept for schedules"):
        work.enqueue()
    held = app.enqueue(work.job(), on_quota="hold")
    harness.drain()
    assert app.jobs.get(held).wait.limit == "kept_for_schedules"
    app.abort("Nightly")
    harness.drain()
    assert flood(app, work.job()) == 9


@pytest.mark.harness(limits={"daily_executions": 100})
def test_a_nightly_batch_runs_on_time_beside_a_flood(app, harness, work, batch, stored):
    app.schedule("Nightly", NIGHTLY, batch(count=3))
    app.enqueue_many([work.job()] * 400, on_quota="hold")
    harness.advance("3d")
    runs = [(run.ok, run.ended_at - run.scheduled_for) for run in app.triggers.runs("Nightly")]
    assert runs == [(True, timedelta(0))] * 3
    audit(stored)


@pytest.mark.harness(limits={"daily_executions": 100})
def test_a_batch_under_way_gets_the_room_that_frees_up(app, harness, work, batch):
    for _ in range(24):
        app.enqueue_many([work.job()] * 4)
        harness.advance("1h")
    job_id = app.execute_batch(batch(count=60))
    harness.drain()
    for _ in range(24):
        flood(app, work.job())
        harness.advance("1h")
    assert app.jobs.get(job_id).ok


@pytest.mark.harness(limits={"daily_executions": 100})
def test_a_batch_ends_though_the_limit_is_lowered_under_it(app, harness, work, batch):
    job_id = app.execute_batch(batch(count=50, stumbles=True))
    harness.drain()
    lower = Declarations(app, app.config.overridden(limits={"daily_executions": 40}))
    syncing = Syncing(app.store, "harness", lower)
    while syncing.write_page(harness._check_in().now):
        pass
    harness.advance("50h")
    assert app.jobs.get(job_id).ok
    assert flood(app, work.job()) == 40


@pytest.mark.harness(limits={"daily_executions": 100})
def test_aborting_what_never_started_leaves_its_quota(app, harness, work, stored):
    app.pause()
    ids = app.enqueue_many([work.job()] * 97, tenant="a")
    harness.advance("5m")
    for job_id in ids:
        app.abort(job_id)
    audit(stored)
    assert flood(app, work.job()) == 100


@pytest.mark.parametrize("is_under_way", [False, True])
def test_batches_that_cannot_run_keep_no_slot(app, harness, batch, stored, is_under_way):
    ids = [app.execute_batch(batch(), queue="exports") for _ in range(5)]
    for _ in range(7 * is_under_way):
        harness._run_next_step()
    app.pause("exports")
    app.schedule("Nightly", NIGHTLY, batch())
    harness.advance("3h")
    assert [run.ok for run in app.triggers.runs("Nightly")] == [True]
    audit(stored)
    app.resume("exports")
    harness.drain()
    assert [app.jobs.get(each).job_items_processed for each in ids] == [3] * 5
    audit(stored)


def test_ended_jobs_give_way_to_the_nightly_batch(app, harness, work, batch, memory):
    app.schedule("Nightly", NIGHTLY, batch(count=200, is_large=True))
    ended = flood(app, work.job(PADDING))
    harness.advance("30m")
    app.store.upkeep.trim(app.settings.retention)
    assert len(list(app.jobs.list())) == ended  # never within an hour of their end
    harness.advance("2h")
    assert next(app.jobs.list(name="Batch")).held_for == "memory"
    while app.store.upkeep.trim(app.settings.retention):
        pass
    harness.advance("1s")
    assert [run.ok for run in app.triggers.runs("Nightly")] == [True]


def test_fires_with_no_workers_stop_short_of_maxmemory(app, harness, work, memory, stored):
    app.pause()
    app.schedule("Poll", FixedRate("1s"), work.job(PADDING), overlap="allow")
    app.schedule("Once", MONDAY + timedelta(minutes=19), work.job())
    harness.advance("20m")
    while not app.health().held_for_memory:  # Redis has freed a buffer, and one more fire has fit
        harness.advance("1s")
        assert memory() < 0.9
    assert 0.7 < memory() < 0.9
    assert app.health().held_for_memory == 1
    assert app.triggers.get("Once").times_triggered == 1
    audit(stored)


def test_a_batch_waits_while_its_children_fill_redis(app, harness, batch, memory, raw, stored):
    app.store.overview.set_paused("mail", True)
    job_id = app.execute_batch(batch(count=150, children=10))
    harness.drain()
    assert app.jobs.get(job_id).held_for == "memory"
    assert 0.7 < memory() < 0.9
    audit(stored)
    raw.config_set("maxmemory", 0)
    harness.advance("1s")
    assert app.jobs.get(job_id).ok


def test_throttled_batches_keep_no_slot_from_a_schedule(app, harness, batch, stored):
    @app.job(throttle=Throttle("slow", rate="1/h"), scope=1)
    class Slow(batch):
        pass

    ids = [app.execute_batch(Slow()) for _ in range(5)]
    app.schedule("Nightly", "0 30 7 * * ?", batch())
    harness.advance("26h")
    [run] = app.triggers.runs("Nightly")
    assert (run.ok, run.ended_at) == (True, run.scheduled_for)
    assert all(app.jobs.get(each).ok for each in ids)
    audit(stored)


@pytest.mark.parametrize("shut_out", [6, 300])
def test_tenants_that_have_used_their_allowance_keep_no_slot(app, harness, batch, stored, shut_out):
    @app.job(throttle=Throttle("own", rate="3/d", per_tenant=True), scope=1)
    class Own(batch):
        pass

    ids = [app.execute_batch(Own(count=3), tenant=number) for number in range(shut_out)]
    harness.drain()
    fresh = app.execute_batch(Own(count=1), tenant="fresh")
    app.schedule("Nightly", "0 0 2 * * ?", Own(count=1))
    harness.advance("3h")
    assert (app.jobs.get(fresh).ok, app.triggers.runs("Nightly")[0].ok) == (True, True)
    audit(stored)
    harness.advance("1d")
    assert all(app.jobs.get(each).ok for each in ids)


@pytest.mark.harness(limits={"daily_executions": 100})
def test_a_batch_for_which_schedules_leave_too_little_ends_and_holds_up_no_run(
    app, harness, work, batch
):
    app.schedule("Hourly", "0 0 * * * ?", work.job())
    harness.advance("1d")
    job_id = app.execute_batch(batch(count=80))
    harness.advance("26h")
    assert app.jobs.get(job_id).ok
    runs = app.triggers.runs("Hourly")
    assert [run.ok for run in runs] == [True] * 50
    assert max(run.ended_at - run.scheduled_for for run in runs) < timedelta(minutes=5)


def test_batches_that_wait_to_retry_keep_no_slot(app, harness, batch, stored):
    @app.job
    class Poll(batch):
        def execute(self, ctx, scope):
            raise Retry(after="1h")

    ids = [app.execute_batch(Poll()) for _ in range(5)]
    app.schedule("Nightly", "0 30 2 * * ?", batch())
    harness.advance("3d")
    runs = [(run.ok, run.ended_at - run.scheduled_for) for run in app.triggers.runs("Nightly")]
    assert runs == [(True, timedelta(0))] * 3
    assert {app.jobs.get(each).attempts for each in ids} == {74}
    audit(stored)


def test_batches_behind_a_taken_throttle_keep_no_slot(app, harness, batch, stored):
    one = Throttle("db", concurrency=1)
    hog = app.future(throttle=one, name="hog")(lambda: None).enqueue()

    @app.job(throttle=one)
    class Blocked(batch):
        pass

    app.store.turns.exchange("hog", 0, "queueable", app.registry.published, 15_000, [], 1)
    ids = [app.execute_batch(Blocked()) for _ in range(7)]
    app.schedule("Nightly", NIGHTLY, batch())
    harness.advance("3h")
    assert [run.ok for run in app.triggers.runs("Nightly")] == [True]
    audit(stored)
    app.store.turns.forfeit(["hog"])
    harness.drain()
    assert all(app.jobs.get(each).ok for each in (hog, *ids))


def test_jobs_that_fill_redis_with_their_own_kind_still_end(app, harness, work, memory):
    app.pause(job="work")
    work.enqueue()

    @app.future
    def branch(depth: int, padding: str):
        app.enqueue_many([branch.job(depth - 1, padding)] * (2 if depth else 0))

    branch.enqueue(9, 4 * PADDING)
    for _ in range(100):
        harness.advance("61m")
        assert memory() < 0.9
        while app.store.upkeep.trim(app.settings.retention):
            pass
    assert app.health().outcomes == {("branch", "Completed"): 1023}


def set_clock(app, harness, by):
    harness._check_in()
    harness._now += by
    rewinding = Rewinding(app.store, 15 * SECOND)
    while rewinding.run(harness._check_in()) <= harness._now:
        pass


@pytest.mark.harness(limits={"daily_executions": 100})
def test_a_clock_that_was_a_year_ahead_does_no_lasting_harm(app, harness, work, ran, stored):
    app.schedule("Nightly", NIGHTLY, work.job("nightly"))
    app.schedule("Rate", FixedRate("7h"), work.job("rate"))
    app.schedule("Delay", FixedDelay("11h"), work.job("delay"))
    app.schedule("Ending", NIGHTLY, work.job("ending"), end_at=MONDAY + timedelta(days=9))
    harness.drain()
    set_clock(app, harness, 365 * DAY)
    app.enqueue(work.job("delayed"), delay="1h")
    harness.drain()
    flood(app, work.job())
    harness.drain()
    set_clock(app, harness, MINUTE - 365 * DAY)
    ran.clear()
    harness.advance("12h")
    assert sorted(ran) == ["delay", "ending", "nightly", "rate"]
    assert app.triggers.get("Rate").next_fire_time == MONDAY + timedelta(hours=14)
    harness.advance("13h")
    assert "delayed" in ran
    assert app.usage().daily_executions.used < 20
    audit(stored)


def test_jobs_that_were_made_while_the_clock_was_ahead_are_kept_no_longer(app, harness, work):
    set_clock(app, harness, 365 * DAY)
    app.enqueue_many([work.job()] * 250)
    harness.drain()
    work.enqueue()
    set_clock(app, harness, -365 * DAY)
    harness.advance("1s")
    assert app.jobs.purge(older_than="0s") == 251


@pytest.mark.parametrize("is_repaired", [False, True])
def test_jobs_that_ended_by_a_later_clock_hide_none_from_a_purge(app, harness, work, is_repaired):
    app.enqueue_many([work.job()] * 300)
    harness.drain()
    harness._now -= 60 * MINUTE
    if is_repaired:
        upgrading.repair(app)
    app.enqueue_many([work.job()] * 450)
    harness.drain()
    before = app.now() + timedelta(minutes=30)
    harness._now += 120 * MINUTE
    assert (app.jobs.purge(before=before), app.jobs.count()) == (450, 300)


@pytest.mark.parametrize("step", [15 * MINUTE, -60 * MINUTE])
def test_a_clock_step_spares_a_healthy_worker_but_not_a_dead_one(app, harness, work, step):
    turns, published, lease = app.store.turns, app.registry.published, 15 * SECOND
    healthy, dead = app.enqueue_many([work.job()] * 2)
    for token in (healthy, dead):
        turns.exchange(token, 0, "queueable", published, lease, [], 1)
    set_clock(app, harness, step)
    for _ in range(8):
        turns.recover_expired(lease)
        about = {"queues": ["queueable"], "concurrency": 1}
        assert not turns.renew("worker", about, published, [healthy], lease).lost
        harness._now += 3 * SECOND
    assert [app.jobs.get(each).status for each in (healthy, dead)] == ["Processing", "Queued"]
