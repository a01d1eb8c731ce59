"""`apexq doctor --repair`: every index can be rebuilt from the records."""

import dataclasses
from datetime import timedelta

import pytest

from apexq import (
    App,
    Batchable,
    DuplicateJob,
    FixedDelay,
    FixedRate,
    JobRef,
    Retry,
    StoreUnavailable,
    Throttle,
    current,
    upgrading,
)
from apexq.store.connection import patience
from tests.support.audit import audit
from tests.support.stored import ROOT
from tests.support.waiting import finished

pytestmark = pytest.mark.harness(limits={"active_batches": 2, "daily_executions": 1000})

RECORDS = {
    *("state", "job", "payloads", "steps", "errors", "counts", "log", "chunks", "results"),
    *("stage", "members", "inputs", "trigger", "runs", "fires", "quota", "tenant-charges"),
    *("lease", "throttles", "starts", "definitions", "published", "defined-by", "queues"),
    *("outcomes", "throughput", "memory", "pulse", "lock", "beats", "plans", "signal"),
}
OPEN = ["Holding", "Queued", "Preparing", "Processing"]


@pytest.fixture
def busy(app, harness, work, broken):
    """Work in every state. Returns the id of a job that a worker is running."""

    @app.future(throttle=Throttle("api", rate="2/h", concurrency=1), tenant_field="org")
    def call(org: str): ...

    @app.job(scope=1, concurrency=5)
    class Export(Batchable[int]):
        def start(self, ctx):
            return range(7)

        def execute(self, ctx, scope):
            if ctx.chunk in (2, 5) and ctx.attempt == 1:
                raise Retry(after="30m")

    broken.add("bad")
    app.chain(work.job("bad"), work.job(), tags=["chain"])
    app.abort(app.execute_batch(Export(), delay="1m"))
    app.abort(app.schedule("Deleted", "@daily", work.job()))
    app.schedule("Failing", FixedRate("20m"), work.job("bad"))
    app.schedule("Failing", FixedRate("30m"), work.job("bad"), replace=True)
    app.schedule("Blocked", FixedRate("1m"), Export())
    app.schedule("Gap", FixedDelay("1m"), Export())
    app.enqueue_many([call.job(org) for org in "aabbc"])
    harness.advance("2m")
    app.triggers.run_now("Blocked")
    app.enqueue(work.job(), delay="1h", expires="2h", unique_key="k")
    app.chain([work.job()] * 250, work.job(), tenant="wide")
    batches = [app.execute_batch(Export(), tenant=tenant) for tenant in "aabab"]
    app.flex_queue.move_to_front(batches[-1])
    reply = app.store.turns.exchange("t", 0, "queueable", app.registry.published, 15_000, [], 1)
    return reply.claims[0].job_id


def picture(app):
    searches = [{"status": each} for each in OPEN] + [{"ok": False}, {"error_type": "ValueError"}]
    searches += [{"tag": "chain"}, {"tenant": "a"}, {"trigger": "Failing"}, {"name": "Export"}]
    health = dataclasses.replace(app.health(), memory=None)
    return {
        "jobs": list(app.jobs.list()),
        "searches": [[job.id for job in app.jobs.list(**each)] for each in searches],
        "triggers": list(app.triggers.list(include_ended=True)),
        "troubled": app.inspection.troubled_triggers(),
        "flex queue": [job.id for job in app.flex_queue.list()],
        "usage": app.usage(),
        "health": health,
    }


def delete_every_index(raw):
    kinds = {key: key.removeprefix(ROOT).partition(":")[0] for key in raw.keys(ROOT + "*")}
    assert raw.delete(*(key for key, kind in kinds.items() if kind not in RECORDS)) > 40


def finish_everything(app, harness):
    for trigger in app.triggers.list():
        app.triggers.pause(trigger.name)
    harness.advance("6h")
    assert app.jobs.count(status=OPEN) == 0


def test_it_brings_back_all_open_work_searches_and_schedules(app, harness, stored, work, busy):
    app.store.upkeep.release()
    before = picture(app)
    delete_every_index(stored.raw)
    upgrading.repair(app)
    assert picture(app) == before
    audit(stored)

    with pytest.raises(DuplicateJob):
        app.enqueue(work.job(), unique_key="k")
    done = [{"step": busy, "outcome": "success"}]
    app.store.turns.exchange("t", 1, "queueable", app.registry.published, 15_000, done, 0)
    fired = {each.name: each.times_triggered for each in app.triggers.list()}
    harness.advance("2h")
    assert all(each.times_triggered > fired[each.name] for each in app.triggers.list())
    finish_everything(app, harness)
    assert (app.jobs.get(busy).ok, app.jobs.get(busy).attempts) == (True, 1)
    audit(stored)


def test_producers_enqueue_at_every_page_and_other_calls_wait(
    app, harness, stored, work, ran, busy
):
    producer, ids = App("crm"), []
    producer.store = app.store
    reply = app.store.upkeep.rebuild(15_000, repair=True)
    while reply["phase"] != "inbox":
        with producer.transaction():
            ids.append(
                producer.enqueue(JobRef("work", {"name": "é" * 600}), unique_key=str(len(ids)))
            )
            late = producer.enqueue(JobRef("work"), delay="10m")
        with patience(0), pytest.raises(StoreUnavailable, match="being upgraded or repaired"):
            producer.jobs.get(late)
        due = harness._now + 600_000
        harness._now += 1000
        reply = app.store.upkeep.rebuild(15_000)
    upgrading.repair(app)
    audit(stored)
    assert app.jobs.get(late).delayed_until.timestamp() == due / 1000
    harness.drain()
    assert ran.count("é" * 600) == len(ids) > 5


def test_the_inbox_is_bounded(app, harness, work):
    app.now()
    app.store.upkeep.rebuild(15_000, repair=True)
    ids = []
    with pytest.raises(StoreUnavailable, match="cannot keep more jobs"):  # noqa: PT012
        for _ in range(100):
            ids.append(work.enqueue("x" * 10**6))
    upgrading.repair(app)
    assert app.jobs.count() == len(ids) == 67


def test_a_record_that_no_script_has_missed_yet_fails_and_frees_its_chain_and_run(
    app, harness, stored, work
):
    app.pause()
    app.schedule("Gap", FixedDelay("1h"), work.job())
    harness.drain()
    fired = next(app.jobs.list()).id
    first, second = app.chain(work.job(), work.job())
    stored.raw.delete(f"{ROOT}job:{fired}", f"{ROOT}job:{first}")
    upgrading.repair(app)
    statuses = [(job.name, job.status) for job in map(app.jobs.get, (fired, first, second))]
    assert statuses == [("work", "Failed"), ("work", "Failed"), ("work", "Aborted")]
    assert app.triggers.get("Gap").next_fire_time == app.now() + timedelta(hours=1)
    app.inspection.forget_damage()
    audit(stored)


def test_a_record_that_cannot_be_indexed_is_set_aside(app, harness, stored, work):
    stored.binary.set(ROOT + "quota:never", "garbage")
    job_id = work.enqueue()
    upgrading.repair(app)
    assert "quota:never" in app.inspection.damage()[1][0].problem
    assert finished(harness, job_id).ok


@pytest.mark.parametrize(
    "index", ["backlog", "by-tag:chain", "timers:delay", "flex", "lanes:batch"]
)
def test_the_audit_notices_a_missing_index(stored, busy, index):
    audit(stored)
    assert stored.raw.delete(ROOT + index)
    with pytest.raises((AssertionError, KeyError)):
        audit(stored)


@pytest.mark.parametrize("place", [0, 1])
def test_a_chain_that_has_lost_a_stage_fails(app, harness, stored, work, place):
    ids = app.chain(work.job(), work.job(), work.job())
    stored.raw.delete(f"{ROOT}stage:{stored.record(f'job:{ids[place]}')['stage']}")
    upgrading.repair(app)
    harness.drain()
    assert app.jobs.get(ids[1]).error_type == "DamagedRecord"
    assert app.jobs.count(status=OPEN) == 0


def test_results_that_were_lost_do_not_read_as_none(app, harness, stored):
    @app.future
    def one() -> int:
        return 1

    @app.future(queue="later")
    def total():
        return list(current().results)

    app.pause("later")
    _, last = app.chain([one.job(), one.job()], total.job())
    harness.drain()
    assert stored.raw.delete(*stored.keys("inputs:*")) == 1
    app.resume("later")
    harness.raise_errors = False
    assert "deleted from Redis" in finished(harness, last).extended_status


def test_queues_go_on_taking_turns_at_a_throttle(app, harness, stored, work):
    api = Throttle("api", rate="1/s")
    calls = [app.future(name=each, queue=each, throttle=api)(lambda: None) for each in "ab"]
    app.enqueue_many([work.job()] * 50)
    calls[1].enqueue()
    harness.drain()
    [last_turn] = stored.records("throttles")["throttle:api"]["served"].values()
    upgrading.repair(app)
    assert stored.record("counters")["sequence"] >= last_turn > 50


def test_the_time_that_a_repair_takes_does_not_make_workers_seem_dead(app, harness):
    about = {"queues": ["queueable"], "concurrency": 1}
    app.store.turns.renew("worker", about, app.registry.published, [], 15_000)
    app.store.upkeep.rebuild(app.settings.lease, repair=True)
    harness._now += 60_000

    upgrading.repair(app)

    assert [worker.queues for worker in app.health().workers] == [["queueable"]]
