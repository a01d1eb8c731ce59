"""Throttles, on the Harness's still clock."""

import itertools
from collections import Counter
from datetime import timedelta

import pytest

from apexq import App, Batchable, DuplicateName, InvalidJob, InvalidSettings, Retry, Throttle
from apexq_beat.declarations import Declarations
from apexq_beat.duties.syncing import Syncing
from apexq_console.words import why_waiting
from tests.conftest import MONDAY
from tests.support.audit import audit
from tests.support.stored import PERMANENT_KEYS, ROOT

TOKENS = itertools.count()


@pytest.fixture
def throttled(app, ran):
    """Makes a future that notes its tenant and the second at which it ran."""

    def make(throttle, name="call", **options):
        @app.future(name=name, throttle=throttle, tenant_field="org", **options)
        def call(org: str | None = None):
            ran.append((org, (app.now() - MONDAY).total_seconds()))

        return call

    return make


def claim(app, token, take=1, queue="queueable"):
    published = app.registry.published
    return app.store.turns.exchange(token, 0, queue, published, 15_000, [], take).claims


def test_no_window_has_more_starts_than_the_rate(app, harness, throttled, ran):
    call = throttled(Throttle("api", rate="2/10s"))
    call.enqueue()
    harness.advance("9s")
    app.enqueue_many([call.job()] * 4)
    harness.advance("1m")
    assert [second for _, second in ran] == [0, 9, 10, 19, 20]
    assert app.usage().daily_executions.used == 5


def test_a_waiting_step_says_why_and_holds_up_no_other(app, harness, throttled, work, ran, stored):
    call = throttled(Throttle("api", rate="1/m"))
    waiting = app.enqueue_many([call.job()] * 3, priority=10)[-1]
    work.enqueue("free")
    harness.drain()
    assert ran == [(None, 0), "free"]
    job, health = app.jobs.get(waiting), app.health()
    assert (job.status, job.wait.opens_at) == ("Queued", MONDAY + timedelta(minutes=1))
    assert why_waiting(job, MONDAY) == "It waits for the throttle 'api', which opens in 1m."
    assert (health.queues["queueable"].waiting, health.queues["queueable"].startable) == (2, 0)
    assert vars(health.throttles["api"].started) == {"used": 1, "limit": 1}
    audit(stored)


def test_a_lost_workers_permit_comes_back_with_its_step(app, harness, throttled, stored):
    call = throttled(Throttle("api", concurrency=2), burst=True)
    ids = app.enqueue_many([call.job()] * 4)
    assert [len(claim(app, token, take=4)) for token in "abc"] == [1, 1, 0]
    audit(stored)
    app.store.turns.forfeit(["a"])
    assert [each.job_id for each in claim(app, "d")] == ids[:1]
    assert not claim(app, "e")
    audit(stored)


def test_a_step_takes_all_of_its_throttles_or_none(app, harness, throttled, ran):
    slow, shared = Throttle("slow", rate="1/h"), Throttle("shared", rate="3/m")
    both, one = throttled([shared, slow], "both"), throttled(shared, "one")
    app.enqueue_many([both.job("both")] * 3 + [one.job("one")] * 3)
    harness.advance("1h")
    assert ran == [("both", 0), ("one", 0), ("one", 0), ("one", 60), ("both", 3600)]


@pytest.mark.parametrize("per_tenant", [False, True])
def test_two_busy_throttles_cannot_starve_a_step_that_needs_both(
    app, harness, throttled, ran, stored, per_tenant
):
    first, second = Throttle("a", rate="1/10s"), Throttle("b", rate="1/10s", per_tenant=per_tenant)
    of_first, of_second = throttled(first, "first").job("x"), throttled(second, "second").job("x")
    app.enqueue(of_first)
    harness.advance("5s")
    app.enqueue(of_second)
    both = throttled([first, second], "both").enqueue("x")
    app.enqueue_many([of_first, of_second] * 100)
    harness.advance("2m")
    assert app.jobs.get(both).ok
    assert len(ran) >= 22  # of the 26 that there was room for
    audit(stored)


def test_no_shared_permit_is_kept_for_a_tenant_that_waits_for_its_own(app, harness, throttled, ran):
    api, own = Throttle("api", rate="1/s"), Throttle("own", rate="1/3s", per_tenant=True)
    app.enqueue_many([throttled(own, "own").job("greedy")] * 100, priority=1)
    app.enqueue_many([throttled([api, own], "both").job("greedy")] * 100)
    app.enqueue_many([throttled(api, "api").job("other")] * 100)
    harness.advance("59s")
    assert [second for org, second in ran if org == "other"] == list(range(60))


def test_priority_is_exact_when_many_tenants_throttles_open_at_once(app, harness, throttled, ran):
    call, tenants = throttled(Throttle("fair", rate="1/m", per_tenant=True)), range(450)
    for org in tenants:
        app.enqueue_many([call.job(str(org))] * 2, priority=org % 7)
    harness.advance("1m")
    by_priority = sorted(tenants, key=lambda org: -(org % 7))
    assert [int(org) for org, _ in ran] == by_priority * 2


def test_tenants_take_turns_at_a_shared_throttle(app, harness, throttled, ran):
    call = throttled(Throttle("api", rate="1/s"))
    app.enqueue_many([call.job(org) for org in "aaaabbcc"])
    harness.advance("1m")
    assert "".join(org for org, _ in ran) == "abcabcaa"


def test_each_tenant_has_its_own_and_leaves_nothing(app, harness, throttled, ran, raw):
    call = throttled(Throttle("fair", rate="1/m", concurrency=1, per_tenant=True))
    app.enqueue_many([call.job(org) for org in ("a", "a", "b", None, None)])
    harness.advance("8d")
    assert sorted(ran, key=str) == [("a", 0), ("a", 60), ("b", 0), (None, 0), (None, 60)]
    while app.store.upkeep.trim(app.settings.retention):
        pass
    assert set(raw.keys(ROOT + "*")) <= PERMANENT_KEYS


@pytest.mark.parametrize(("per_tenant", "others_wait"), [(False, 30), (True, 0)])
def test_retry_closes_a_throttle(app, harness, throttled, ran, per_tenant, others_wait):
    api = Throttle("api", per_tenant=per_tenant)
    call = throttled(api)

    @app.future(throttle=api)
    def refused():
        if app.now() == MONDAY:
            raise Retry(after="30s", throttle=api)

    app.enqueue(refused.job(), tenant="a", priority=1)
    app.enqueue_many([call.job("a"), call.job("b")])
    harness.advance("1m")
    assert sorted(ran) == [("a", 30), ("b", others_wait)]


def test_each_step_of_a_batch_passes_the_throttle(app, harness):
    @app.job(throttle=Throttle("api", rate="1/m"), scope=1, concurrency=3)
    class Sync(Batchable[int]):
        def start(self, ctx):
            return range(3)

        def execute(self, ctx, scope): ...

    job_id = app.execute_batch(Sync())
    harness.advance("1h")
    assert app.jobs.get(job_id).completed_at == MONDAY + timedelta(minutes=4)


def test_the_settings_override_the_code_while_it_runs(app, harness, throttled, ran, monkeypatch):
    call = throttled(Throttle("crm-api", rate="1/d"))
    app.enqueue_many([call.job()] * 5)
    for rate, runs in [(None, 1), ("3/d", 3), ("unlimited", 5)]:
        monkeypatch.setenv("APEXQ_THROTTLES__CRM_API__RATE", rate or "")
        syncing = Syncing(app.store, "harness", Declarations(app, app.config))
        while syncing.write_page(harness._check_in().now):
            pass
        harness.drain()
        assert len(ran) == runs


@pytest.mark.parametrize(
    "rate", ["10", "10/", "0/s", "ten/s", "1.5/s", "1/0s", "5/week", 10, "2000000/d"]
)
def test_a_malformed_rate_is_refused(rate):
    with pytest.raises(InvalidJob, match="such as '10/s'"):
        Throttle("api", rate=rate)
    with pytest.raises(InvalidSettings, match=r"throttles\.api\.rate.*such as '10/s'"):
        App("crm", throttles={"api": {"rate": rate}})


def test_the_settings_may_name_only_known_throttles():
    app = App("crm", throttles={"crm-apo": {"concurrency": 1}})

    @app.future(throttle=Throttle("crm-api"))
    def call(): ...

    with pytest.raises(InvalidSettings, match="Did you mean 'crm-api'"):
        Declarations(app, app.config)


def test_two_different_throttles_may_not_share_a_name(app, throttled):
    throttled(Throttle("api", rate="60/m"), "first")
    throttled(Throttle("api", rate="60/60s"), "same")
    with pytest.raises(DuplicateName, match="give each its own name"):
        throttled(Throttle("api", rate="1/s"), "different")
    with pytest.raises(InvalidJob, match="expected a Throttle"):
        throttled("api", "text")
    assert [each.name for each in app.registry] == ["first", "same"]


@pytest.mark.parametrize("limit", [{"rate": "1/m"}, {"concurrency": 1}])
def test_queues_take_turns_at_a_shared_throttle(app, harness, throttled, ran, limit):
    api = Throttle("api", **limit)
    busy, nightly = throttled(api, "busy"), throttled(api, "nightly", queue="other")
    app.enqueue_many([busy.job("busy")] * 20)
    [held] = claim(app, "a")
    nightly.enqueue("nightly")
    assert not app.store.turns.exchange("b", 0, "other", app.registry.published, 1, [], 1).claims
    done = [{"step": held.step_id, "outcome": "success"}]
    turn = app.store.turns.exchange("a", 1, "queueable", app.registry.published, 1, done, 1)
    assert not turn.claims
    harness.advance("1h")
    assert [org for org, _ in ran] == ["nightly"] + ["busy"] * 19


def look(app, queue):
    """As a free worker of that queue does. Returns how many steps it ran."""
    taken = claim(app, token := str(next(TOKENS)), queue=queue)
    done = [{"step": each.step_id, "outcome": "success"} for each in taken]
    app.store.turns.exchange(token, 1, queue, app.registry.published, 1, done, 0)
    return len(taken)


@pytest.mark.parametrize("rate", ["1/s", "10/10s"])
def test_any_number_of_queues_get_equal_shares(app, harness, throttled, rate):
    for queue in "abc":
        app.enqueue_many([throttled(Throttle("api", rate=rate), queue, queue=queue).job()] * 100)
    starts = Counter()
    for _ in range(60):
        for queue in "aaaabbcc" * 4:
            starts[queue] += look(app, queue)
        harness._now += 1000
    assert starts.total() == 60
    assert min(starts.values()) >= 18


def test_a_queue_whose_workers_are_busy_slows_no_other_and_still_gets_its_turn(
    app, harness, throttled, ran
):
    api = Throttle("api", rate="1/s")
    app.enqueue_many([throttled(api).job()] * 100)
    rare = throttled(api, "rare", queue="other").enqueue()

    starts = 0
    for tenth in range(600):
        starts += look(app, "queueable") + (tenth % 43 == 5 and look(app, "other"))
        harness._now += 100
    assert app.jobs.get(rare).ok
    assert starts >= 50


@pytest.mark.parametrize("per_tenant", [False, True])
def test_a_tenant_has_one_turn_for_all_its_jobs(app, harness, throttled, ran, per_tenant):
    api, ids = Throttle("api", rate="1/s", per_tenant=per_tenant), []
    for name in "abc":
        call = throttled(api, name)
        ids += app.enqueue_many([call.job("big")] * 5)
        harness.drain()
    app.enqueue_many([call.job("small")] * 15)
    harness.advance("1m")
    assert [org for org, _ in ran[:16]].count("small") in (7, 8)
    starts = [app.jobs.get(each).started_at for each in ids]
    assert starts == sorted(starts)


@pytest.mark.parametrize("ending", ["abort", "pause"])
def test_an_earmark_ends_with_the_need_for_it(app, harness, throttled, ran, ending):
    first, second = Throttle("a", rate="1/h"), Throttle("b", rate="1/h")
    of_first, of_second = throttled(first, "first").job("a"), throttled(second, "second").job("b")
    app.enqueue(of_first)
    harness.advance("30m")
    app.enqueue_many([of_first, of_second] * 10)
    harness.drain()
    both = app.enqueue(throttled([first, second], "both").job(), priority=1)
    harness.advance("61m")
    assert len(ran) == 3
    app.abort(both) if ending == "abort" else app.pause(job="both")
    harness.drain()
    assert ran[3:] == [("b", 91 * 60)]


def test_retry_may_close_only_a_throttle_that_is_in_use(app, harness):
    @app.future
    def refused():
        raise Retry(throttle=Throttle("typo"))

    job_id = refused.enqueue()
    harness.drain()
    assert "'typo', which no job uses" in app.jobs.get(job_id).extended_status


def test_a_job_that_drops_its_throttle_stops_waiting_for_it(app, harness, throttled):
    api = Throttle("api", rate="1/d")
    app.enqueue_many([throttled(api).job()] * 3)
    harness.drain()
    newer = App("crm")
    newer.store = app.store
    newer.future(name="call")(lambda org=None: None)
    newer.future(name="other", throttle=api)(lambda: None)
    assert claim(newer, "a")


def test_a_rule_that_was_rolled_back_holds_nothing(app, harness, throttled, ran):
    app.enqueue_many([throttled(Throttle("api", rate="5/d")).job()] * 3)
    assert claim(app, "a")
    strict = App("crm")
    strict.store = app.store
    strict.future(name="call", throttle=Throttle("api", rate="1/d"))(lambda org=None: None)
    assert not claim(strict, "b")
    harness.advance("1m")
    assert not ran
    about = {"queues": ["queueable"], "concurrency": 1}
    app.store.turns.renew("worker", about, app.registry.published, [], 15_000)
    harness.drain()
    assert len(ran) == 2


def commands_for(raw, work):
    def total():
        return sum(each["calls"] for each in raw.info("commandstats").values())

    before = total()
    work()
    return total() - before


def test_old_and_new_workers_agree_on_a_throttle_that_a_deploy_removes(app, harness, throttled):
    call = throttled(Throttle("api", rate="1/d"))
    app.enqueue_many([call.job(str(org)) for org in range(300)])
    harness.drain()
    newer = App("crm")
    newer.future(name="call")(lambda org=None: None)
    app.store.turns.publish(newer.registry.published)
    call.enqueue()
    harness.drain()  # as the old worker
    assert app.jobs.count(ok=True) == 301


def test_a_pause_and_a_resume_cost_the_same_however_many_tenants_wait(
    app, harness, throttled, work, raw
):
    call = throttled(Throttle("fair", rate="1/h", per_tenant=True))

    def pause_resume_and_run():
        for pause in ({"queue": "queueable"}, {"job": "work"}):
            app.pause(**pause)
            app.resume(**pause)
        work.enqueue()
        harness.drain()

    costs = []
    for tenants in (range(20), range(20, 400)):
        app.enqueue_many([call.job(str(org)) for org in tenants] * 2)
        harness.drain()
        costs.append(commands_for(raw, pause_resume_and_run))
    assert costs[1] <= costs[0] + 10


def test_a_start_behind_two_throttles_costs_the_same_however_many_tenants_wait(
    app, harness, throttled, raw, ran
):
    first, second = Throttle("a", rate="2/10s"), Throttle("b", rate="3/14s")
    call, costs = throttled([first, second]), []
    for tenants in (range(50), range(50, 1000)):
        app.enqueue_many([call.job(str(org)) for org in tenants])
        harness.advance("10s")
        ran.clear()
        costs.append(commands_for(raw, lambda: harness.advance("2m")) / len(ran))
    assert costs[1] < 1.2 * costs[0]


def test_new_tenants_do_not_make_a_step_sleep_through_its_reserved_permit(app, harness, throttled):
    one, other = Throttle("one", rate="1/10s"), Throttle("other", rate="1/10s")
    first, second = throttled(one, "first"), throttled(other, "second")
    both = throttled([one, other], "both")
    first.enqueue()
    harness.advance("5s")
    second.enqueue()
    harness.drain()
    job_id = both.enqueue("patient")
    app.enqueue_many([first.job(), second.job()] * 20)
    for number in range(30):
        harness.advance("2s")
        both.enqueue(str(number))
    assert app.jobs.get(job_id).ok
