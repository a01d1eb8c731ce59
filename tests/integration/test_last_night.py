"""What a trigger says of its runs: by fire time, with missed times and deadlines."""

from datetime import timedelta

import pytest

from apexq import FixedDelay, FixedRate, InvalidJob, Schedulable, upgrading
from apexq_console import words
from apexq_testkit import Harness
from tests.conftest import MONDAY
from tests.support.audit import audit

NIGHTLY, NIGHT, DAY = "0 0 2 * * ?", MONDAY + timedelta(hours=2), timedelta(days=1)


@pytest.fixture
def nightly(app, broken):
    @app.job
    class Nightly(Schedulable):
        def execute(self, ctx):
            assert ctx.scheduled_for not in broken

    return Nightly()


@pytest.fixture
def heard(app):
    errors = []

    @app.on_error
    def hear(error):
        if error.type == "ScheduleOverdue":
            errors.append(error)

    return errors


def note(app):
    return words.trigger_note(app.triggers.get("Nightly"), app.now())


@pytest.mark.parametrize("days", [3, 150])
@pytest.mark.parametrize("last_night_fails", [True, False])
def test_a_backfill_does_not_change_how_last_night_reads(
    app, harness, stored, nightly, broken, days, last_night_fails
):
    broken.add(NIGHT if last_night_fails else NIGHT - DAY)
    app.schedule("Nightly", NIGHTLY, nightly)
    harness.advance("9h")
    before = app.triggers.get("Nightly")
    app.triggers.backfill("Nightly", NIGHT - days * DAY, NIGHT - DAY)
    harness.drain()
    after, runs = app.triggers.get("Nightly"), app.triggers.runs("Nightly", 3)
    assert [run.scheduled_for for run in runs] == [NIGHT, NIGHT - DAY, NIGHT - 2 * DAY]
    assert app.triggers.runs("Nightly", 1)[0].ok is not last_night_fails
    assert (after.trouble, after.last_success_at) == (before.trouble, before.last_success_at)
    assert bool(after.trouble) == bool(app.inspection.troubled_triggers().names) == last_night_fails
    audit(stored)


def test_a_night_that_an_outage_skipped_is_flagged_until_it_has_run(app, harness, stored, nightly):
    app.schedule("Nightly", NIGHTLY, nightly, misfire="skip")
    harness._now += 9 * 3_600_000
    harness.drain()
    assert note(app).startswith("It missed 2027-03-01 02:00:00 UTC. No beat was running")
    assert app.inspection.troubled_triggers().failing == ["Nightly"]
    audit(stored)
    app.triggers.backfill("Nightly", NIGHT, NIGHT)
    harness.drain()
    assert (note(app), app.triggers.runs("Nightly")[0].ok) == ("", True)


@pytest.mark.parametrize(("every", "is_flagged"), [("24h", True), ("1m", False)])
def test_a_time_skipped_for_an_open_run_is_flagged_unless_that_is_routine(
    app, harness, jobs, every, is_flagged
):
    takes = {"24h": "25h", "1m": "70s"}[every]
    app.schedule("Nightly", FixedRate(every), jobs.Fire(takes=takes), overlap="skip")
    harness.advance(takes)
    assert [run.missed_because for run in app.triggers.runs("Nightly")] == ["overlap", None]
    assert ("An earlier run was still open" in note(app)) == is_flagged


@pytest.mark.parametrize("cause", ["failure", "slow", "pause", "paused queue", "skipped", "outage"])
def test_handlers_hear_once_of_a_night_without_an_ok_run(app, harness, stored, jobs, heard, cause):
    job = jobs.Fire(fails=cause == "failure", takes="9h" if cause == "slow" else None)
    misfire = "skip" if cause == "skipped" else "once"
    app.schedule("Nightly", NIGHTLY, job, finish_within="4h", misfire=misfire)
    if cause == "pause":
        app.triggers.pause("Nightly")
    if cause == "paused queue":
        app.pause(job="Fire")
    if cause in ("skipped", "outage"):
        harness._now += {"skipped": 3, "outage": 7}[cause] * 3_600_000
    else:
        harness.advance("359m")
        assert not heard
        upgrading.repair(app)
    harness.advance("4h")
    assert [(each.job, each.scheduled_for) for each in heard] == [("Fire", NIGHT)]
    assert ("It is overdue" in note(app)) == (cause != "outage")  # which has since run
    audit(stored)
    harness.advance("14h")
    assert len(heard) == 1


@pytest.mark.parametrize("when", [NIGHTLY, FixedRate("1d", anchor=NIGHT)])
@pytest.mark.parametrize("cause", ["pause", "open run"])
def test_handlers_hear_of_each_night_that_goes_by_while_a_trigger_cannot_fire(
    app, harness, stored, jobs, heard, cause, when
):
    app.schedule("Nightly", when, jobs.Fire(), finish_within="4h")
    if cause == "pause":
        app.triggers.pause("Nightly")
    else:
        app.pause(job="Fire")
    for days in (1, 2, 3, 4):
        harness.advance("7h")
        assert [each.scheduled_for for each in heard] == [NIGHT + n * DAY for n in range(days)]
        assert app.triggers.get("Nightly").overdue_for == heard[-1].scheduled_for
        audit(stored)
        if days == 2:
            upgrading.repair(app)
            app.triggers.reschedule("Nightly", misfire="all")
        harness.advance("17h")
    assert not jobs.fired

    app.triggers.resume("Nightly")
    app.resume(job="Fire")
    harness.advance("2d")
    assert (len(heard), jobs.fired[-1], note(app)) == (4, NIGHT + 5 * DAY, "")


def test_a_paused_trigger_is_reported_only_for_times_at_which_it_would_have_fired(
    app, harness, stored, jobs, heard
):
    timings = {"Ends": NIGHTLY, "Lifted": NIGHTLY, "Deleted": NIGHTLY, "Once": NIGHT}
    for name, when in (timings | {"Delay": FixedDelay("1h")}).items():
        app.schedule(name, when, jobs.Fire(), finish_within="1h")
        app.triggers.pause(name)
    app.triggers.reschedule("Ends", end_at=NIGHT + DAY)
    harness.advance("9h")
    app.triggers.reschedule("Lifted", finish_within=None)
    app.abort("Deleted")
    harness._now += 18 * 3_600_000  # no beat runs
    assert app.inspection.troubled_triggers().total_late == 0
    harness.advance("5d")
    names = sorted(each.message.split("'")[1] for each in heard)
    assert names == ["Delay", "Deleted", "Ends", "Ends", "Lifted", "Once"]
    assert not stored.ranked("due")
    audit(stored)


def test_a_retry_in_time_is_quiet_and_one_that_is_late_clears_the_flag(
    app, harness, nightly, broken, heard
):
    app.schedule("Nightly", NIGHTLY, nightly, finish_within="4h")
    for night, wait, rest in [(NIGHT, "5h", "19h"), (NIGHT + DAY, "9h", "1h")]:
        broken.add(night)
        harness.advance(wait)
        broken.clear()
        app.jobs.retry(app.triggers.get("Nightly").trouble.failed_job_id)
        harness.advance(rest)
    assert [each.scheduled_for for each in heard] == [NIGHT + DAY]
    assert [run.is_late for run in app.triggers.runs("Nightly")] == [True, False]
    assert not app.inspection.troubled_triggers().names


def test_a_deadline_follows_the_changes_to_its_trigger(app, harness, stored, jobs, heard):
    failing = jobs.Fire(fails=True)
    app.schedule("Moved", NIGHTLY, jobs.Fire(), finish_within="1h")
    app.triggers.reschedule("Moved", "0 0 5 * * ?")
    for name in ("Deleted", "Lifted", "Replaced", "Kept"):
        app.schedule(name, NIGHTLY, failing, finish_within="1h")
    app.schedule("Added", NIGHTLY, failing)
    app.triggers.reschedule("Added", finish_within="2h")
    app.schedule("Delay", FixedDelay("1d"), failing, finish_within="1h")
    app.schedule_batch(jobs.Slow(takes="2h"), "Batch", 10, finish_within="1h")
    harness.advance("150m")
    app.abort("Deleted")
    app.triggers.reschedule("Lifted", finish_within=None)
    app.schedule("Replaced", NIGHTLY, failing, replace=True)
    app.schedule("Kept", NIGHTLY, failing, finish_within="1h", replace=True)
    harness.advance("9h")
    assert [each.message.split("'")[1] for each in heard] == ["Delay", "Batch", "Kept", "Added"]
    audit(stored)


def test_a_declared_schedule_takes_a_deadline(app):
    @app.scheduled(cron=NIGHTLY, finish_within="4h")
    def nightly(): ...

    with pytest.raises(InvalidJob, match="finish_within is 'soon'"):
        app.scheduled(cron=NIGHTLY, finish_within="soon", name="other")(lambda: None)
    with Harness(app, declared=True):
        assert app.triggers.get("nightly").finish_within == timedelta(hours=4)


def test_a_one_off_is_listed_while_it_runs_and_among_the_ended_afterwards(app, harness, jobs):
    app.schedule_batch(jobs.Slow(takes="2h"), "Once", 1)
    harness.advance("1h")
    assert app.inspection.ended_of_note() == ["Once"]
    harness.advance("9h")
    assert (app.inspection.ended_of_note(), app.inspection.ended_trigger_names()) == ([], ["Once"])


def test_resuming_a_one_off_whose_time_has_passed_says_that_it_will_not_fire(app, harness, jobs):
    app.schedule_batch(jobs.Slow(), "Once", 1)
    app.triggers.pause("Once")
    harness.advance("1h")
    app.triggers.resume("Once")
    assert "will not fire, since its time passed" in words.resumed(app.triggers.get("Once"))
    assert app.inspection.ended_of_note() == ["Once"]
    app.triggers.run_now("Once")
    harness.drain()
    assert not app.inspection.ended_of_note()
