"""A worker with `--threads`, which runs many steps at once in one process."""

import signal

import psutil
import pytest

from apexq import JobRef
from apexq.store.local_server import LocalServer
from tests.support.cluster import Cluster
from tests.support.proxy import Proxy
from tests.support.waiting import wait_for

MODULE = "tests.support.long_jobs"


@pytest.fixture
def cluster(server, tmp_path):
    with Cluster(server.url, tmp_path, MODULE) as started:
        yield started


def start(cluster, threads, **environment):
    options = ("--threads", str(threads), "-Q", "queueable,batch", "-l", "warning")
    worker = cluster.apexq("worker", *options, **environment)
    wait_for(lambda: cluster.app.health().workers)
    return worker


def result(cluster, name, **args):
    job = cluster.app.jobs.wait(cluster.app.enqueue(JobRef(name, args)), 60)
    assert job.ok, job.extended_status
    return job.result


def running(app):
    return app.health().queues["queueable"].running


def test_thousands_of_coroutines_take_no_threads_and_few_connections(cluster):
    app, raw = cluster.app, cluster.raw
    app.enqueue_many([JobRef("waits", {"gate": "go"})] * 3010)
    others = len(raw.client_list())
    start(cluster, 3000, WITH_MIDDLEWARE="yes")
    wait_for(lambda: running(app) == 3000)
    assert (app.jobs.count(status="Processing"), app.jobs.count(status="Queued")) == (3000, 10)
    assert psutil.Process(cluster.processes[0].pid).num_threads() < 20

    (cluster.directory / "go").touch()  # each then calls Redis twice
    wait_for(lambda: app.jobs.count(ok=True) == 3010)
    assert len(raw.client_list()) - others <= 10
    assert app.usage().daily_executions.used == 3010


def test_throttles_priorities_and_tenants_decide_as_on_any_worker(cluster):
    app = cluster.app
    app.enqueue_many([JobRef("throttled")] * 10)
    app.enqueue_many([JobRef("tagged", {"tag": "big"})] * 300, tenant="big")
    app.enqueue_many([JobRef("tagged", {"tag": "small"})] * 3, tenant="small")
    app.enqueue(JobRef("tagged", {"tag": "urgent"}), priority=1)
    start(cluster, 100)
    wait_for(lambda: app.jobs.count(ok=True) == 304)
    tags = [entry["tag"] for entry in cluster.journal()]
    assert (tags[0], tags[:7].count("small"), running(app)) == ("urgent", 3, 3)
    (cluster.directory / "go").touch()
    wait_for(lambda: app.jobs.count(ok=True) == 314)


def test_a_batch_shows_each_status_and_its_coroutines_read_through_ctx_aio(cluster):
    app = cluster.app
    start(cluster, 50)
    batch = app.execute_batch(JobRef("Fan"))
    wait_for(cluster.journal)
    assert [app.jobs.count(status=each) for each in ("Queued", "Preparing")] == [0, 1]
    (cluster.directory / "start").touch()
    assert app.jobs.wait(batch, 60).result == [4950, list(range(100))]
    assert app.jobs.count(status=["Preparing", "Processing"]) == 0


def test_a_full_worker_passes_the_wake_on_to_another(cluster):
    cluster.configure('lease = "10m"')  # so that no heartbeat replaces a wake
    app = cluster.app
    for _ in range(2):
        cluster.worker("--threads", "5", "-Q", "queueable", concurrency=None)
    for count in range(1, 11):
        app.enqueue(JobRef("waits", {"gate": "go"}))
        wait_for(lambda count=count: running(app) == count, 20)


def test_lost_replies_double_and_strand_nothing(cluster, server):
    app, proxy = cluster.app, Proxy(server.port)
    app.enqueue_many([JobRef("tagged", {"tag": ""})] * 3000)
    start(cluster, 200, APEXQ_REDIS_URL=proxy.url)
    while (done := app.jobs.count(ok=True)) < 3000:
        proxy.lose_reply_to(b"exchange_wide")
        wait_for(lambda done=done: app.jobs.count(ok=True) >= min(done + 400, 3000))
    assert (proxy.replies_lost > 1, len(cluster.journal()), running(app)) == (True, 3000, 0)
    proxy.close()


def test_one_steps_wait_for_redis_makes_no_other_time_out(tmp_path):
    with (
        LocalServer(tmp_path / "redis") as server,
        Cluster(server.url, tmp_path, MODULE) as cluster,
    ):
        app, worker = cluster.app, start(cluster, 10)
        ids = app.enqueue_many([JobRef("Pager"), *[JobRef("call_api")] * 5])
        wait_for(lambda: len(cluster.journal()) == 6)
        server.process.send_signal(signal.SIGSTOP)
        try:
            wait_for(lambda: "heartbeat.failed" in worker.log)  # 5 s, which is past their timeout
        finally:
            server.process.send_signal(signal.SIGCONT)
        (tmp_path / "enough").touch()
        assert [app.jobs.wait(each, 60).extended_status for each in ids] == [None] * 6


def test_many_steps_that_each_block_the_loop_briefly_make_no_other_time_out(cluster):
    ids = cluster.app.enqueue_many([JobRef("naps_briefly"), *[JobRef("blocks_briefly")] * 30])
    start(cluster, 100)
    assert cluster.app.jobs.wait(ids[0], 60).ok


@pytest.mark.parametrize("pool", [("-c", "1"), ("--threads", "1")], ids=["processes", "threads"])
def test_each_step_starts_with_a_clean_context(cluster, pool):
    cluster.worker(*pool, "-Q", "queueable", concurrency=None)
    names = ["sets_a_variable", "sets_a_variable_async"] * 2
    assert [result(cluster, name) for name in names] == [None] * 4


@pytest.mark.parametrize("signals", [[signal.SIGQUIT], [signal.SIGTERM, signal.SIGQUIT]], ids=str)
def test_a_cold_shutdown_waits_for_no_step_and_commits_none(cluster, signals):
    worker = start(cluster, 4)
    ids = cluster.app.enqueue_many([JobRef("sleeps", {"seconds": 600}), JobRef("runs_a_program")])
    wait_for(lambda: len(cluster.journal()) == 2)
    for number in signals:
        worker.popen.send_signal(number)
        wait_for(lambda: "shutdown" in worker.log)
    assert worker.wait(20) == 1
    assert not any(cluster.app.jobs.get(each).ended for each in ids)


def test_inspect_shows_its_steps_and_terminate_stops_one(cluster):
    app = cluster.app
    control, job_id = app.celery.control, app.enqueue(JobRef("waits", {"gate": "never"}))
    cluster.worker("--threads", "4", "-Q", "queueable", concurrency=None)
    wait_for(lambda: running(app))
    [[active]] = control.inspect(timeout=30, limit=1).active().values()
    assert (active["name"], active["id"].partition("~")[0]) == ("waits", job_id)
    control.revoke(active["id"], terminate=True)
    wait_for(lambda: not running(app))
    assert app.jobs.get(job_id).status == "Aborted"
