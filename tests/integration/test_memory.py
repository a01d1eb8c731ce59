"""Nothing waits for memory for ever."""

import json
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

import apexq
from apexq import Batchable, Queueable
from apexq.store.upkeep import HISTORY_CUT
from apexq_console.commands.doctor import doctor
from tests.support.audit import audit
from tests.support.waiting import finished, wait_for

PAGE = "x" * 130_000  # just under a size that Redis allocates exactly


@pytest.fixture
def pages(app, harness, raw):
    """Leaves Redis a tenth full. Gives the number of pages in a share of its maxmemory."""
    app.now()
    limit = 10 * raw.info("memory")["used_memory"]
    raw.config_set("maxmemory", limit)
    harness.advance("1s")
    yield lambda share: int(share * limit / len(PAGE))
    raw.config_set("maxmemory", 0)


def fill(raw, pages):
    raw.delete("ballast")
    for _ in range(pages):
        raw.rpush("ballast", PAGE)


def let_retention_work(app, harness, hours):
    for _ in range(hours):
        harness.advance("61m")
        while app.store.upkeep.trim(app.settings.retention):
            pass


@pytest.fixture
def chain(app):
    @app.future
    def fetch(number: int) -> str:
        return PAGE

    @app.job
    class Total(Queueable):
        def execute(self, ctx):
            return sum(map(len, ctx.results))

    return lambda width: app.chain([fetch.job(number) for number in range(width)], Total())


@pytest.fixture
def Pages(app):
    @app.job(scope=1)
    class Pages(Batchable[str]):
        count: int
        checkpoints: bool = False

        def start(self, ctx):
            for page in range(ctx.resume_from or 0, self.count):
                yield PAGE
                if self.checkpoints:
                    yield apexq.Checkpoint(page + 1)

        def execute(self, ctx, scope): ...

    return Pages


def test_results_that_do_not_fit_together_fail_their_reader(app, harness, chain, work, pages):
    ids, last = chain(pages(1.2))
    let_retention_work(app, harness, 8)
    assert "over half of Redis's memory" in app.jobs.get(last).extended_status
    assert app.health().outcomes["fetch", "Completed"] == len(ids)
    assert finished(harness, work.enqueue()).ok


def test_results_that_only_just_fit_are_read(app, harness, chain, pages):
    _, last = chain(pages(0.45))
    for _ in range(3):
        if finished(harness, last).ended:
            break
        let_retention_work(app, harness, 1)
    assert app.jobs.get(last).result == pages(0.45) * len(PAGE)


@pytest.mark.parametrize("aborts", ["the reader", "the rest of the stage"])
def test_an_abort_frees_a_stages_results_once_memory_is_tight(
    app, harness, chain, pages, stored, aborts
):
    ids, last = chain(pages(0.4))
    for _ in range(pages(0.31)):
        harness._run_next_step()
    for job_id in [last] if aborts == "the reader" else ids:
        app.abort(job_id)
    audit(stored)
    assert stored.keys("inputs:*")
    let_retention_work(app, harness, 1)
    assert not stored.keys("inputs:*")
    audit(stored)


@pytest.mark.parametrize("checkpoints", [False, True])
def test_a_start_that_can_never_fit_fails_at_once_and_frees_its_records(
    app, harness, Pages, pages, stored, checkpoints
):
    job = finished(harness, app.execute_batch(Pages(count=pages(2), checkpoints=checkpoints)))
    assert (job.status, job.error_type, job.can_retry) == (
        "Failed",
        "LimitExceeded",
        not checkpoints,
    )
    assert "beside 3 MB for Redis itself" in job.extended_status
    assert "Give Redis more memory" in job.extended_status
    assert not stored.keys("chunks:*")
    audit(stored)


def test_starts_that_keep_their_records_do_not_wait_for_each_other(
    app, harness, Pages, pages, raw, stored
):
    ids = []
    for ballast in (0.3, 0):  # so the first stops halfway, and the second beside it
        fill(raw, pages(ballast))
        harness._now += 1000
        ids.append(app.execute_batch(Pages(count=pages(0.45), checkpoints=True)))
        harness._run_next_step()
    wait_for(lambda: not raw.info("memory")["lazyfree_pending_objects"])
    let_retention_work(app, harness, 1)
    assert [app.jobs.get(each).status for each in ids] == ["Completed", "Failed"]
    assert "of other batches" in app.jobs.get(ids[1]).extended_status
    audit(stored)


def test_a_step_gives_up_after_a_day_and_can_be_retried(app, harness, Pages, pages, raw, stored):
    job_id = app.execute_batch(Pages(count=1), delay="1s")
    fill(raw, pages(0.75))
    harness.advance("500ms")
    assert finished(harness, job_id, "23h").held_for == "memory"
    audit(stored)
    assert "waited a day" in finished(harness, job_id, "2h").extended_status
    raw.delete("ballast")
    app.jobs.retry(job_id)
    assert finished(harness, job_id, "1s").ok


def test_a_start_that_needs_more_than_it_says_does_not_run_for_ever(app, harness, pages, raw):
    @app.job(scope=1)
    class Hungry(Batchable[str]):
        def start(self, ctx):
            fill(raw, pages(0.7))
            try:
                yield from [PAGE] * pages(0.2)
            finally:
                fill(raw, 0)

        def execute(self, ctx, scope): ...

    job_id = app.execute_batch(Hungry())
    harness.advance("2d")
    job = app.jobs.get(job_id)
    assert (job.status, job.error_type) == ("Failed", "LimitExceeded")
    assert job.attempts < 30  # each asks for a quarter more, from one page up to all of Redis


def test_the_log_and_doctor_say_when_records_go_early(app, harness, raw, pages, work, caplog):
    def doctor_warns():
        found = CliRunner().invoke(doctor, ["--json"], obj=SimpleNamespace(app=app)).stdout
        return HISTORY_CUT in [each["message"] for each in json.loads(found)]

    work.enqueue()
    let_retention_work(app, harness, 2)
    assert (app.jobs.count(), doctor_warns()) == (1, False)
    fill(raw, pages(0.63))
    let_retention_work(app, harness, 1)
    assert (app.jobs.count(), doctor_warns()) == (0, True)
    assert caplog.text.count("history.cut") == 1


def test_lua_keeps_no_large_payload_once_its_job_is_stored(app, raw, work):
    raw.function_load(
        "#!lua name=heap\n"
        "redis.register_function('kilobytes', function()"
        " collectgarbage() return collectgarbage('count') end)",
        replace=True,
    )
    work.enqueue()
    before = raw.fcall("kilobytes", 0)
    work.enqueue("x" * 900_000)
    app.usage()
    assert raw.fcall("kilobytes", 0) < before + 300


def test_a_limit_that_was_set_a_moment_ago_stops_a_start(app, harness, raw, Pages):
    job_id = app.execute_batch(Pages(count=200))  # at which Redis is measured, with no limit
    raw.config_set("maxmemory", raw.info("memory")["used_memory"] + 100 * len(PAGE))
    try:
        harness.drain()
    finally:
        raw.config_set("maxmemory", 0)
    assert "did not fit in Redis" in app.jobs.get(job_id).extended_status


def test_a_page_of_fires_asks_redis_for_its_memory_once(app, harness, raw, work):
    for number in range(100):
        app.schedule(f"Hourly {number}", "0 0 * * * ?", work.job("x" * 10_000))
    app.pause(job="work")  # so that only the fires call scripts
    raw.config_resetstat()
    harness.advance("1h")
    stats = raw.info("commandstats")
    assert app.jobs.count() == 100
    assert stats["cmdstat_info"]["calls"] <= stats["cmdstat_fcall"]["calls"] < 50


def test_fires_stop_at_their_mark_however_redis_rounds_their_size(app, harness, raw, work):
    text = "x" * 66_000  # for which Redis allocates nearly a quarter more
    for number in range(100):
        app.schedule(f"Hourly {number}", "0 0 * * * ?", work.job(text))
    app.pause(job="work")
    raw.config_set("maxmemory", int(1.5 * raw.info("memory")["used_memory"]))
    try:
        harness.advance("1h")
        memory = raw.info("memory")
        assert 0.9 < memory["used_memory"] / memory["maxmemory"] < 0.97
    finally:
        raw.config_set("maxmemory", 0)
    app.resume(job="work")
    harness.advance("2s")
    assert app.jobs.count(ok=True) == 100
