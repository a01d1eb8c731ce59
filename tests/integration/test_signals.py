from decimal import Decimal

import pytest

from apexq import InvalidJob, Queueable, WaitFor, upgrading
from tests.support.audit import audit


@pytest.fixture
def pay(app, ran):
    @app.job
    class Pay(Queueable):
        def execute(self, ctx):
            ran.append(list(ctx.results))

    return Pay


def test_a_chain_goes_on_with_the_first_value(app, harness, stored, pay, ran):
    waiting, _ = app.chain(WaitFor("approval:7", timeout="3d"), pay())
    harness.advance("2d")
    job = app.jobs.get(waiting)
    assert (job.status, job.held_for, job.wait.limit) == ("Holding", "signal", "approval:7")
    audit(stored)
    assert app.signal("approval:7", {"approved": True})
    assert not app.signal("approval:7", {"approved": False})
    harness.drain()
    assert ran == [[{"approved": True}]]
    assert app.jobs.get(waiting).result == {"approved": True}
    assert app.usage().daily_executions.used == 1
    audit(stored)


def test_a_signal_that_came_first_lasts_for_its_retention(app, harness, pay, ran):
    app.signal("go", 1)
    harness.advance("29d")
    app.store.upkeep.trim(app.settings.retention)
    app.chain(WaitFor("go"), pay())
    harness.advance("2d")
    assert ran == [[1]]
    app.store.upkeep.trim(app.settings.retention)
    assert app.signal("go", 2)


def test_a_signal_releases_every_job_that_waits_for_it(app, harness, stored):
    app.enqueue_many([WaitFor("go")] * 700)
    app.signal("go")
    harness.drain()
    assert app.jobs.count(ok=True) == 700
    audit(stored)


def test_a_timeout_counts_from_the_end_of_the_stage_before(app, harness, work, pay, ran):
    _, waiting, last = app.chain(work.job("ask"), WaitFor("go", timeout="1h"), pay(), delay="2h")
    harness.advance("179m")
    assert not app.jobs.get(waiting).ended
    harness.advance("1m")
    assert app.jobs.get(waiting).error_type == "SignalTimeout"
    assert app.jobs.get(last).status == "Aborted"

    app.signal("go", "late")
    assert not app.jobs.get(waiting).ok
    app.jobs.retry(waiting)
    harness.drain()
    assert ran == ["ask", ["late"]]


@pytest.mark.parametrize("default", [None, False, {"text": "x" * 2000}])
def test_a_default_stands_in_at_the_timeout(app, harness, pay, ran, default):
    app.chain(WaitFor("go", timeout="1h", default=default), pay())
    harness.advance("1h")
    assert ran == [[default]]


def test_a_signal_after_the_timeout_loses_even_if_no_beat_has_noticed(app, harness):
    waiting = app.enqueue(WaitFor("go", timeout="1h"))
    harness._now += 3_600_001
    app.signal("go")
    assert app.jobs.get(waiting).error_type == "SignalTimeout"


def test_a_chains_expiry_does_not_end_a_wait_that_has_begun(app, harness):
    [waiting] = app.chain(WaitFor("go", timeout="3d"), expires="1h")
    harness.advance("2h")
    app.signal("go")
    assert app.jobs.get(waiting).ok


def test_an_aborted_wait_stays_aborted(app, harness, stored, pay, ran):
    waiting, _ = app.chain(WaitFor("go", timeout="1h"), pay())
    app.abort(waiting)
    app.signal("go")
    harness.advance("2h")
    assert (app.jobs.get(waiting).status, ran) == ("Aborted", [])
    audit(stored)


def test_abort_all_reaches_a_wait(app, harness, stored, pay):
    ids = app.chain(WaitFor("go"), pay(), tenant="acme")
    assert app.jobs.abort_all(tenant="acme") == 2
    assert [app.jobs.get(each).status for each in ids] == ["Aborted", "Aborted"]
    audit(stored)


def test_a_steps_signal_comes_with_its_success(app, harness, pay, ran):
    answers = []

    @app.job(retries=1)
    class Approve(Queueable):
        def execute(self, ctx):
            answers.append((app.signal("go", ctx.attempt), app.signal("go", "again")))
            assert ctx.attempt == 2

    app.chain(WaitFor("go"), pay())
    app.enqueue(Approve())
    harness.advance("1m")
    assert (answers, ran) == ([(True, False)] * 2, [[2]])


def test_waits_and_signals_outlive_a_repair(app, harness, pay, ran):
    app.signal("early", 1)
    app.chain(WaitFor("late"), pay())
    timed = app.enqueue(WaitFor("never", timeout="1h"))
    upgrading.repair(app)
    app.signal("late", 2)
    app.chain(WaitFor("early"), pay())
    harness.advance("1h")
    assert ran == [[2], [1]]
    assert app.jobs.get(timed).error_type == "SignalTimeout"


@pytest.mark.parametrize(
    ("value", "message"),
    [("x" * 70_000, "70,002 bytes; expected at most 65,536"), (Decimal(1), "plain JSON")],
    ids=["large", "typed"],
)
def test_a_bad_value_is_refused_and_changes_nothing(app, harness, value, message):
    with pytest.raises(InvalidJob, match=message):
        app.signal("go", value)
    assert app.signal("go")
