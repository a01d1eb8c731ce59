"""Turns on real workers: bursts, Celery's ways of managing a pool, and sharing one."""

import signal
import sys
from collections import Counter

import pytest

from apexq import JobRef
from tests.support.cluster import Cluster
from tests.support.waiting import wait_for


def assert_each_ran_once(cluster, ids, event="ended"):
    assert all(cluster.app.jobs.wait(job_id, timeout=90).ok for job_id in ids)
    assert sorted(entry["job_id"] for entry in cluster.journal(event)) == sorted(ids)


def test_a_burst_keeps_the_order_takes_few_calls_and_a_failure_harms_no_other(cluster):
    app, Quick = cluster.app, cluster.jobs.Quick
    ids = app.enqueue_many(Quick(fails=number == 100) for number in range(1000))
    worker = cluster.worker(concurrency=1)
    wait_for(lambda: len(cluster.journal()) == 1000)
    assert cluster.raw.info("commandstats")["cmdstat_fcall"]["calls"] < 500
    assert [job_id for job_id in ids if not app.jobs.wait(job_id, timeout=30).ok] == [ids[100]]
    assert [entry["job_id"] for entry in cluster.journal()] == ids
    assert 'raise ValueError("it failed")' in worker.log
    assert "apexq.turn" not in worker.log


def test_a_slow_step_in_a_burst_holds_up_neither_those_before_it_nor_those_after(cluster):
    app, Quick = cluster.app, cluster.jobs.Quick
    ids = app.enqueue_many(Quick(gate="go" * (number == 50)) for number in range(100))
    cluster.worker(concurrency=1)
    assert app.jobs.wait(ids[49], timeout=30).ok
    wait_for(lambda: app.health().queues["queueable"].waiting == 49)
    assert (app.jobs.get(ids[51]).attempts, app.jobs.get(ids[51]).started_at) == (0, None)
    cluster.worker(concurrency=1)
    assert app.jobs.wait(ids[-1], timeout=30).ok
    (cluster.directory / "go").touch()
    assert_each_ran_once(cluster, ids, "quick")


def test_only_the_step_that_kills_its_process_fails_for_that_in_a_burst(cluster):
    cluster.configure('lease = "3s"')
    app = cluster.app
    ids = app.enqueue_many(cluster.jobs.Quick(dies=number == 50) for number in range(100))
    cluster.worker(concurrency=1)
    assert [job_id for job_id in ids if not app.jobs.wait(job_id, timeout=60).ok] == [ids[50]]
    assert app.jobs.errors(ids[50])[0].type == "WorkerLost"


@pytest.mark.parametrize(
    ("option", "most_per_process"),
    [("--max-tasks-per-child=3", 3), ("--max-memory-per-child=1", 1)],
)
@pytest.mark.slow
def test_processes_are_recycled_by_the_step(cluster, option, most_per_process):
    ids = cluster.app.enqueue_many([cluster.jobs.Quick()] * 12)
    cluster.worker(option)
    assert_each_ran_once(cluster, ids, "quick")
    assert max(Counter(entry["pid"] for entry in cluster.journal()).values()) == most_per_process


def test_autoscale_grows_the_pool_for_a_backlog(cluster):
    cluster.worker("--autoscale=4,1")
    ids = cluster.app.enqueue_many([cluster.jobs.Note(gate="go")] * 20)
    wait_for(lambda: len(cluster.journal("began")) == 4)
    (cluster.directory / "go").touch()
    assert_each_ran_once(cluster, ids)


def test_a_pool_restart_and_a_purge_lose_nothing(cluster):
    cluster.configure('lease = "3s"')
    (cluster.directory / "restartable.py").write_text(
        "from tests.support.sample_app import app\napp.celery.conf.worker_pool_restarts = True"
    )
    app, cluster.module = cluster.app, "restartable"
    worker = cluster.worker()
    ids = app.enqueue_many([cluster.jobs.Note(gate="go")] * 50)
    wait_for(lambda: len(cluster.journal("began")) == 2)
    purge = [sys.executable, "-m", "celery", "-A", "restartable", "purge", "-f"]
    assert cluster.spawn(*purge, "-Q", "crm.queueable").wait() == 0
    first_pool = worker.children()
    assert app.celery.control.pool_restart(reply=True, limit=1, timeout=30)
    (cluster.directory / "go").touch()
    assert_each_ran_once(cluster, ids)

    def is_a_new_process_at_work():
        ids.append(app.jobs.wait(app.enqueue(cluster.jobs.Note()), timeout=30).id)
        return cluster.journal()[-1]["pid"] not in [child.pid for child in first_pool]

    wait_for(is_a_new_process_at_work)
    assert_each_ran_once(cluster, ids)


def test_a_lost_wake_is_replaced_without_a_beat(cluster):
    job_id = cluster.app.enqueue(cluster.jobs.Note())
    assert cluster.raw.delete("apexq:crm:wake:queueable")
    cluster.worker()
    assert cluster.app.jobs.wait(job_id, timeout=30).ok


def test_a_busy_queue_leaves_room_for_the_workers_other_queues(cluster):
    app = cluster.app
    app.enqueue_many([cluster.jobs.Tick(seconds=0.01)] * 3000)
    cluster.worker(concurrency=1)
    wait_for(cluster.journal)
    assert app.jobs.wait(app.enqueue(cluster.jobs.Mail()), timeout=30).ok
    assert app.health().queues["schedulable"].waiting > 2000


ADOPTED = """
import json, os
from celery import Celery
from tests.support.sample_jobs import build

celery = Celery("legacy", broker=os.environ["APEXQ_REDIS_URL"])
app, jobs = build(celery=celery)

@celery.task(name="ping")
def ping():
    with open(os.environ["JOURNAL"], "a") as journal:
        print(json.dumps({"event": "ping"}), file=journal)
"""


def test_an_adopted_apps_own_tasks_get_their_share_of_a_busy_worker(server, tmp_path):
    (tmp_path / "adopted.py").write_text(ADOPTED)
    with Cluster(server.url, tmp_path, module="adopted") as cluster:
        cluster.app.enqueue_many([cluster.jobs.Tick(seconds=0.002)] * 5000)
        for _ in range(200):
            cluster.app.celery.send_task("ping", queue="celery")
        cluster.worker(concurrency=1)
        wait_for(lambda: len(cluster.journal("ping")) == 200)
        events = [entry["event"] for entry in cluster.journal()]
        meanwhile = events[events.index("ping") : len(events) - events[::-1].index("ping")]
        assert 100 < meanwhile.count("tick") < 2000  # whole turns in between would be 20,000


def test_the_workers_time_limits_are_not_for_steps(cluster):
    cluster.worker("--time-limit=1", "--soft-time-limit=1")
    job = cluster.app.jobs.wait(cluster.app.enqueue(cluster.jobs.Tick(seconds=2.5)), timeout=30)
    assert (job.ok, job.attempts) == (True, 1)


def test_sigterm_ends_a_turn_after_its_running_step(cluster):
    ids = cluster.app.enqueue_many([cluster.jobs.Tick(seconds=0.02)] * 1000)
    worker = cluster.worker()
    wait_for(cluster.journal)
    worker.popen.send_signal(signal.SIGTERM)
    assert worker.wait() == 0
    assert not cluster.raw.exists("apexq:crm:workers")  # it checked out
    queue = cluster.app.health().queues["schedulable"]
    assert (queue.running, queue.waiting) == (0, len(ids) - len(cluster.journal("tock")))


@pytest.mark.parametrize(
    "signals", [["SIGQUIT"], ["SIGTERM", "SIGQUIT"], ["SIGINT", "SIGINT"]], ids=" ".join
)
def test_a_cold_shutdown_does_not_wait_for_a_step(cluster, signals):
    cluster.app.enqueue(cluster.jobs.Tick(seconds=600))
    worker = cluster.worker()
    wait_for(cluster.journal)
    for name in signals[:-1]:
        worker.popen.send_signal(getattr(signal, name))
        wait_for(lambda: "Warm shutdown" in worker.log)
    worker.popen.send_signal(getattr(signal, signals[-1]))
    worker.wait(30)
    assert not cluster.journal("tock")


def test_a_cold_shutdown_does_not_wait_for_an_idle_process_that_is_stuck(cluster):
    worker = cluster.worker()
    cluster.app.jobs.wait(cluster.app.enqueue(cluster.jobs.Note()), timeout=30)
    for child in worker.children():
        child.suspend()
    worker.popen.send_signal(signal.SIGQUIT)
    worker.wait(30)
    assert "Traceback" not in worker.log


def test_a_flushed_redis_is_reported_in_the_logs_and_by_doctor(cluster):
    app, beat, worker = cluster.app, cluster.beat(), cluster.worker()
    app.enqueue(cluster.jobs.Note(gate="go"))
    wait_for(cluster.journal)
    cluster.raw.flushall()
    (cluster.directory / "go").touch()
    wait_for(lambda: all("Redis lost the data" in each.log for each in (beat, worker)))
    wait_for(lambda: "event=step.lease_lost" in worker.log)
    assert app.jobs.wait(app.enqueue(cluster.jobs.Note()), timeout=30).ok

    wait_for(lambda: app.health().workers)
    doctor = cluster.apexq("doctor")
    assert (doctor.wait(), "Redis lost the data" in doctor.log) == (1, True)
    assert cluster.apexq("doctor", "--forget-damage").wait() == 0


# The parent learns of a process's death when this pipe closes, a moment before it can reap it.
SEEMS_TO_DIE = """
import inspect, os
from tests.support.sample_app import app

@app.future(name="seem_to_die")
def seem_to_die():
    [pipe] = {each.frame.f_locals.get("child_w") for each in inspect.stack()} - {None}
    os.close(pipe)
"""


def test_a_worker_reconnects_while_one_of_its_processes_is_dying(cluster):
    (cluster.directory / "dying.py").write_text(SEEMS_TO_DIE)
    app, cluster.module = cluster.app, "dying"
    worker = cluster.worker(concurrency=1)
    assert app.jobs.wait(app.enqueue(JobRef("seem_to_die")), timeout=30).ok
    cluster.raw.client_kill_filter(_type="pubsub")
    wait_for(lambda: "Connection to broker lost" in worker.log)
    wait_for(lambda: not worker.is_running or app.celery.control.ping(limit=1))
    assert worker.is_running, worker.log
    assert_each_ran_once(cluster, [app.enqueue(cluster.jobs.Note())])
