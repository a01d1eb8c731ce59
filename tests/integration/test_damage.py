"""What is damaged in Redis is set aside and reported, and stops nothing else."""

import re

import pytest

from apexq import Batchable, DuplicateJob, FixedDelay, InvalidState, Retry, upgrading
from apexq.errors import ScriptFailed
from apexq.store import scripts
from apexq_beat.beat import Beat
from apexq_beat.declarations import Declarations
from tests.support.audit import audit
from tests.support.stored import PERMANENT_KEYS, ROOT
from tests.support.waiting import finished

DAMAGES = {
    "deleted": lambda raw, key: raw.delete(key),
    "garbage": lambda raw, key: raw.set(key, "garbage"),
    "wrong type": lambda raw, key: raw.delete(key) and raw.lpush(key, "garbage"),
}
damages = pytest.mark.parametrize("damage", DAMAGES.values(), ids=DAMAGES)


def reports(app):
    return " ".join(each.problem for each in app.inspection.damage()[1])


@pytest.fixture
def Slow(app):
    @app.job(scope=1, concurrency=5)  # more than fit inside the job's record
    class Slow(Batchable[int]):
        def start(self, ctx):
            return range(7)

        def execute(self, ctx, scope):
            if ctx.attempt == 1:
                raise Retry(after="1m")

    return Slow


@damages
@pytest.mark.parametrize("options", [{"delay": "1m"}, {}], ids=["delayed", "ready"])
def test_the_others_run_and_the_damaged_job_is_named(
    app, harness, stored, work, ran, caplog, damage, options
):
    ids = [app.enqueue(work.job(name), unique_key=name, **options) for name in "abc"]
    damage(stored.raw, f"{ROOT}job:{ids[1]}")
    job = finished(harness, ids[1], "2m")

    assert sorted(ran) == ["a", "c"]
    assert (job.name, job.status, job.can_retry) == ("work", "Failed", False)
    assert ids[1] in reports(app)
    assert "event=store.damaged" in caplog.text
    with pytest.raises(InvalidState, match="damaged"):
        app.jobs.retry(job.id)
    assert finished(harness, app.enqueue(work.job(), unique_key="b")).ok
    app.inspection.forget_damage()
    assert not stored.keys("set-aside:*")
    audit(stored)


@pytest.mark.harness(limits={"active_batches": 1})
@pytest.mark.parametrize("key", ["job", "steps", "chunks"])
def test_a_damaged_batch_frees_its_slot_and_its_trigger(app, harness, stored, Slow, key):
    alerts = []
    app.on_error(lambda error: alerts.append(error.type), name="alert")
    app.schedule("Sync", FixedDelay("1h"), Slow())
    harness.drain()
    damaged, waiting = next(app.jobs.list()).id, app.execute_batch(Slow())
    stored.raw.delete(f"{ROOT}{key}:{damaged}")
    harness.advance("70m")

    assert (app.jobs.get(waiting).ok, alerts) == (True, ["DamagedRecord"])
    assert [run.ok for run in app.triggers.runs("Sync")] == [True, False]
    app.inspection.forget_damage()
    audit(stored)


@pytest.mark.parametrize("link", [0, 1])
def test_a_damaged_link_ends_its_chain(app, harness, raw, work, link):
    ids = app.chain(*map(work.job, "abc"))
    raw.delete(f"{ROOT}job:{ids[link]}")
    harness.drain()
    assert [app.jobs.get(each).status for each in ids[link :: 2 - link]] == ["Failed", "Aborted"]


def test_a_missing_ended_job_stops_no_listing_and_no_purge(app, harness, raw, work):
    ids = app.enqueue_many([work.job()] * 3)
    harness.advance("1s")
    raw.delete(f"{ROOT}job:{ids[1]}")
    assert [job.id for job in app.jobs.list()] == ids[::-2]
    assert app.jobs.purge(older_than="0s") == 3
    assert app.health().outcomes == {("work", "Completed"): 3}
    app.inspection.forget_damage()
    assert {key for key in raw.keys(ROOT + "*") if "quota" not in key} <= PERMANENT_KEYS


@damages
def test_an_ok_job_whose_record_is_lost_stays_in_the_totals(app, harness, raw, work, damage):
    ids = app.enqueue_many([work.job()] * 3)
    harness.advance("1s")
    damage(raw, f"{ROOT}job:{ids[1]}")
    raw.delete(ROOT + "by-status:Completed:work")
    assert app.health().outcomes == {("work", "Completed"): 3}
    upgrading.repair(app)
    assert app.health().outcomes == {("work", "Completed"): 3}


def test_a_stray_entry_in_a_rotation_blocks_no_job(app, harness, raw, work):
    raw.zadd(ROOT + "lanes:queueable", {"stray": -1})
    ids = [app.enqueue(work.job(), tenant=tenant) for tenant in "ab"]
    harness.drain()
    assert all(app.jobs.get(job_id).ok for job_id in ids)
    assert not raw.exists(ROOT + "lanes:queueable")


def test_a_missing_trigger_shows_as_an_error_and_can_be_replaced(app, harness, raw, work, ran):
    raw.delete(ROOT + "trigger:" + app.schedule("Gone", "@hourly", work.job()))
    app.schedule("Sound", "@hourly", work.job("sound"))
    harness.advance("1h")
    assert [each.state for each in app.triggers.list()] == ["ERROR", "WAITING"]
    app.schedule("Gone", "@hourly", work.job("again"), replace=True)
    harness.advance("1h")
    assert (sorted(ran), app.usage().scheduled_jobs.used) == (["again", "sound", "sound"], 2)


@pytest.mark.parametrize(
    "key",
    [
        "apexq:crm:wake:queueable",
        *(ROOT + name for name in ("line:queueable:work:job:0:", "lanes:queueable", "backlog")),
        *(ROOT + name for name in ("unique", "names", "by-status:Queued/job:work", "newer-ok")),
    ],
)
def test_a_key_of_the_wrong_type_is_kept_aside_and_blocks_nothing(app, harness, raw, work, key):
    raw.set(key, "what someone put here")
    job_id = app.enqueue(work.job(), unique_key="k")
    with pytest.raises(DuplicateJob):
        app.enqueue(work.job(), unique_key="k")
    assert finished(harness, job_id).ok
    assert finished(harness, app.enqueue(work.job(), unique_key="k")).ok
    assert raw.get(re.search(r"moved to (\S+)\.", reports(app))[1]) == "what someone put here"


@damages
def test_lost_counters_are_counted_anew(app, harness, stored, Slow, damage):
    batch = app.execute_batch(Slow())
    harness.drain()
    damage(stored.raw, ROOT + "counters")
    assert finished(harness, batch, "1h").ok
    assert app.usage().active_batches.used == 0
    assert "doctor --repair" in reports(app)
    upgrading.repair(app)
    assert app.usage().daily_executions.used == 16


@pytest.fixture
def break_lua(monkeypatch):
    def break_at(file_name, text):
        """Makes that line raise. Returns its number."""
        [path] = (each for each in scripts.LUA.rglob("*.lua") if each.match(file_name))
        source, read = path.read_text(), scripts._read
        broken = source.replace(text, f"missing.field = 1 {text}", 1)
        monkeypatch.setattr(scripts, "_read", lambda each: broken if each == path else read(each))
        scripts.library.cache_clear()
        return source[: source.index(text)].count("\n") + 1

    yield break_at
    scripts.library.cache_clear()


def test_a_trim_that_fails_keeps_no_job_from_retention(app, harness, work, break_lua):
    app.enqueue_many([work.job()] * 450)
    harness.advance("1s")
    break_lua("core/leases.lua", "for _, token in ipairs(db.page_up_to(key.lost")
    for _ in range(3):
        with pytest.raises(ScriptFailed):
            app.store.upkeep.trim(app.settings.retention)
    assert app.jobs.purge(older_than="0s") == 450


def test_a_script_that_fails_names_its_line_and_leaves_nothing(app, harness, raw, work, break_lua):
    app.now()
    before = set(raw.keys())
    line = break_lua("core/lines.lua", "local arrival = {line")
    with pytest.raises(ScriptFailed, match=rf"core/lines\.lua:{line}:"):
        app.enqueue(work.job(), unique_key="k")
    assert set(raw.keys()) == before


@pytest.mark.parametrize(
    ("script", "line", "duty"),
    [
        ("trim", "local most_ok_jobs", "Trimming"),
        ("recover", "local recovered", "Recovering"),
        ("declare", "local clashes", "Syncing"),
    ],
)
def test_a_failing_duty_stops_no_other_and_is_shown(
    app, harness, raw, work, break_lua, script, line, duty
):
    raw.zadd(ROOT + "expiries", {"a lease that has run out": 1})
    break_lua(f"transitions/{script}.lua", line)
    app.schedule("Soon", FixedDelay("1h", initial_delay="1s"), work.job())
    app.enqueue(work.job(), delay="1s")
    beat = Beat(app, Declarations(app, app.config), lambda name: None)
    for _ in range(3):
        harness._now += 1000
        beat.tick()
    health = app.health()
    assert health.queues["queueable"].waiting == 2
    assert re.match(rf"{duty} fails: .*{script}\.lua:\d+", health.beats[0].problem)


@pytest.mark.harness(limits={"active_batches": 1})
def test_the_steps_of_a_lost_lease_run_again(app, harness, stored, Slow):
    batch, turns, published = app.execute_batch(Slow()), app.store.turns, app.registry.published
    turns.exchange("token", 0, "batch", published, 3000, [], take=1)
    stored.raw.set(ROOT + "lease:token", "garbage")
    outcome = {"step": batch, "outcome": "later", "delay": 0}
    assert turns.exchange("token", 1, "batch", published, 3000, [outcome], take=0).is_lost
    turns.forfeit(["token"])
    upgrading.repair(app)
    assert finished(harness, batch, "1h").ok
    assert "lease token was lost" in reports(app)
