"""Tracebacks before a retry, logs that were cut, the jobs of a stage, and previews."""

import sys
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

import apexq
from apexq import Batchable
from apexq_console.main import main
from tests.support.audit import audit
from tests.support.waiting import finished


@pytest.fixture
def command(app, harness, monkeypatch):
    monkeypatch.setitem(sys.modules, "user_jobs", SimpleNamespace(app=app))
    return lambda *arguments: CliRunner().invoke(main, ["-A", "user_jobs", *arguments]).output


@pytest.fixture
def fill_redis(app, harness, raw):
    def fill(share):
        # So that what comes and goes is a small share. SET would fill Redis's buffers too.
        raw.setrange("ballast", 30_000_000, "x")
        memory = raw.info("memory")
        used = memory["used_memory"] - memory["mem_not_counted_for_evict"]
        raw.config_set("maxmemory", int(used / share))
        harness.advance("1s")

    yield fill
    raw.config_set("maxmemory", 0)


@pytest.fixture
def flaky(app):
    @app.future(retries=1, backoff="1h")
    def flaky(message: str = "it broke"):
        apexq.current().log.info("trying")
        if apexq.current().attempt == 1:
            raise ValueError(message)

    return flaky


def test_a_traceback_shows_until_the_retry_has_ended(app, harness, stored, command, flaky):
    job_id, aborted = flaky.enqueue(), flaky.enqueue()
    harness.drain()
    shown = command("show", job_id)
    assert "Retrying after an error in execute" in shown
    assert "raise ValueError(message)" in shown
    assert "raise ValueError(message)" in command("show", job_id, "--json")
    assert app.jobs.errors(job_id) == []
    audit(stored)
    app.abort(aborted)
    assert finished(harness, job_id, after="2h").ok
    assert app.inspection.last_failures(job_id) == app.inspection.last_failures(aborted) == []


def test_a_chunk_keeps_its_traceback_while_others_succeed(app, harness):
    @app.job(scope=1, retries=1, backoff="1h", concurrency=3)
    class Items(Batchable[int]):
        def start(self, ctx):
            return [1, 0, 2]

        def execute(self, ctx, scope):
            1 / scope[0]

    job = finished(harness, app.execute_batch(Items()))
    [error] = app.inspection.last_failures(job.id)
    assert (job.job_items_processed, error.chunk, error.type) == (2, 2, "ZeroDivisionError")


def test_a_long_traceback_keeps_its_end_and_says_so(app, harness, flaky):
    job = finished(harness, flaky.enqueue("é€\n" * 2000 + "the end"))
    [error] = app.inspection.last_failures(job.id)
    assert error.traceback.startswith("[Its earlier lines are left out.]\né€\n")
    assert error.traceback.endswith("the end\n")
    assert len(error.traceback.encode()) < 4100


def test_a_full_redis_keeps_no_traceback_and_counts_the_lines_it_lost(
    app, harness, command, flaky, fill_redis
):
    job_id = app.enqueue(flaky.job(), delay="5s")
    fill_redis(0.85)
    assert "it broke" in finished(harness, job_id, after="5s").extended_status
    assert app.inspection.last_failures(job_id) == []
    for name in ("show", "logs"):
        assert "1 line could not be kept, since Redis was full." in command(name, job_id)


def test_a_log_says_how_many_lines_and_characters_are_left_out(app, harness, command):
    @app.future(retries=1)
    def chatter():
        ctx = apexq.current()
        for number in range(999):
            ctx.log.info("%d", number)
        ctx.log.info("x" * 5000)
        assert ctx.attempt == 2

    job_id = finished(harness, chatter.enqueue(), after="1m").id
    assert "(1,800 lines no longer kept)" in command("logs", job_id)
    shown = command("show", job_id)
    assert "Its log: the last 5 lines of 2,000" in shown
    assert f" {'x' * 975} [… 3,050 characters left out …] {'x' * 975}\n" in shown


def test_a_skipped_job_counts_all_that_are_to_blame_as_they_are_mended(app, harness, work, broken):
    broken.update("abcde")
    failed, *later = app.chain([work.job(name) for name in "abcdefg"], work.job(), work.job())
    harness.drain()
    for job in map(app.jobs.get, later):
        assert f"({failed[0]}) and 4 more." in job.extended_status
        assert f"({failed[0]}) and 4 more instead" in job.why_no_retry
    stage = app.inspection.chain(later[0]).stages[0]
    total, page = app.inspection.stage(stage.id, "not_ok", 3, 50)
    assert (total, [job.id for job in page]) == (5, failed[3:5])

    broken.clear()
    for job_id in failed[:4]:
        app.jobs.retry(job_id)
    assert finished(harness, later[1]).extended_status.endswith(f"({failed[4]}).")


@pytest.mark.parametrize("when", ["@hourly", apexq.FixedRate("1h"), apexq.FixedDelay("1h")])
def test_the_preview_of_a_paused_trigger_has_the_times_that_resuming_gives(
    app, harness, jobs, when
):
    app.schedule("T", when, jobs.Fire())
    app.triggers.pause("T")
    harness.advance("3d5m")
    _, times = app.inspection.preview_reschedule(app.inspection.trigger("T"), None, None, {})
    app.triggers.resume("T")
    assert app.now() < times[0] == app.triggers.get("T").next_fire_time


def test_the_command_says_what_to_change_in_a_crontab_line_and_a_zone(command):
    assert "Write '0 2 * * *', and choose the dialect unix" in command("cron", "0 2 * * * ./go.sh")
    assert "'America/New_York'" in command("cron", "@daily", "--zone", "New York")
