"""When triggers fire."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from apexq import (
    Cron,
    CronError,
    FixedDelay,
    FixedRate,
    InvalidJob,
)
from apexq_beat.duties.firing import Firing
from tests.integration.scheduling import HOURLY, at

JOBLESS = '{"revision": 1, "next": 1803862800000, "misfire": "once"}'


@pytest.fixture
def without_a_beat(harness):
    def let_pass(**length):
        harness._now += int(timedelta(**length).total_seconds() * 1000)
        harness.drain()

    return let_pass


def test_a_cron_fires_in_its_zone_and_children_inherit_the_trigger(app, harness, jobs):
    trigger_id = app.schedule("Nightly", "0 0 2 * * ?", jobs.Fire(takes="1m"), zone="Asia/Tokyo")
    harness.advance("2d")

    tokyo = ZoneInfo("Asia/Tokyo")
    assert [(time.day, time.hour, time.tzinfo) for time in jobs.fired] == [
        (2, 2, tokyo),
        (3, 2, tokyo),
    ]
    assert [
        job.scheduled_for for job in app.jobs.list(trigger_id=trigger_id, name="Slow")
    ] == jobs.fired[::-1]
    trigger = app.triggers.get("Nightly")
    assert (trigger.id, trigger.state, trigger.times_triggered) == (trigger_id, "WAITING", 2)
    assert (trigger.previous_fire_time, trigger.next_fire_time.day) == (jobs.fired[-1], 4)


def test_two_zones_that_differ_are_refused(app, harness, jobs):
    with pytest.raises(CronError, match="give one zone"):
        app.schedule("A", Cron("@daily", "Asia/Tokyo"), jobs.Fire(), zone="UTC")


@pytest.mark.parametrize("when", ["0 0 0 31 2 ?", "0 0 0 1 1 ? 2020", at(hours=-1)])
def test_what_will_never_fire_is_refused(app, harness, jobs, when):
    with pytest.raises(CronError, match="will never fire"):
        app.schedule("Never", when, jobs.Fire())


@pytest.mark.parametrize("field", ["timing", "record"])
@pytest.mark.parametrize("garbage", ["\x00garbage", "[]", '{"revision": 1}', JOBLESS])
def test_a_corrupt_trigger_shows_error_and_the_others_fire(app, harness, raw, jobs, field, garbage):
    broken = app.schedule("Broken", HOURLY, jobs.Fire())
    app.schedule("Sound", HOURLY, jobs.Fire())
    raw.hset(f"apexq:crm:trigger:{broken}", field, garbage)
    harness.advance("2h")

    assert {each.name: each.state for each in app.triggers.list()} == {
        "Broken": "ERROR",
        "Sound": "WAITING",
    }
    assert len(jobs.fired) == 2
    app.schedule("Broken", HOURLY, jobs.Fire(), replace=True)
    harness.advance("1h")
    assert (len(jobs.fired), app.usage().scheduled_jobs.used) == (4, 2)


def planned_ahead(harness, *beats):
    firings = [Firing(harness.app.store, beat, None) for beat in beats]
    for firing in firings:
        while firing.plan_ahead(harness._now):
            pass
    return firings


def test_a_fire_planned_from_a_stale_read_does_nothing(app, harness, jobs):
    app.schedule("Soon", FixedRate("1h", initial_delay="1s"), jobs.Fire(), overlap="allow")
    firings = planned_ahead(harness, "a beat without the lock", "harness", "harness")
    harness._now += 1000
    for firing, jobs_made in zip(firings, (0, 1, 1), strict=True):
        firing.fire(harness._check_in().now)
        assert len(list(app.jobs.list())) == jobs_made
    assert app.triggers.get("Soon").times_triggered == 1


def test_a_plan_gives_way_to_a_pause_and_to_the_misfire_policy(app, harness, jobs):
    for name in ("Paused", "Late"):
        app.schedule(name, FixedRate("1s", initial_delay="1s"), jobs.Fire())
    [firing] = planned_ahead(harness, "harness")
    app.triggers.pause("Paused")
    harness._now += 10_000
    firing.fire(harness._check_in().now)
    assert [job.scheduled_for for job in app.jobs.list()] == [at(seconds=10)]


@pytest.mark.harness(limits={"scheduled_jobs": 500})
def test_planning_ahead_covers_each_trigger_once_across_pages(app, harness, jobs):
    with app.transaction():
        ids = [app.schedule(f"T{n}", at(seconds=1 + n % 2), jobs.Fire()) for n in range(500)]
    [firing] = planned_ahead(harness, "harness")
    assert sorted(fire["id"] for _, fire in firing._ahead) == sorted(ids)


def test_a_fixed_rate_catches_up_once_and_returns_to_its_grid(app, harness, jobs, without_a_beat):
    app.schedule("Rate", FixedRate("1s"), jobs.Fire())
    harness.drain()
    without_a_beat(seconds=30.5)
    harness.advance("2s")

    assert jobs.fired == [at(seconds=n) for n in (0, 30, 31, 32)]
    assert app.triggers.get("Rate").times_missed == 29
    missed = app.triggers.runs("Rate")[3]
    assert (missed.missed, missed.scheduled_for, missed.ok) == (29, at(seconds=29), False)
    with pytest.raises(InvalidJob, match="count is -1; expected a whole number"):
        app.triggers.runs("Rate", count=-1)


@pytest.mark.parametrize(
    ("misfire", "overlap", "down", "ran", "missed"),
    [
        ("once", "wait", 5.5, [5], 4),
        ("skip", "wait", 5.5, [], 5),
        ("skip", "wait", 5.01, [5], 4),
        ("all", "wait", 5.5, [1, 2, 3, 4, 5], 0),
        ("all", "allow", 150.5, list(range(51, 151)), 50),
        ("all", "wait", 150.5, list(range(51, 151)), 50),
    ],
)
def test_misfire_policies(app, jobs, without_a_beat, misfire, overlap, down, ran, missed):
    app.schedule("Hourly", HOURLY, jobs.Fire(), misfire=misfire, overlap=overlap)
    without_a_beat(hours=down)
    assert jobs.fired == [at(hours=hour) for hour in ran]
    assert app.triggers.get("Hourly").times_missed == missed


def test_a_year_without_a_beat_is_counted_exactly(app, jobs, without_a_beat):
    app.schedule("Busy", Cron("* * * * * ?", "Europe/Paris"), jobs.Fire())
    without_a_beat(days=365)
    assert jobs.fired == [at(days=365)]
    assert app.triggers.get("Busy").times_missed == 365 * 86400 - 1


@pytest.mark.parametrize(
    ("overlap", "misfire", "ran", "state"),
    [
        ("wait", "once", [1, 3], "BLOCKED"),
        ("wait", "skip", [1, 3], "BLOCKED"),
        ("wait", "all", [1, 3], "BLOCKED"),
        ("skip", "once", [1, 4], "EXECUTING"),
        ("allow", "once", [1, 2, 3, 4], "EXECUTING"),
    ],
)
def test_overlap_covers_the_launched_batch(app, harness, jobs, overlap, misfire, ran, state):
    app.schedule("Hourly", HOURLY, jobs.Fire(takes="150m"), overlap=overlap, misfire=misfire)
    harness.advance("150m")
    trigger = app.triggers.get("Hourly")
    assert trigger.state == state
    assert {app.jobs.get(job_id).name for job_id in trigger.blocked_by} == {"Slow"}
    harness.advance("100m")
    assert jobs.fired == [at(hours=hour) for hour in ran]


def test_a_delayed_child_is_not_part_of_the_run(app, harness, jobs):
    @app.future
    def remind():
        app.enqueue(jobs.Fire(), delay="1d")

    app.schedule("Hourly", HOURLY, remind.job())
    harness.advance("2h")
    assert [run.ok for run in app.triggers.runs("Hourly")] == [True, True]


def test_a_fixed_delay_counts_from_the_end_of_the_whole_run(app, harness, jobs):
    app.schedule("Delay", FixedDelay("10m", initial_delay="1m"), jobs.Fire(takes="5m"))
    harness.advance("32m")
    assert jobs.fired == [at(minutes=n) for n in (1, 16, 31)]
    assert app.triggers.get("Delay").next_fire_time is None
    app.triggers.pause("Delay")
    assert app.triggers.get("Delay").state == "PAUSED_BLOCKED"
    harness.advance("1h")
    app.triggers.resume("Delay")
    assert app.triggers.get("Delay").next_fire_time == app.now() + timedelta(minutes=10)


def test_an_anchor_sets_the_grid_and_a_pause_keeps_it(app, harness, jobs):
    app.schedule("Rate", FixedRate("7m", anchor=at(minutes=-4)), jobs.Fire())
    harness.advance("4m")
    app.triggers.pause("Rate")
    harness.advance("14m")
    app.triggers.resume("Rate")
    harness.advance("7m")
    assert jobs.fired == [at(minutes=3), at(minutes=24)]


@pytest.mark.parametrize("kind", [FixedRate, FixedDelay])
def test_intervals_work_down_to_100_ms_and_no_further(app, harness, jobs, kind):
    app.schedule("Fast", kind("100ms"), jobs.Fire())
    harness.advance("1s")
    assert len(jobs.fired) == 11
    for bad in ("99ms", 5000):
        with pytest.raises(CronError, match="interval"):
            kind(bad)


def test_start_and_end_bound_the_fires_inclusively(app, harness, jobs):
    app.schedule("Hourly", HOURLY, jobs.Fire(), start_at=at(hours=2), end_at=at(hours=4))
    harness.advance("1d")
    assert jobs.fired == [at(hours=hour) for hour in (2, 3, 4)]
    assert app.triggers.get("Hourly").state == "COMPLETE"
    assert (app.usage().scheduled_jobs.used, list(app.triggers.list())) == (0, [])
    assert [each.name for each in app.triggers.list(include_ended=True)] == ["Hourly"]


def test_schedule_batch_runs_once_with_its_scope(app, harness, jobs):
    trigger_id = app.schedule_batch(jobs.Slow(takes="1m"), "Later", 5, scope=1)
    harness.advance("5m")
    assert app.triggers.get(trigger_id).state == "EXECUTING"
    harness.advance("1h")
    [batch] = app.jobs.list(trigger_id=trigger_id)
    assert (batch.ok, batch.total_job_items, batch.scheduled_for) == (True, 2, at(minutes=5))
    assert app.triggers.get(trigger_id).state == "COMPLETE"


@pytest.mark.harness(limits={"sub_hourly_cron": False})
@pytest.mark.parametrize(
    "cron", ["0 0/15 * * * ?", "0 0,30 * * * ?", "* 0 * * * ?", "0 1-2 * * * ?"]
)
def test_salesforces_hourly_rule_can_be_turned_on(app, harness, jobs, cron):
    app.schedule("Hourly", "0 15 * * * ?", jobs.Fire())
    with pytest.raises(CronError, match="sub_hourly_cron"):
        app.schedule("Faster", cron, jobs.Fire())
    with pytest.raises(CronError, match="sub_hourly_cron"):
        app.triggers.reschedule("Hourly", cron)


@pytest.mark.harness(limits={"scheduled_jobs": 500})
def test_more_triggers_than_one_page_all_fire_and_list(app, harness, jobs):
    with app.transaction():
        for number in range(450):
            app.schedule(f"T{number:03}", datetime(2027, 3, 1, 1, tzinfo=UTC), jobs.Fire())
    assert [each.name for each in app.triggers.list()] == [f"T{n:03}" for n in range(450)]
    harness.advance("1h")
    assert len(jobs.fired) == 450


def test_the_earliest_and_latest_datetimes_mean_no_bound(app, harness, jobs):
    start, end = (each.replace(tzinfo=UTC) for each in (datetime.min, datetime.max))  # noqa: DTZ901
    app.schedule("Always", HOURLY, jobs.Fire(), zone="America/Lima", start_at=start, end_at=end)
    harness.advance("1h")
    assert [trigger.times_triggered for trigger in app.triggers.list()] == [1]
