"""Throttles, and a full Redis, on real workers."""

import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.audit import audit
from tests.support.stored import Stored
from tests.support.waiting import wait_for


class MockApi(ThreadingHTTPServer):
    """Notes each call's path, and the most that it had at once. `/hang` waits for `release`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.calls, self.open, self.most_at_once = [], 0, 0
        self.lock, self.release = threading.Lock(), threading.Event()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        api = self.server
        with api.lock:
            api.calls.append(self.path)
            api.open += 1
            api.most_at_once = max(api.most_at_once, api.open)
        api.release.wait(60) if self.path == "/hang" else time.sleep(0.1)
        with api.lock:
            api.open -= 1
        self.send_response(204)
        self.end_headers()

    def log_message(self, *arguments): ...


@pytest.fixture
def api():
    with MockApi() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.release.set()
        server.shutdown()


@pytest.mark.slow
def test_three_hundred_jobs_use_the_rate_and_never_exceed_it(cluster, api):
    app = cluster.app
    cluster.beat()
    cluster.worker(concurrency=3)
    cluster.worker(concurrency=3)
    ids = app.enqueue_many([cluster.jobs.CallApi(url=api.url)] * 300)
    jobs = [app.jobs.wait(each, 90) for each in ids]
    starts = sorted(job.started_at for job in jobs)
    assert all(job.ok for job in jobs)
    assert (
        min(
            (later - earlier).total_seconds()
            for earlier, later in zip(starts, starts[10:], strict=False)
        )
        >= 1
    )
    assert 300 / (starts[-1] - starts[0]).total_seconds() >= 9
    assert (len(api.calls), api.most_at_once) == (300, 3)
    assert app.usage().daily_executions.used == 300


def test_no_permit_leaks_when_a_worker_is_killed(cluster, api):
    cluster.configure('lease = "2s"')
    app, call = cluster.app, cluster.jobs.CallApi
    cluster.beat()
    doomed = cluster.worker(concurrency=3)
    ids = app.enqueue_many([call(url=f"{api.url}/hang")] * 3 + [call(url=api.url)] * 20)
    wait_for(lambda: api.open == 3)
    cluster.worker(concurrency=4)
    assert len(api.calls) == 3
    doomed.kill()
    wait_for(lambda: len(api.calls) == 6)
    assert api.calls == ["/hang"] * 6
    api.release.set()
    assert all(app.jobs.wait(each, 60).ok for each in ids)
    assert app.health().throttles["api"].running.used == 0
    audit(Stored(cluster.url))


@pytest.mark.parametrize("is_restarted", [False, True])
def test_a_worker_starts_reconnects_and_drains_on_a_full_redis(cluster, server, is_restarted):
    app, raw = cluster.app, cluster.raw
    first = app.enqueue_many([cluster.jobs.Note()] * 20)
    second = app.enqueue_many([cluster.jobs.Mail()] * 20)
    app.pause("mail")
    raw.config_set("maxmemory", raw.info("memory")["used_memory"] // 2)
    worker = cluster.worker()
    assert all(app.jobs.wait(each, 60).ok for each in first)
    wait_for(
        lambda: any(
            client["cmd"] == "brpop" and "b" in client["flags"] for client in raw.client_list()
        )
    )
    if is_restarted:
        server.options = [*server.options, "--maxmemory", str(raw.info("memory")["maxmemory"])]
        server.stop()
        server.start()
    else:
        raw.client_kill_filter(_type="pubsub")
        raw.client_kill_filter(_type="normal")
    wait_for(lambda: worker.log.count("Connected to redis") >= 2)
    app.resume("mail")
    assert all(app.jobs.wait(each, 60).ok for each in second)
