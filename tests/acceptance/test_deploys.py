"""What SIGTERM, and the SIGKILL that may follow it, do to long steps."""

import pytest

from apexq import JobRef
from tests.support.cluster import Cluster
from tests.support.waiting import wait_for

POOLS = [("-c", "2"), ("--threads", "8")]


@pytest.fixture
def cluster(server, tmp_path):
    with Cluster(server.url, tmp_path, "tests.support.long_jobs", 'lease = "2s"') as started:
        yield started


def start(cluster, pool):
    return cluster.worker(*pool, "-Q", "queueable", concurrency=None)


def wait_for_a_checkpoint(cluster, job_id, attempt):
    def pages():
        return [e for e in cluster.journal() if (e["job_id"], e["attempt"]) == (job_id, attempt)]

    wait_for(lambda: len(pages()) >= 2)


@pytest.mark.slow
def test_a_job_that_checkpoints_goes_through_ten_deploys_for_one_execution(cluster):
    app = cluster.app
    ids = app.enqueue_many([JobRef("Export"), JobRef("AsyncExport")])
    for deploy in range(10):
        worker = start(cluster, POOLS[deploy % 2])
        for job_id in ids:
            wait_for_a_checkpoint(cluster, job_id, deploy + 1)
        worker.popen.terminate()
        assert (worker.wait(15), worker.log.count("step.handed_back")) == (0, 2)
    (cluster.directory / "enough").touch()
    start(cluster, POOLS[0])

    for job in (app.jobs.wait(each, 60) for each in ids):
        pages = list(range(job.result))
        assert [entry["page"] for entry in cluster.journal() if entry["job_id"] == job.id] == pages
        assert sorted(each.args["page"] for each in app.jobs.list(parent_id=job.id)) == pages
        assert (job.ok, job.counts["pages"]) == (True, len(pages))
    assert app.usage().daily_executions.used == 2


@pytest.mark.parametrize("pool", POOLS, ids=["processes", "threads"])
def test_a_step_that_never_reads_resume_from_sees_the_signal_and_finishes(cluster, pool):
    worker, job_id = start(cluster, pool), cluster.app.enqueue(JobRef("NeverResumes"))
    wait_for(cluster.journal)
    assert worker.terminate() == 0
    assert cluster.app.jobs.get(job_id).result == "finished"


def test_a_step_that_makes_progress_between_kills_is_no_crasher(cluster):
    worker, job_id = start(cluster, POOLS[0]), cluster.app.enqueue(JobRef("Export"))
    for attempt in range(1, 5):
        wait_for_a_checkpoint(cluster, job_id, attempt)
        pid = cluster.journal()[-1]["pid"]
        next(each for each in worker.children() if each.pid == pid).kill()
    (cluster.directory / "enough").touch()
    assert (cluster.app.jobs.wait(job_id, 60).ok, "step.isolated" in worker.log) == (True, False)
