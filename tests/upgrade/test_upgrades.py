"""A Redis that a real earlier release has filled, taken over by this one."""

import json
import re
import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from importlib.metadata import version

import pytest

from apexq import App, DuplicateJob, JobRef, StoreUnavailable
from tests.support import releases
from tests.support.audit import audit
from tests.support.stored import ROOT, Stored
from tests.support.waiting import wait_for

pytestmark = pytest.mark.needs("git")
each_format = pytest.mark.parametrize("format", releases.BY_FORMAT)

PROGRAM = "tests.upgrade.program"
OPEN = ["Holding", "Queued", "Preparing", "Processing"]
WITHOUT_LIMITS = """lease = "3s"
[limits]
[throttles]
api.rate = "unlimited"
own.rate = "unlimited"
"""


def release(format, cluster):
    return {"PYTHONPATH": releases.check_out(format, cluster.directory / f"format {format}")}


class Upgrade:
    """It begins with an old beat and an old worker, which is in the midst of a step."""

    def __init__(self, cluster, format):
        self.cluster, self.format, cluster.module = cluster, format, PROGRAM
        self.old = release(format, cluster)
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

    @contextmanager
    def producing(self):
        """A producer of this release submits for as long as the block runs."""
        app, ids, must_stop = App("crm", redis_url=self.cluster.url), [], threading.Event()

        def produce():
            while not must_stop.wait(0.02):
                ids.append(app.enqueue(JobRef("Work", {"text": "new"}), on_quota="hold"))

        with ThreadPoolExecutor(1) as thread:
            producer = thread.submit(produce)
            try:
                yield ids
            finally:
                must_stop.set()
            producer.result()

    def finish_all_the_work(self):
        """Returns how often each step ran, by its idempotency key."""
        app, ids, folder = self.app, self.ids, self.cluster.directory
        health = app.health()
        assert {name for name, queue in health.queues.items() if queue.paused} == {"batch", "later"}
        with pytest.raises(DuplicateJob, match=ids["unique"]):
            app.enqueue(JobRef("Later"), unique_key="k", on_quota="hold")

        (folder / "mended").touch()
        (folder / "stall").unlink()
        if self.format > 1:
            throttled = [app.jobs.get(ids[name]) for name in ("throttled", "throttled tenant")]
            assert [job.started_at for job in throttled] == [None, None]
            app.store.jobs.submit([json.loads((folder / "outbox row").read_text())], accepted=True)
            ids["outbox"] = "outbox"
            app.resume(job="Pausable")
        (folder / "apexq.toml").write_text(WITHOUT_LIMITS)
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
        if self.format > 1:
            results = [jobs[name].result for name in ("gather", "skipped gather", "suspended")]
            assert results == [["c", "d", "é" * 2000], ["a", "b"], 6]
            for name in ("paged", "failed pages"):
                assert jobs[name].counts == {"pages": 3, "sum": 36}
        assert "29 of the month, in February" in app.triggers.get("declared").description
        with closing(Stored(self.cluster.url)) as stored:
            audit(stored)
            for pattern in (
                "queued*",
                "requested*",
                "running*",
                "old*",
                "held*",
                "reserv*",
                "rebuild*",
            ):
                assert not list(stored.keys(pattern))
        return Counter(entry["key"] for entry in self.cluster.journal("ran"))


@pytest.fixture
def upgrade(cluster, format):
    return Upgrade(cluster, format)


@each_format
@pytest.mark.slow
def test_a_rollout_waits_for_old_steps_survives_kills_and_runs_nothing_twice(
    cluster, upgrade, format
):
    running = f"Guarded ({upgrade.ids['running']})"
    with pytest.raises(StoreUnavailable, match=f"format {format}.*Start a beat or a worker"):
        upgrade.app.now()

    heartbeat = {"APEXQ_HEARTBEAT_FILE": str(cluster.directory / "heartbeat")}
    probe = [sys.executable, "-c", "from apexq_console.probe import *; sys.exit(main())", "ready"]
    with upgrade.producing() as new_ids:
        for service in ("beat", "worker"):
            (cluster.directory / "heartbeat").unlink(missing_ok=True)
            waiting = cluster.apexq(service, **heartbeat)
            wait_for(lambda: waiting.log.count("upgrade.waiting steps_of_old_workers=1") > 1)  # noqa: B023
            assert running in waiting.log
            assert cluster.spawn(*probe, **heartbeat).wait() == 0
            waiting.kill()
        doctor = cluster.apexq("doctor", "--json")
        assert doctor.wait() == 1
        assert running in doctor.log

        converting = cluster.apexq("beat")
        (cluster.directory / "go").touch()
        wait_for(lambda: upgrade.state["format"] == 3)
        converting.kill()
        cluster.apexq("beat")
        new_worker = cluster.worker()

    assert "Upgrade apexq here" in upgrade.run("dump", check=False, **upgrade.old).stderr
    assert set(upgrade.finish_all_the_work().values()) == {1}
    assert len(new_ids) > 20
    assert all(upgrade.app.jobs.get(job_id).ok for job_id in new_ids)
    assert upgrade.app.jobs.get(upgrade.ids["running"]).attempts == 1
    assert upgrade.old_beat.is_running
    assert upgrade.old_worker.is_running
    assert "unregistered task" not in upgrade.old_worker.log + new_worker.log


def leave_out_what_the_first_release_lacked(before, after, ids):
    assert after["usage"]["daily_executions"].pop("by_tenant") == {}
    assert after.pop("throttles") == before.pop("throttles")
    for job in after["jobs"]:
        del job["can_retry"], job["why_no_retry"]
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
        if job["id"] == ids["retrying"]:
            job["job_items_processed"] += 1  # a chunk that is yet to run again no longer counts
    for job in (*before["jobs"], *after["jobs"]):
        if job["id"] == ids["half run"]:
            job["delayed_until"] = bool(job["delayed_until"])  # that of either of its two chunks


def leave_out_what_the_new_rules_change(before, after, ids):
    """Nothing is reserved, what waited for quota is ready, and a lost step is recovered at once."""
    now = {job["id"]: job for job in after["jobs"]}
    for old in before["jobs"]:
        new = now[old["id"]]
        if old["held_for"] == "quota" or old["id"] == ids["running"]:
            assert new["status"] in ("Queued", "Holding")
            old["status"], old["held_for"] = new["status"], new["held_for"]
        elif old.get("wait"):
            assert new["wait"] and new["wait"]["reason"] in (old["wait"]["reason"], "worker")  # noqa: PT018
        is_skipped = "earlier in its chain" in (old["extended_status"] or "")
        for each in (old, new):
            each.pop("wait", None)
            for part in ("extended_status", "why_no_retry") if is_skipped else ():
                if part in old:  # only the job that it blames must be the same
                    each[part] = re.findall(r"job_\w+", each[part])
    open_jobs = [job for job in now.values() if not job["completed_at"]]
    steps = sum(job["total_job_items"] - job["job_items_processed"] or 1 for job in open_jobs)
    waiting, delayed = sum(each[0] for each in after["queues"].values()), after["health"][1]
    assert waiting + delayed == steps
    for queue, figures in after["queues"].items():  # they now count Holding jobs and all chunks
        before["queues"][queue][0] = figures[0]
    for trigger in after["triggers"]:
        del trigger["trouble"], trigger["finish_within"], trigger["overdue_for"]
        for run in after["runs"][trigger["id"]]:
            assert (run.pop("missed_because"), run.pop("is_late")) == (None, False)
        before["runs"][trigger["id"]].sort(key=lambda run: run["scheduled_for"], reverse=True)
    assert not any(
        error.pop("scheduled_for") for each in after["errors"].values() for error in each
    )
    assert after["flex queue"].pop() == ids["reserving"]
    after["usage"]["holding_batches"]["used"] -= 1
    quota = before["usage"]["daily_executions"]
    quota["by_job"] = dict(sum(map(Counter, quota["by_hour"].values()), Counter()))
    quota["used"] = sum(quota["by_job"].values())


@each_format
@pytest.mark.slow
def test_every_record_is_the_same_though_a_new_process_does_each_page(cluster, upgrade, format):
    upgrade.old_beat.kill()
    upgrade.old_worker.kill()
    cluster.raw.lpush("crm.later", "a task of Celery's own")
    before = json.loads(upgrade.run("dump", **upgrade.old).stdout)

    def do_a_page():
        store = App("crm", redis_url=cluster.url).store
        with closing(store.connection.sockets):
            return store.upkeep.rebuild(3000)

    wait_for(lambda: "running" not in do_a_page())
    pages = 0
    while "done" not in do_a_page():
        pages += 1
    after = json.loads(upgrade.run("dump").stdout)
    with closing(Stored(cluster.url)) as stored:
        audit(stored)

    assert pages > 25
    app = cluster.app
    last_runs = {each.name: app.triggers.runs(each.name, 1) for each in app.triggers.list(True)}
    failed = [
        name for name, runs in last_runs.items() if runs and runs[0].job_id and runs[0].ok is False
    ]
    assert app.inspection.troubled_triggers().failing == sorted(failed)
    assert cluster.raw.lrange("crm.later", 0, -1) == ["a task of Celery's own"]
    cluster.raw.delete("crm.later")
    assert {job.pop("is_running") for job in after["jobs"]} == {False}
    assert {error.pop("type_path") for each in after["errors"].values() for error in each} == {""}
    leave_out_what_the_new_rules_change(before, after, upgrade.ids)
    if format == 1:
        leave_out_what_the_first_release_lacked(before, after, upgrade.ids)
    for part in before:
        assert after[part] == before[part], part

    (cluster.directory / "go").touch()
    cluster.beat()
    cluster.worker()
    twice = [key for key, runs in upgrade.finish_all_the_work().items() if runs > 1]
    assert twice == [f"{upgrade.ids['running']}:execute:0"]  # its worker was killed


def enqueue_with(old, cluster, *job_ids):
    submit = "from apexq import *; [App('crm').enqueue(JobRef('Note'), job_id=id) for id in {}]"
    assert cluster.spawn(sys.executable, "-c", submit.format(job_ids), **old).wait() == 0


@each_format
def test_a_damaged_record_is_set_aside_and_the_rest_is_upgraded(cluster, format):
    enqueue_with(release(format, cluster), cluster, "damaged", "sound")
    cluster.raw.delete(ROOT + "job:damaged")
    cluster.raw.hset(ROOT + "job:damaged", "record", "garbage")
    cluster.worker()
    assert cluster.app.jobs.wait("sound", timeout=30).ok
    assert cluster.app.jobs.get("damaged").error_type == "DamagedRecord"
    reports = [each.problem for each in cluster.app.inspection.damage()[1]]
    assert sum("job:damaged could not be upgraded" in each for each in reports) == 1


def test_an_upgrade_that_the_second_release_left_unfinished_is_finished(cluster):
    ids = [f"job{number}" for number in range(600)]
    enqueue_with(release(1, cluster), cluster, *ids)
    three_pages = (
        "import apexq\n"
        "for _ in range(4): apexq.App('crm').store.connection.setup('upgrade', lease=1)"
    )
    assert cluster.spawn(sys.executable, "-c", three_pages, **release(2, cluster)).wait() == 0
    assert {cluster.raw.type(f"{ROOT}job:{each}") for each in ids} == {"hash", "string"}
    cluster.worker()
    assert all(cluster.app.jobs.wait(each, timeout=60).ok for each in ids)
    assert len(cluster.journal("ended")) == 600


def test_a_new_format_has_a_new_version(cluster):
    """When the format changes, add the last release to releases.BY_FORMAT."""
    assert cluster.app.store.connection.seed()["format"] == max(releases.BY_FORMAT) + 1
    assert version("apexq") not in [each.version for each in releases.BY_FORMAT.values()]


@each_format
@pytest.mark.parametrize("is_paused", [True, False])
def test_an_operators_pause_made_during_the_wait_is_told_from_its_own(cluster, is_paused, format):
    old = release(format, cluster)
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


def test_a_throttle_stays_closed_beside_a_paused_job(cluster):
    define = (
        "import apexq, apexq_testkit.harness as testkit\n"
        "app, api = apexq.App('crm'), apexq.Throttle('api', concurrency=1)\n"
        "@app.future(throttle=api)\n"
        "def call(): raise apexq.Retry(after='1h', throttle=api)\n"
        "@app.future\n"
        "def other(): ...\n"
        "app.pause(job='other'), other.enqueue(), call.enqueue()\n"
        "testkit._OneStep(app, 'queueable', False).run()\n"
    )
    assert cluster.spawn(sys.executable, "-c", define, **release(2, cluster)).wait() == 0
    assert cluster.raw.hlen(ROOT + "gates") == 2
    beat = cluster.apexq("beat")
    wait_for(lambda: "upgrade.done" in beat.log)
    health = cluster.app.health()
    assert health.throttles["api"].closed_until > health.now
    assert (health.paused_jobs, cluster.app.inspection.damage()[0]) == (["other"], 0)


def test_replacing_an_old_trigger_with_its_like_is_not_audited(cluster):
    schedule = (
        "import apexq\n"
        "apexq.App('crm').schedule('Nightly', '0 0 4 * * ?', apexq.JobRef('other'), replace=True)\n"
    )
    assert cluster.spawn(sys.executable, "-c", schedule, **release(2, cluster)).wait() == 0
    beat = cluster.apexq("beat")
    wait_for(lambda: "upgrade.done" in beat.log)
    cluster.app.schedule("Nightly", "0 0 4 * * ?", JobRef("other"), replace=True)
    assert list(cluster.app.audit()) == []
    cluster.app.schedule("Nightly", "0 0 4 * * ?", JobRef("other"), replace=True, overlap="skip")
    assert len(list(cluster.app.audit())) == 1
