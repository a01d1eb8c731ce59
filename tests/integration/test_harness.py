import socket
from contextlib import nullcontext
from datetime import timedelta

import pytest

import apexq
from apexq import App, InvalidState, JobRef, Queueable, StoreUnavailable
from apexq.store.local_server import free_port
from apexq_testkit import EndlessChain, Harness, NotRepeatable, make_context
from tests.conftest import MONDAY


@pytest.fixture
def Work(app, ran):
    @app.job
    class Work(Queueable):
        name: str
        again_after: str | None = None

        def execute(self, ctx):
            ran.append(self.name)
            if self.again_after:
                app.enqueue(self, delay=self.again_after)
            if self.name == "bad":
                raise KeyError("bad")

    return Work


def test_it_never_touches_the_configured_redis_and_each_use_starts_empty():
    with socket.create_server(("127.0.0.1", 0)) as configured:
        app = App("crm", redis_url=f"redis://127.0.0.1:{configured.getsockname()[1]}")
        store, nothing = app.store, app.future(name="nothing")(lambda: None)
        for _ in range(2):
            with Harness(app) as harness:
                nothing.enqueue()
                assert len(harness.enqueued(nothing)) == 1
        with pytest.raises(InvalidState, match="not open"):
            harness.drain()
        assert app.store is store
        configured.setblocking(False)
        with pytest.raises(BlockingIOError):
            configured.accept()


def test_a_jobs_exception_is_raised_in_the_test_after_it_is_recorded(app, Work):
    with Harness(app) as harness:
        job_id = app.enqueue(Work(name="bad"))
        with pytest.raises(KeyError, match="bad"):
            harness.drain()
        assert app.jobs.get(job_id).status == "Failed"


def test_stop_test_runs_what_exists_once_each_and_the_clock_stays(app, harness, Work, ran):
    app.schedule("Hourly", "@hourly", Work(name="hourly"))
    app.schedule("Once", MONDAY + timedelta(days=9), Work(name="once"))
    app.schedule("Paused", "@hourly", Work(name="paused"))
    app.triggers.pause("Paused")
    app.enqueue(Work(name="delayed", again_after="1m"), delay="1d")
    harness.stop_test()
    assert (ran, app.now()) == (["hourly", "delayed", "once"], MONDAY)
    assert app.triggers.get("Once").state == "COMPLETE"
    assert harness.enqueued(Work)[-1] == Work(name="delayed", again_after="1m")


@pytest.mark.harness(max_steps=50)
def test_an_endless_chain_stops_but_one_with_delays_goes_on(app, harness, Work, ran):
    app.enqueue(Work(name="paced", again_after="1m"))
    harness.advance("2h")
    assert len(ran) == 121
    app.enqueue(Work(name="endless", again_after="0s"))
    with pytest.raises(EndlessChain, match="Work"):
        harness.drain()


@pytest.mark.harness(replay=True)
def test_replay_runs_the_code_twice_and_commits_once(app, harness, Work, ran):
    app.enqueue(Work(name="twice", again_after="1h"))
    harness.drain()
    assert (ran, len(harness.enqueued(Work))) == (["twice", "twice"], 2)


def test_declared_schedules_are_off_by_default(app):
    app.scheduled(fixed_rate="1s", name="declared")(lambda: None)
    with Harness(app):
        assert not list(app.triggers.list())


def test_a_made_context_has_what_it_was_given():
    ctx = make_context(counts={"closed": 2}, aborted=True, chunk=3)
    ctx.count("closed")
    assert (ctx.counts["closed"], ctx.counts["other"], ctx.aborted, ctx.chunk) == (3, 0, True, 3)


@pytest.mark.harness(replay=True, raise_errors=True)
@pytest.mark.parametrize("returns_early", [False, True])
def test_a_replay_fails_a_step_that_submits_something_else(app, harness, work, returns_early):
    done = set()

    @app.future
    def charge():
        if (key := apexq.current().idempotency_key) in done and returns_early:
            return
        done.add(key)
        app.abort(work.enqueue("never"))
        work.enqueue("receipt")

    job_id = charge.enqueue()
    expected = pytest.raises(NotRepeatable, match=r"work\(.*receipt.* then nothing")
    with expected if returns_early else nullcontext():
        harness.drain()
    assert app.jobs.get(job_id).ok != returns_early


def test_a_method_alone_submits_to_no_redis():
    app = App("crm", redis_url=f"redis://127.0.0.1:{free_port()}", redis_timeout="1s")
    mail = app.future(name="mail")(lambda to: None)

    @app.job
    class Bill(Queueable):
        def execute(self, ctx):
            mail.enqueue("customer")
            app.chain(mail.job("first"), JobRef("other", {"n": 1}))
            app.schedule("Nightly", "0 0 2 * * ?", mail.job("owner"))
            app.abort("job_1")

    ctx = make_context(submits=(submits := []))
    Bill().execute(make_context())
    Bill().execute(ctx)
    del ctx
    jobs = [mail.job("customer"), mail.job("first"), JobRef("other", {"n": 1}), mail.job("owner")]
    assert submits == jobs
    with pytest.raises(StoreUnavailable):  # the ctx is gone
        mail.enqueue("for real")
