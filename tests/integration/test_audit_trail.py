import asyncio
import getpass
from contextlib import suppress
from datetime import timedelta

from apexq import InvalidState, acting_as, upgrading
from tests.conftest import MONDAY


def changes(app, **filters):
    return [(each.action, each.kind, each.target) for each in reversed(app.audit(**filters))]


def test_each_kind_of_change_is_recorded_once_with_who_made_it(app, harness, work):
    once = app.store.connection._evaluate
    app.schedule("Nightly", "0 0 2 * * ?", work.job())
    job_id = app.enqueue(work.job(), delay="1d", tags=["t"])

    def twice(script, *more):  # as after a lost reply
        once(script, *more)
        return once(script, *more)

    app.store.connection._evaluate = twice
    with acting_as("ada", "the admin site"):
        app.pause()
        app.resume()
        app.pause("batch")
        app.pause(job="work")
        app.pause(tenant="acme")
        app.tenants.set("acme", weight=3)
        app.triggers.pause("Nightly")
        app.triggers.resume("Nightly")
        app.triggers.reschedule("Nightly", "0 0 3 * * ?")
        app.triggers.backfill("Nightly", MONDAY - timedelta(days=1), MONDAY)
        for _ in range(2):  # the second changes nothing
            app.schedule("Nightly", "0 0 4 * * ?", work.job(), replace=True)
        app.abort("Nightly")
        app.jobs.run_now(job_id)
        app.abort(job_id)
        app.jobs.retry(job_id)
        app.jobs.abort_all(tag="t")
        harness.advance("1s")
        app.jobs.purge(app.now())
    upgrading.repair(app)
    assert changes(app) == [
        *[("pause", "app", ""), ("resume", "app", ""), ("pause", "queue", "batch")],
        *[("pause", "job_name", "work"), ("pause", "tenant", "acme"), ("plan", "tenant", "acme")],
        *[(verb, "trigger", "Nightly") for verb in ("pause", "resume", "reschedule", "backfill")],
        *[(verb, "trigger", "Nightly") for verb in ("replace", "delete")],
        *[(verb, "job", job_id) for verb in ("run now", "abort", "retry")],
        *[("abort", "jobs", ""), ("purge", "jobs", "")],
    ]
    assert {(each.who, each.source) for each in app.audit()} == {("ada", "the admin site")}
    rescheduled = app.audit(kind="trigger", target="Nightly")[3]
    assert (rescheduled.at, "02:00" in rescheduled.detail) == (MONDAY, True)


def test_what_changes_nothing_and_what_a_job_aborts_is_left_out(app, harness, work):
    @app.future
    def cancel(job_id: str):
        app.abort(job_id)

    job_id = app.enqueue(work.job(), delay="1d")
    with suppress(InvalidState):
        app.jobs.retry(job_id)
    with suppress(KeyError), app.transaction():
        app.abort(job_id)
        raise KeyError
    cancel.enqueue(job_id)
    harness.drain()
    app.abort(job_id)
    assert not app.audit()


def test_a_flood_of_aborts_is_bounded_and_pushes_out_no_pause(app, harness, work):
    asyncio.run(app.aio.pause("batch"))
    with app.transaction():
        for job_id in app.enqueue_many([work.job()] * 1100):
            app.abort(job_id)
    entries = app.audit(5000)
    assert len(entries) == 1001
    assert [each.who for each in entries if each.action == "pause"] == [getpass.getuser()]
