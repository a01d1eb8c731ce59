"""Who goes next: priorities, tenants, a call's own queue, and the pause of one job."""

from uuid import UUID

import pytest

from apexq import App, InvalidJob, JobRef, LimitExceeded, NotFound, Queueable
from apexq_testkit import Harness
from tests.conftest import MONDAY
from tests.support.audit import audit
from tests.support.stored import PERMANENT_KEYS, ROOT


@pytest.fixture
def own(app, ran):
    @app.job(priority=5, tenant_field="org")
    class Own(Queueable):
        org: int | str | None = None
        child: bool = False

        def execute(self, ctx):
            ran.append(ctx.tenant)
            if self.child:
                app.enqueue(JobRef("work"))

    return Own


def placement(app, job_id):
    job = app.jobs.get(job_id)
    return job.priority, job.tenant


def test_the_highest_priority_starts_first_and_then_the_oldest(app, harness, work, ran):
    for name, priority in [("c", 0), ("e", -100), ("a", 100), ("d", 0), ("b", 1)]:
        app.enqueue(work.job(name), priority=priority)
    harness.drain()
    assert ran == list("abcde")


def test_tenants_take_turns_and_jobs_without_one_are_one_more(app, harness, work, ran, stored):
    app.enqueue_many([work.job(f"a{n}") for n in range(4)], tenant="a")
    app.enqueue_many([work.job(f"n{n}") for n in range(2)])
    app.enqueue_many([work.job(f"b{n}") for n in range(2)], tenant=7)
    audit(stored)
    assert app.health().waiting_by_tenant == {"a": 4, "7": 2}
    harness.drain()
    assert ran == ["a0", "n0", "b0", "a1", "n1", "b1", "a2", "a3"]
    assert app.usage().daily_executions.by_tenant == {"a": 4, "7": 2}


def test_a_hundred_thousand_of_one_tenant_hold_up_nobody(app, harness, work, ran):
    for _ in range(20):
        app.enqueue_many([work.job("noisy")] * 5000, tenant="noisy")
    app.enqueue(work.job("quiet"), tenant="quiet")
    app.enqueue(work.job("urgent"), tenant="noisy", priority=1)
    app.schedule("Now", MONDAY, work.job("scheduled"))
    harness._do_the_beats_duties()
    for _ in range(4):
        harness._run_next_step()
    assert ran == ["urgent", "noisy", "quiet", "scheduled"]


def test_the_call_wins_then_the_job_then_the_parent(app, harness, own, work, ran):
    assert placement(app, app.enqueue(own(org=7))) == (5, "7")
    assert placement(app, app.enqueue(own(org=7), priority=0, tenant="x")) == (0, "x")
    parent = app.enqueue(own(org="acme", child=True), priority=-3)
    harness.drain()
    assert ran == ["7", "x", "acme", ""]
    assert placement(app, next(app.jobs.list(parent_id=parent)).id) == (-3, "acme")


@pytest.mark.parametrize("is_published", [False, True])
def test_a_job_by_name_gets_its_own_options(app, harness, own, work, other, ran, is_published):
    if is_published:
        app.store.turns.publish(app.registry.published)
    job_id = other.enqueue(JobRef("Own", {"org": 2**63 + 1}))
    harness.drain()
    assert placement(app, job_id) == (5, str(2**63 + 1))
    assert ran == [str(2**63 + 1)]


def test_every_submit_takes_the_options(app, harness, work, export):
    options = {"priority": 9, "tenant": UUID(int=1), "queue": "urgent"}
    app.enqueue_many([work.job()], delay="1m", **options)
    app.chain(work.job(), work.job(), delay="1m", **options)
    app.execute_batch(export(), **options)
    app.schedule("Later", "0 1 * * * ?", work.job(), **options)
    app.schedule_batch(export(), "Soon", 1, **options)
    harness.drain()
    assert sum(job.ok for job in app.jobs.list()) == 1
    harness.advance("1m")
    found = [(job.ok, job.priority, job.tenant, job.queue) for job in app.jobs.list()]
    assert found == [(True, 9, str(UUID(int=1)), "urgent")] * 6
    assert app.triggers.get("Later").priority == 9


def test_a_declared_schedule_takes_them_too():
    entry = {"job": "poll", "hourly": True, "priority": 3, "tenant": 7, "queue": "slow"}
    app = App("crm", schedules={"Poll": entry})

    @app.future
    def poll(): ...

    with Harness(app, now=MONDAY, declared=True) as harness:
        harness.advance("1h")
        assert [(job.priority, job.tenant, job.queue) for job in app.jobs.list()] == [
            (3, "7", "slow")
        ]
    assert "slow" in app.registry.queues


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"priority": 101}, "priority is 101; expected a whole number from -100 to 100"),
        ({"priority": "high"}, "priority is 'high'"),
        ({"tenant": 1.5}, "expected text, an integer or a UUID"),
        ({"tenant": True}, "expected text, an integer or a UUID"),
        ({"tenant": " "}, "tenant is ' '"),
        ({"queue": "a b"}, "queue is 'a b'"),
        ({"tennant": "a"}, "Did you mean 'tenant'"),
        ({"job_id": "one"}, "an option of enqueue"),
    ],
)
def test_a_bad_option_stores_nothing(app, harness, work, options, message):
    with pytest.raises(InvalidJob, match=message):
        app.enqueue_many([work.job()], **options)
    with pytest.raises(InvalidJob, match=message):
        app.schedule("Nightly", "0 0 2 * * ?", work.job(), **options)
    assert not [*app.jobs.list(), *app.triggers.list()]


def test_a_tenant_field_must_be_a_field(app):
    def sync(org_id: int): ...

    with pytest.raises(InvalidJob, match=r"no field of sync\. Did you mean 'org_id'"):
        app.future(tenant_field="org")(sync)
    assert not list(app.registry)


@pytest.mark.parametrize("tenant", ["a:b:c", "runs", "=", "0:=x", "é ü/*"])
def test_a_tenant_is_only_text(app, harness, own, ran, stored, tenant):
    app.enqueue_many([own(org=tenant)] * 2)
    audit(stored)
    harness.drain()
    assert ran == [tenant] * 2


def test_a_paused_job_holds_up_no_other(app, harness, work, own, ran, stored):
    app.pause(job="work")
    paused = app.enqueue(work.job("paused"), priority=100)
    app.enqueue(own(org=1))
    assert app.jobs.get(paused).wait.reason == "job_pause"
    assert app.health().queues["queueable"].startable == 1
    app.pause()
    app.resume()
    harness.drain()
    assert (ran, app.health().paused_jobs) == (["1"], ["work"])
    audit(stored)
    app.resume(job="work")
    harness.drain()
    assert ran == ["1", "paused"]
    with pytest.raises(NotFound, match="Did you mean 'work'"):
        app.pause(job="wrok")


@pytest.mark.harness(limits={"active_batches": 2, "holding_batches": 3})
def test_tenants_share_the_batch_slots(app, harness, export, ran, stored):
    for n in range(5):
        app.execute_batch(export(name=f"a{n}"), tenant="a")
    with pytest.raises(LimitExceeded, match="of one tenant"):
        app.execute_batch(export(), tenant="a")
    app.execute_batch(export(name="b"), tenant="b")
    audit(stored)
    harness.drain()
    assert list(dict.fromkeys(ran)) == ["a0", "a1", "b", "a2", "a3", "a4"]


def test_idle_tenants_leave_no_keys(app, harness, work, export, raw):
    for tenant in range(30):
        app.enqueue(work.job(), tenant=tenant, priority=tenant % 3)
        app.execute_batch(export(), tenant=tenant)
    harness.advance("8d")
    while app.store.upkeep.trim(app.settings.retention):
        pass
    assert set(raw.keys(ROOT + "*")) <= PERMANENT_KEYS


@pytest.mark.harness(limits={"daily_executions": 1})
def test_priority_also_orders_what_is_held_for_quota(app, harness, work, ran):
    for name, priority in [("a", 0), ("c", -5), ("d", -5), ("b", 100)]:
        app.enqueue(work.job(name), priority=priority, on_quota="hold")
        harness.drain()
    harness.advance("4d")
    assert ran == list("abcd")


@pytest.mark.harness(limits={"daily_executions": 4})
def test_tenants_take_turns_at_what_frees_up_of_the_quota(app, harness, work, ran, stored):
    app.enqueue_many([work.job("a")] * 20, tenant="a", on_quota="hold")
    harness.advance("25h")
    app.enqueue_many([work.job("b")] * 3, tenant="b", on_quota="hold")
    audit(stored)
    harness.advance("24h")
    assert "".join(ran[8:]) == "abab"
    harness.advance("24h")
    assert ran.count("b") == 3


def test_an_empty_name_pauses_nothing(app, harness):
    with pytest.raises(NotFound):
        app.pause("")
    assert not app.health().paused
