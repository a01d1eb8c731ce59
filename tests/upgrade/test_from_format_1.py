"""A Redis that the real first release has filled, taken over by this one."""

import json
import subprocess
import sys
from collections import Counter
from contextlib import closing

import pytest

from apexq import App, DuplicateJob, JobRef, StoreUnavailable
from tests.support import first_release
from tests.support.audit import ROOT, Stored, audit
from tests.support.waiting import wait_for

pytestmark = pytest.mark.needs("git")

PROGRAM = "tests.upgrade.program"
OPEN = ["Holding", "Queued", "Preparing", "Processing"]


class Upgrade:
    """It begins with an old beat and an old worker, which is in the midst of a step."""

    def __init__(self, cluster):
        self.cluster, cluster.module = cluster, PROGRAM
        self.old = {"PYTHONPATH": first_release.check_out(cluster.directory / "old")}
        cluster.configure('lease = "3s"', redis_timeout="1s")
        self.old_beat = cluster.apexq("beat", **self.old)
        self.old_worker = cluster.worker(concurrency=3, **self.old)
        self.ids = json.loads(self.run("fill", **self.old).stdout)
        self.app = App("crm", redis_url=cluster.url, redis_timeout="1s")

    def run(self, command, check=True, **environment):
        result = subprocess.run(
            [sys.executable, "-m", PROGRAM, command],
            cwd=self.cluster.directory,
            env=self.cluster.environment | environment,
            capture_output=True,
            text=True,
        )
        assert result.returncode == 0 or not check, result.stderr
        return result

    @property
    def state(self):
        return json.loads(self.cluster.raw.get(ROOT + "state"))

    def finish_all_the_work(self):
        """Returns how often each step ran, by its idempotency key."""
        app, ids, folder = self.app, self.ids, self.cluster.directory
        health = app.health()
        assert {name for name, queue in health.queues.items() if queue.paused} == {"batch", "later"}
        with pytest.raises(DuplicateJob, match=ids["unique"]):
            app.enqueue(JobRef("Later"), unique_key="k", on_quota="hold")

        (folder / "mended").touch()
        (folder / "stall").unlink()
        (folder / "apexq.toml").write_text('lease = "3s"\n[limits]\nactive_batches = 4')
        app.resume("batch")
        app.resume("later")
        for name in ("Blocked", "Gap"):
            wait_for(lambda name=name: app.triggers.get(name).times_triggered > 1, timeout=90)
            app.abort(name)
        app.abort(ids["next year"])
        app.jobs.wait(ids["retrying"], timeout=60)
        for name, job_id in ids.items():
            if name.startswith("failed") or name in ("many errors", "conflict", "retrying"):
                app.jobs.retry(job_id)
        wait_for(lambda: not next(app.jobs.list(status=OPEN), None), timeout=90)

        jobs = {name: app.jobs.get(job_id) for name, job_id in ids.items()}
        assert {name for name, job in jobs.items() if not job.ok} == {"aborted", "next year"}
        sums = {
            name: jobs[name].result for name in ("half run", "retrying", "reserving", "stateful")
        }
        assert sums == {"half run": 28, "retrying": 6, "reserving": 4950, "stateful": [6, 8000]}
        requested = [job.id for name, job in jobs.items() if name.startswith("requested")]
        ran = (entry["key"].partition(":")[0] for entry in self.cluster.journal("ran"))
        assert [job_id for job_id in ran if job_id in requested] == requested
        assert jobs["many errors"].result == sum(range(450))
        assert len(list(app.jobs.list(parent_id=ids["running"], ok=True))) == 1  # its finalizer
        assert "29 of the month, in February" in app.triggers.get("declared").description
        with closing(Stored(self.cluster.url)) as stored:
            audit(stored)
            for pattern in ("queue*", "requested*", "running*", "old*"):
                assert not list(stored.keys(pattern))
        return Counter(entry["key"] for entry in self.cluster.journal("ran"))


@pytest.fixture
def upgrade(cluster):
    return Upgrade(cluster)


def test_a_rollout_waits_for_old_steps_survives_kills_and_runs_nothing_twice(cluster, upgrade):
    with pytest.raises(StoreUnavailable, match="format 1.*Start a beat or a worker"):  # noqa: RUF043
        upgrade.app.now()

    heartbeat = {"APEXQ_HEARTBEAT_FILE": str(cluster.directory / "heartbeat")}
    probe = [sys.executable, "-c", "from apexq_console.probe import *; sys.exit(main())", "ready"]
    for service in ("beat", "worker"):
        (cluster.directory / "heartbeat").unlink(missing_ok=True)
        waiting = cluster.apexq(service, **heartbeat)
        wait_for(lambda: waiting.log.count("upgrade.waiting steps_of_old_workers=1") > 1)  # noqa: B023
        assert cluster.spawn(*probe, **heartbeat).wait() == 0
        waiting.kill()

    converting = cluster.apexq("beat")
    (cluster.directory / "go").touch()
    wait_for(lambda: upgrade.state["format"] == 2)
    converting.kill()
    cluster.apexq("beat")
    new_worker = cluster.worker()

    assert "Upgrade apexq here" in upgrade.run("dump", check=False, **upgrade.old).stderr
    assert set(upgrade.finish_all_the_work().values()) == {1}
    assert upgrade.app.jobs.get(upgrade.ids["running"]).attempts == 1
    assert upgrade.old_beat.is_running
    assert upgrade.old_worker.is_running
    assert "unregistered task" not in upgrade.old_worker.log + new_worker.log


def test_every_record_is_the_same_though_a_new_process_does_each_page(cluster, upgrade):
    upgrade.old_beat.kill()
    upgrade.old_worker.kill()
    cluster.raw.lpush("crm.later", "a task of Celery's own")
    before = json.loads(upgrade.run("dump", **upgrade.old).stdout)

    def do_a_page(reply):
        with closing(App("crm", redis_url=cluster.url).store.connection) as connection:
            return connection.setup("upgrade", lease=3000, dismissed="dismiss" in reply)

    pages, reply = 0, wait_for(lambda: "running" not in do_a_page({}) and {"shut out": True})
    while "done" not in (reply := do_a_page(reply)):
        pages += 1
    after = json.loads(upgrade.run("dump").stdout)

    assert after["usage"]["daily_executions"].pop("by_tenant") == {}
    for job in after["jobs"]:
        del job["wait"], job["can_retry"], job["why_no_retry"]
        has_failed = job["status"] == "Failed" or (
            job["status"] == "Completed" and job["number_of_errors"]
        )
        assert bool(job.pop("error_type")) == bool(has_failed)
    for trigger in after["triggers"]:
        del trigger["waiting_runs"]
        for run in after["runs"][trigger["id"]]:
            del run["failed_job_id"]
    for part in ("triggers", "jobs"):
        for record in after[part]:
            assert not any(record.pop(new) for new in record.keys() - before[part][0].keys())
    for job in after["jobs"]:
        if job["id"] == upgrade.ids["retrying"]:
            job["job_items_processed"] += 1  # a chunk that is yet to run again no longer counts
    for job in (*before["jobs"], *after["jobs"]):
        if job["id"] == upgrade.ids["half run"]:
            job["delayed_until"] = bool(job["delayed_until"])  # that of either of its two chunks
    assert pages > 25
    app = cluster.app
    last_runs = {each.name: app.triggers.runs(each.name, 1) for each in app.triggers.list(True)}
    failed = [
        name for name, runs in last_runs.items() if runs and runs[0].job_id and runs[0].ok is False
    ]
    assert app.inspection.troubled_triggers().failing == sorted(failed)
    assert cluster.raw.rpop("crm.later", 2) == ["a task of Celery's own"]
    for part in before:
        assert after[part] == before[part], part

    (cluster.directory / "go").touch()
    cluster.beat()
    cluster.worker()
    twice = [key for key, runs in upgrade.finish_all_the_work().items() if runs > 1]
    assert twice == [f"{upgrade.ids['running']}:execute:0"]  # its worker was killed


def test_a_damaged_record_is_set_aside_and_the_rest_is_upgraded(cluster):
    old = {"PYTHONPATH": first_release.check_out(cluster.directory / "old")}
    submit = "from apexq import *; App('crm').enqueue(JobRef('Note'), job_id='{}')"
    for job_id in ("damaged", "sound"):
        assert cluster.spawn(sys.executable, "-c", submit.format(job_id), **old).wait() == 0
    cluster.raw.hset(ROOT + "job:damaged", "record", "garbage")
    cluster.worker()
    assert cluster.app.jobs.wait("sound", timeout=30).ok
    [damage] = cluster.app.inspection.damage()[1]
    assert "job:damaged could not be upgraded" in damage.problem


@pytest.mark.parametrize("is_paused", [True, False])
def test_an_operators_pause_made_during_the_wait_is_told_from_its_own(cluster, is_paused):
    old = {"PYTHONPATH": first_release.check_out(cluster.directory / "old")}
    cluster.module = PROGRAM
    cluster.worker(**old)
    assert cluster.apexq("enqueue", "Work", "gate=go", **old).wait() == 0
    wait_for(cluster.journal)
    beat = cluster.apexq("beat")
    wait_for(lambda: "upgrade.waiting" in beat.log)
    if is_paused:
        assert cluster.apexq("pause", "--all", **old).wait() == 0
    (cluster.directory / "go").touch()
    wait_for(lambda: "upgrade.done" in beat.log)
    assert cluster.app.health().paused == is_paused
