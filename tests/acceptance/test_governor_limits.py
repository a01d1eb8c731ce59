"""`cpu_limit` and `memory_limit` on real workers."""

import pytest

from apexq import JobRef
from tests.support.cluster import Cluster
from tests.support.waiting import wait_for


@pytest.fixture
def cluster(server, tmp_path):
    with Cluster(server.url, tmp_path, "tests.support.long_jobs", 'lease = "2s"') as started:
        yield started


def run(cluster, *calls):
    ids = cluster.app.enqueue_many((JobRef(*call) for call in calls), queue="limited")
    return [cluster.app.jobs.wait(each, 60) for each in ids]


def test_the_cpu_limit_stops_only_the_step_that_computes_too_long(cluster):
    worker = cluster.worker(concurrency=2)
    hows = ["in Python", "waiting", "in C", "waiting", "waiting"]
    jobs = run(cluster, *(("computes", {"how": how}) for how in hows))
    assert [(job.ok, job.attempts) for job in jobs] == [(how == "waiting", 1) for how in hows]
    for job in (jobs[0], jobs[2]):
        assert "StepLimitExceeded: The step passed its cpu_limit of 300ms" in job.extended_status
    assert worker.log.count("step.killed") == 1


def test_the_memory_limit_stops_only_the_step_that_adds_too_much(cluster):
    cluster.worker(concurrency=1)
    plans = [(30, 0), (70, 600), (30, 0.2), (70, 0), (400, 600), (30, 0)]
    jobs = run(cluster, *(("allocates", {"megabytes": mb, "seconds": s}) for mb, s in plans))
    assert [(job.ok, job.attempts) for job in jobs] == [(mb < 50, 1) for mb, _ in plans]
    assert all(job.ok or "memory_limit of 50 MB" in job.extended_status for job in jobs)
    assert 25 <= jobs[0].result <= 40


def test_a_threaded_worker_takes_no_job_with_a_limit(cluster):
    refused = cluster.apexq("worker", "--threads", "4")
    assert (refused.wait(), "computes has a cpu_limit" in refused.log) == (1, True)

    cluster.worker("--threads", "4", "-Q", "queueable", concurrency=None)
    job_id = cluster.app.enqueue(JobRef("computes", {"how": "waiting"}), queue="queueable")
    wait_for(lambda: "cannot enforce" in (cluster.app.jobs.get(job_id).extended_status or ""))
