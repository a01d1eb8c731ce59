from collections import Counter
from datetime import timedelta

import pytest

from apexq import InvalidJob, NotFound, QuotaExceeded, Throttle, upgrading
from tests.support.audit import audit


def flood(app, work, tenant, count, **options):
    return app.enqueue_many([work.job(tenant)] * count, tenant=tenant, **options)


def test_set_changes_only_what_it_names_and_reset_keeps_a_pause(app, harness, stored):
    @app.future(throttle=Throttle("api", rate="1/s", per_tenant=True))
    def call(): ...

    app.tenants.set("acme", weight=3, throttles={"api": {"rate": "100/s"}})
    app.tenants.set("acme", daily_executions=50, throttles={"api": {"concurrency": 2}})
    app.pause(tenant="acme")
    acme = app.tenants.get("acme")
    assert (acme.weight, acme.daily_executions, acme.paused) == (3, 50, True)
    assert acme.throttles == {"api": {"rate": "100/s", "concurrency": 2}}
    audit(stored)

    app.tenants.set("acme", weight=None, throttles={"api": {"rate": None}})
    assert app.tenants.get("acme").throttles == {"api": {"concurrency": 2}}
    app.tenants.reset("acme")
    [acme] = app.tenants.list()
    assert (acme.weight, acme.daily_executions, acme.throttles, acme.paused) == (1, None, {}, True)
    app.resume(tenant="acme")
    assert not list(app.tenants.list())
    audit(stored)


@pytest.mark.parametrize(
    ("plan", "error", "message"),
    [
        ({"weight": 0}, InvalidJob, "weight is 0; expected a whole number from 1"),
        ({"weight": 1.5}, InvalidJob, "weight is 1.5"),
        ({"wieght": 2}, InvalidJob, "Did you mean 'weight'"),
        ({"throttles": {"apy": {"rate": "1/s"}}}, NotFound, "No throttle is named 'apy'"),
        ({"throttles": {"shared": {"rate": "1/s"}}}, InvalidJob, "per_tenant=True"),
        ({"throttles": {"api": {"rate": "fast"}}}, InvalidJob, "The rate of api"),
        ({"throttles": {"api": "1/s"}}, InvalidJob, "expected a dict"),
        ({"throttles": {"api": {"concurrency": 0}}}, InvalidJob, "expected 1 or more"),
    ],
)
def test_a_bad_plan_changes_nothing(app, harness, plan, error, message):
    @app.future(throttle=[Throttle("api", rate="1/s", per_tenant=True), Throttle("shared")])
    def call(): ...

    with pytest.raises(error, match=message):
        app.tenants.set("acme", daily_executions=5, **plan)
    assert not list(app.tenants.list())


def test_tenants_start_steps_in_proportion_to_their_weights(app, harness, stored, work, ran):
    for tenant in "abc":
        flood(app, work, tenant, 40)
    app.tenants.set("a", weight=3)  # after the submits, since it applies to waiting work too
    app.tenants.set("b", weight=2)
    harness.drain()
    assert Counter(ran[:60]) == {"a": 30, "b": 20, "c": 10}
    audit(stored)


def test_a_weight_applies_to_a_batch_that_has_one_chunk_ready_at_a_time(app, harness, export, ran):
    app.tenants.set("a", weight=3)
    app.execute_batch(export(name="a"), tenant="a")
    app.execute_batch(export(name="b"), tenant="b")
    harness.drain()
    assert Counter(ran[:8]) == {"a": 6, "b": 2}


def test_a_tenant_that_was_idle_has_gained_no_credit(app, harness, work, ran):
    app.tenants.set("a", weight=3)
    flood(app, work, "b", 50)
    harness.advance("1h")
    ran.clear()
    flood(app, work, "a", 30)
    flood(app, work, "b", 30)
    harness.drain()
    assert "".join(ran[:12]) == "aaab" * 3


def test_a_tenants_quota_refuses_holds_and_rolls(app, harness, stored, work, ran):
    app.tenants.set("a", daily_executions=3)
    flood(app, work, "a", 3)
    with pytest.raises(QuotaExceeded, match="quota of the tenant 'a'"):
        flood(app, work, "a", 1)
    harness.drain()
    with pytest.raises(QuotaExceeded) as refused:
        flood(app, work, "a", 1)
    assert timedelta(hours=24) <= refused.value.retry_at - app.now() <= timedelta(minutes=1441)

    held = flood(app, work, "a", 4, on_quota="hold")
    flood(app, work, "b", 2)
    harness.advance("23h")
    assert Counter(ran) == {"a": 3, "b": 2}
    assert app.jobs.get(held[0]).wait.reason == "tenant_quota"
    audit(stored)
    harness.advance("62m")
    assert ran.count("a") == 6
    app.tenants.set("a", daily_executions=4)
    harness.drain()
    assert ran.count("a") == 7


@pytest.mark.harness(limits={"tenant_daily_executions": 2})
def test_a_plan_can_lift_the_default_quota(app, harness, work, ran):
    app.tenants.set("a", daily_executions="unlimited")
    flood(app, work, "a", 5)
    flood(app, work, "b", 5, on_quota="hold")
    app.enqueue_many([work.job("nobody")] * 5)
    harness.drain()
    assert Counter(ran) == {"a": 5, "b": 2, "nobody": 5}


def test_a_plan_overrides_a_throttle_for_waiting_work(app, harness, ran):
    @app.future(throttle=Throttle("api", rate="1/h", per_tenant=True))
    def call(name: str):
        ran.append(name)

    flood(app, call, "a", 5)
    flood(app, call, "b", 5)
    harness.drain()
    app.tenants.set("a", throttles={"api": {"rate": "3/h"}})
    harness.drain()
    assert Counter(ran) == {"a": 3, "b": 1}
    app.tenants.set("a", throttles={"api": {"rate": "unlimited"}})
    harness.drain()
    assert Counter(ran) == {"a": 5, "b": 1}


@pytest.mark.harness(limits={"active_batches": 1})
@pytest.mark.parametrize("cause", ["tenant_pause", "tenant_quota"])
def test_a_stopped_tenant_gives_up_its_batch_slot(app, harness, stored, export, work, ran, cause):
    stopped = app.execute_batch(export(name="a"), tenant="a")
    other = app.execute_batch(export(name="b"), tenant="b")
    if cause == "tenant_pause":
        app.pause(tenant="a")
    else:
        app.tenants.set("a", daily_executions=0)
    harness.drain()
    assert app.jobs.get(other).ok
    assert "a" not in ran
    assert app.usage().active_batches.used == 0
    audit(stored)

    app.resume(tenant="a")
    app.tenants.reset("a")
    harness.drain()
    assert app.jobs.get(stopped).ok


def test_plans_and_their_use_outlive_a_repair(app, harness, stored, work, ran):
    app.tenants.set("a", weight=2, daily_executions=2)
    app.pause(tenant="b")
    flood(app, work, "a", 3, on_quota="hold")
    flood(app, work, "b", 1)
    harness.drain()
    before = list(app.tenants.list())
    upgrading.repair(app)
    harness.drain()
    assert list(app.tenants.list()) == before
    assert ran == ["a", "a"]
    assert app.health().paused_tenants == ["b"]


def test_a_tenant_that_is_none_by_mistake_pauses_nothing(app, harness, work, ran):
    with pytest.raises(InvalidJob, match="tenant is None"):
        app.pause(tenant=None)
    flood(app, work, "a", 1)
    harness.drain()
    assert ran == ["a"]


@pytest.mark.harness(limits={"daily_executions": 100})
@pytest.mark.parametrize(("tenant", "others_that_run"), [(None, 50), ("a", 80)])
def test_only_a_stopped_tenants_runs_lose_their_claim_on_the_quota(
    app, harness, work, ran, tenant, others_that_run
):
    app.pause(tenant="a")
    flood(app, work, "b", 80, priority=1)
    app.schedule("Runs", "0 0 0 1 1 ?", work.job("run"), tenant=tenant, overlap="allow")
    for _ in range(50):
        app.triggers.run_now("Runs")
    harness.drain()
    assert ran.count("b") == others_that_run
