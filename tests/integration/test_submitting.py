import socket
from datetime import timedelta

import pytest

from apexq import (
    App,
    Batchable,
    CronError,
    DuplicateName,
    InvalidJob,
    JobRef,
    JobStatus,
    LimitExceeded,
    NotFound,
    Queueable,
    QuotaExceeded,
    StoreUnavailable,
    WaitTimeout,
)
from apexq.store.local_server import free_port


@pytest.fixture
def Greet(app):
    @app.job
    class Greet(Queueable):
        who: object = "world"

        def execute(self, ctx):
            return f"Hello, {self.who}"

    return Greet


def test_a_job_is_recorded_from_its_submit_to_its_result(app, harness, Greet):
    job_id = app.enqueue(Greet(who="Ada"))
    queued = app.jobs.get(job_id)
    harness.drain()
    done = app.jobs.wait(job_id)

    assert (queued.status, queued.args, queued.ok) == ("Queued", {"who": "Ada"}, False)
    assert (done.status, done.result, done.attempts, done.ok) == (
        "Completed",
        "Hello, Ada",
        1,
        True,
    )
    assert done.created_at == done.started_at == done.completed_at == app.now()


def test_one_submits_options_do_not_reach_the_next(app, harness, Greet):
    @app.job(scope=5)
    class Sweep(Batchable[int]):
        def start(self, ctx):
            return range(10)

        def execute(self, ctx, scope):
            pass

    options = {"priority": 2, "tenant": "acme", "queue": "mail", "tags": ["once"]}
    ids = [app.enqueue(Greet()), app.enqueue(Greet(), **options), app.enqueue(Greet())]
    ids += [app.execute_batch(Sweep(), 1), app.execute_batch(Sweep())]
    harness.drain()
    *greetings, by_one, by_five = map(app.jobs.get, ids)
    before, placed, after = ({name: getattr(job, name) for name in options} for job in greetings)

    assert after == before != placed
    assert (by_one.total_job_items, by_five.total_job_items) == (10, 2)


@pytest.mark.harness(limits={"daily_executions": 1, "scheduled_jobs": 1})
def test_each_kind_of_bad_input_has_its_own_error_and_stores_nothing(app, harness, raw, Greet):
    class Stranger(Greet):
        pass

    app.schedule("Taken", "@daily", Greet())
    app.enqueue(Greet())

    def stored():
        return {
            key: raw.execute_command("DUMP", key, NEVER_DECODE=True)
            for key in raw.scan_iter()
            if not key.endswith(":state")
        }

    before = stored()
    for error, message, call in [
        (CronError, "hour field", lambda: app.schedule("A", "0 0 25 * * ?", Greet())),
        (
            CronError,
            "Europe/Paris",
            lambda: app.schedule("A", "@daily", Greet(), zone="Europe/Pari"),
        ),
        (DuplicateName, "replace=True", lambda: app.schedule("Taken", "@daily", Greet())),
        (LimitExceeded, "limits.scheduled_jobs", lambda: app.schedule("A", "@daily", Greet())),
        (InvalidJob, "Stranger is not registered", lambda: app.enqueue(Stranger())),
        (InvalidJob, "expected a job such as", lambda: app.enqueue(Greet)),
        (InvalidJob, "cannot be stored", lambda: app.enqueue(Greet(who=object()))),
        (InvalidJob, "bare number", lambda: app.enqueue(Greet(), delay=5)),
        (InvalidJob, "Did you mean 'delay'", lambda: app.enqueue(Greet(), dealy="5s")),
        (QuotaExceeded, "limits.daily_executions", lambda: app.enqueue(Greet())),
        (NotFound, "Nothing has the id", lambda: app.abort("job_nope")),
    ]:
        with pytest.raises(error, match=message):
            call()
    assert stored() == before


def test_an_unreachable_redis_is_named_without_its_password():
    app = App("crm", redis_url=f"redis://:s3cret@127.0.0.1:{free_port()}/0", redis_timeout="1s")
    with pytest.raises(StoreUnavailable, match=r"redis://127.0.0.1:\d+/0 is unavailable") as error:
        app.enqueue(JobRef("Greet"))
    assert "s3cret" not in f"{error.value} {app.settings!r} {app.address!r} {app.config!r}"


def test_a_redis_that_never_answers_does_not_hang_the_producer():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        app = App(
            "crm", redis_url=f"redis://127.0.0.1:{silent.getsockname()[1]}", redis_timeout="1s"
        )
        with pytest.raises(StoreUnavailable):
            app.now()


def test_an_unknown_outcome_carries_the_ids(server):
    app = App("crm", redis_url=server.url, redis_timeout="1s")
    with pytest.raises(StoreUnavailable) as error, app.transaction():  # noqa: PT012
        ids = [app.enqueue(JobRef("Greet")) for _ in range(2)]
        server.stop()
    assert error.value.ids == ids


def test_a_delayed_job_is_queued_and_costs_nothing_until_it_is_due(app, harness, Greet):
    ids = [
        app.enqueue(Greet(), delay="5m"),
        app.enqueue(Greet(), at=app.now() + timedelta(minutes=5)),
    ]
    harness.advance("299s")
    assert {app.jobs.get(each).status for each in ids} == {JobStatus.QUEUED}
    assert app.usage().daily_executions.used == app.usage().scheduled_jobs.used == 0
    harness.advance("1s")
    assert all(app.jobs.get(each).ok for each in ids)


def test_waiting_ends_at_its_timeout_and_says_what_to_check(app, harness, Greet):
    with pytest.raises(WaitTimeout, match="still Queued.*queue 'queueable'"):  # noqa: RUF043
        app.jobs.wait(app.enqueue(Greet()), timeout=0.01)


def test_listing_is_newest_first_across_pages_names_and_filters(app, harness, Greet):
    @app.future
    def other(): ...

    start = app.now()
    early = app.enqueue_many(Greet() if n % 3 else other.job() for n in range(130))
    harness.advance("1h")
    late = app.enqueue_many(Greet() for _ in range(60))

    def ids(**filters):
        return [job.id for job in app.jobs.list(**filters)][::-1]

    assert ids() == early + late
    assert ids(status="Queued") == ids(since=app.now()) == late
    assert ids(status=["completed", "Failed"]) == ids(until=start) == early
    assert ids(name="other") == early[::3]
    with pytest.raises(InvalidJob, match="Did you mean 'Completed'"):
        app.jobs.list(status="complete")
