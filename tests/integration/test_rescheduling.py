"""The schedule form's round trip, and triggers as an operator meets them."""

from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from apexq import Cron, CronError, FixedDelay, FixedRate, InvalidState, Queueable, Schedulable
from apexq_console.dashboard.forms.timing import TimingForm
from tests.integration.scheduling import HOURLY, at
from tests.support.audit import audit

ZONES = st.sampled_from(["UTC", "Europe/Paris", "Australia/Lord_Howe", "GMT+5:30"])
MOMENTS = st.datetimes(datetime(2027, 3, 2), datetime(2029, 1, 1), timezones=st.just(UTC)) | (  # noqa: DTZ001
    st.sampled_from([datetime(2027, 10, 31, hour, 30, tzinfo=UTC) for hour in (0, 1)])
)
LENGTHS = st.integers(100, 10**10).map(lambda ms: timedelta(milliseconds=ms))
CRONS = {
    Cron("0 0 2 ? * MON-FRI"): "weekly",
    Cron("@daily"): "weekly",
    Cron("30 8 * * 0,6", dialect="unix"): "weekly",
    Cron("0 0 2 31 * ?"): "monthly",
    Cron("0 5 23 L * *", dialect="spring"): "monthly",
    Cron("0 0 9 ? * 6#2"): "monthly",
    Cron("0 0 9 ? * 6#5"): "cron",
    Cron("15 0 2 * * ?"): "cron",
    Cron("0 0 2 1 * 1", dialect="spring"): "cron",
    Cron("0 0/7 * 15W * ? 2028"): "cron",
}
TIMINGS = st.one_of(
    st.sampled_from(list(CRONS)),
    MOMENTS,
    st.builds(FixedRate, LENGTHS, st.none() | LENGTHS, st.none() | MOMENTS),
    st.builds(FixedDelay, LENGTHS, st.none() | LENGTHS),
)


def save(app, opened=None, **edits):
    opened = opened or TimingForm.of(app.inspection.trigger("T"))
    when, zone, changes = TimingForm({**opened.values, **edits}).edits_since(opened)
    app.triggers.reschedule("T", when, zone, **changes)
    return app.inspection.trigger("T")


def test_an_unedited_reschedule_changes_nothing(app, harness, work):
    @settings(max_examples=300)
    @given(
        TIMINGS, ZONES, st.none() | MOMENTS, st.none() | MOMENTS, st.sampled_from(["wait", "skip"])
    )
    def unchanged(when, zone, start_at, end_at, overlap):
        bounds = {"zone": zone, "start_at": start_at, "end_at": end_at}
        try:
            app.schedule("T", when, work.job(), replace=True, misfire="all", **bounds)
        except CronError:
            assume(False)
        app.triggers.reschedule("T", overlap=overlap)
        before = app.inspection.trigger("T")
        assert save(app) == before

    unchanged()


@pytest.mark.parametrize(("cron", "mode"), CRONS.items())
def test_a_cron_opens_in_the_plainest_mode_that_says_the_same(app, harness, work, cron, mode):
    app.schedule("T", cron, work.job())
    form = TimingForm.of(app.inspection.trigger("T"))
    assert form["mode"] == mode
    times = [at(days=days) for days in range(0, 400, 3)]
    assert list(map(form.when.next_after, times)) == list(map(cron.next_after, times))


def test_an_edit_keeps_the_grid_and_a_fixed_delay_keeps_the_overlap(app, harness, work):
    app.schedule("T", FixedRate("15m", anchor=at(days=-9, minutes=7)), work.job(), overlap="skip")
    assert save(app, amount="30").record.next_fire_time == at(minutes=7)
    assert save(app, counting="delay").record.overlap == "wait"
    assert save(app, counting="rate").record.overlap == "skip"


def test_dates_and_policies_change_without_moving_the_next_fire(app, harness, work):
    app.schedule("T", FixedRate("1h", initial_delay="5m"), work.job())
    record = save(app, end="2027-03-09", overlap="allow", misfire="skip").record
    assert (record.next_fire_time, record.overlap, record.misfire) == (
        at(minutes=5),
        "allow",
        "skip",
    )
    assert record.end_at == at(days=9, milliseconds=-1)
    with pytest.raises(CronError, match="will never fire"):
        save(app, end="2027-02-01")
    assert save(app, end="").record.end_at is None


def test_a_last_fire_that_failed_stays_in_view_until_it_is_dealt_with(app, harness, work, broken):
    broken.add("once")
    for name in ("Retried", "Deleted"):
        app.schedule(name, at(hours=1), work.job("once"))
    harness.advance("2h")
    assert app.inspection.ended_in_failure() == ["Deleted", "Retried"]
    broken.clear()
    app.jobs.retry(app.triggers.runs("Retried")[0].failed_job_id)
    app.abort("Deleted")
    harness.drain()
    assert app.inspection.troubled_triggers().total_failing == 0


def test_a_job_that_reschedules_itself_in_finalize_survives_an_exception(app, harness):
    @app.job
    class FollowUp(Schedulable):
        def execute(self, ctx):
            raise KeyError

        def finalize(self, ctx, error):
            app.schedule("Follow-up", app.now() + timedelta(hours=3), FollowUp(), replace=True)

    app.schedule("Follow-up", app.now(), FollowUp())
    harness.advance("1d")
    assert app.jobs.count(trigger="Follow-up", name="FollowUp") == 9
    assert app.inspection.troubled_triggers().failing == ["Follow-up"]


def test_a_blocked_trigger_is_late_after_a_minute(app, harness, jobs):
    app.schedule("Hourly", HOURLY, jobs.Fire(takes="90m"))
    harness.advance("2h")
    assert app.inspection.troubled_triggers().late == []
    harness.advance("2m")
    assert app.inspection.troubled_triggers().late == ["Hourly"]
    app.triggers.pause("Hourly")
    assert app.inspection.troubled_triggers().late == []


def test_deleting_a_trigger_aborts_the_runs_that_wait_for_it(app, harness, stored, jobs):
    app.schedule("Hourly", HOURLY, jobs.Fire(takes="10m"))
    first, second, *_ = app.triggers.backfill("Hourly", at(hours=-449), at())
    assert (app.triggers.get("Hourly").waiting_runs, app.jobs.get(second).wait.job_id) == (
        449,
        first,
    )
    app.abort("Hourly")
    with pytest.raises(InvalidState, match="was deleted"):
        app.triggers.run_now("Hourly")
    assert app.jobs.retry_all(trigger="Hourly") == 0
    app.schedule("Hourly", "@yearly", jobs.Fire(), overlap="allow")
    harness.advance("1h")
    assert (len(jobs.fired), app.jobs.count(status="Aborted")) == (1, 449)
    audit(stored)


def test_a_run_names_the_descendant_that_failed(app, harness, work, broken):
    @app.job
    class Launch(Queueable):
        def execute(self, ctx):
            app.enqueue_many(map(work.job, ["fine", "bad"]))

    broken.add("bad")
    app.triggers.run_now(app.schedule("T", HOURLY, Launch()))
    harness.drain()
    assert app.jobs.get(app.triggers.runs("T")[0].failed_job_id).args == {"name": "bad"}


def test_a_name_that_is_used_again_for_another_job_starts_afresh(app, harness, work, jobs):
    for job, runs in [(work.job(), 1), (work.job(), 2), (jobs.Fire(), 1)]:
        app.schedule("T", HOURLY, job)
        harness.advance("1h")
        assert len(app.triggers.runs("T")) == runs
        app.abort("T")


def test_a_new_policy_or_zone_loses_no_fire(app, harness, jobs):
    app.schedule("T", FixedRate("1h"), jobs.Fire(takes="2h"), misfire="skip")
    harness.advance("90m")
    app.triggers.reschedule("T", zone="Asia/Tokyo", overlap="allow")
    harness.advance("30m")
    assert jobs.fired == [at(), at(hours=1), at(hours=2)]


def test_policies_can_be_set_back_to_their_defaults(app, harness, work):
    app.schedule("T", HOURLY, work.job(), overlap="skip", misfire="all", finish_within="1h")
    app.triggers.reschedule("T", overlap="wait", misfire="once", finish_within=None)
    record = app.triggers.get("T")
    assert (record.overlap, record.misfire, record.finish_within) == ("wait", "once", None)


def test_a_form_that_was_left_open_undoes_nobodys_change(app, harness, work):
    app.schedule("T", "0 0 2 * * ?", work.job())
    opened = TimingForm.of(app.inspection.trigger("T"))
    app.triggers.reschedule("T", HOURLY, "Asia/Tokyo", misfire="all")
    record = save(app, opened, overlap="skip").record
    kept = (record.cron_expression, record.zone, record.misfire)
    assert (kept, record.overlap) == ((HOURLY, "Asia/Tokyo", "all"), "skip")
