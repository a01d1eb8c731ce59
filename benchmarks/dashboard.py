"""How fast pages answer on a large store and on a small one: `python -m benchmarks.dashboard`."""

import statistics
import tempfile
import time
import urllib.request
from pathlib import Path

from apexq.store.local_server import THROWAWAY, LocalServer
from tests.support.cluster import Cluster
from tests.support.waiting import wait_for

PAGES = ["triggers", "jobs", "jobs?status=not-ok", "jobs?name=Quick", "flex", "limits", "schedule"]


def measure(jobs, triggers):
    with (
        tempfile.TemporaryDirectory() as name,
        LocalServer(Path(name), options=THROWAWAY) as server,
    ):
        cluster = Cluster(server.url, Path(name), toml='[limits]\nscheduled_jobs = "unlimited"')
        try:
            job_id = fill(cluster, jobs, triggers)
            base = cluster.dashboard()
            paths = [f"/apexq/{page}" for page in PAGES] + ["/metrics"]
            times = {path: milliseconds(base + path) for path in paths}
            return times | {"a job": milliseconds(f"{base}/apexq/job/{job_id}")}
        finally:
            cluster.kill_all()


def fill(cluster, jobs, triggers):
    app = cluster.app
    for number in range(triggers):
        app.schedule(
            f"Trigger {number}", f"0 {number % 60} {number % 23} 1 7 ?", cluster.jobs.Quick()
        )
        if number < 50:
            for _ in range(14):
                app.triggers.run_now(f"Trigger {number}")
    for _ in range(jobs // 1000):
        ids = app.enqueue_many(cluster.jobs.Quick(fails=n % 500 == 0) for n in range(1000))
    worker = cluster.worker()
    wait_for(lambda: not next(app.jobs.list(status=["Queued", "Holding", "Processing"]), None), 600)
    worker.terminate()
    for _ in range(105):
        app.execute_batch(cluster.jobs.Numbers(count=1))
    return ids[0]


def milliseconds(url):
    opener, times = urllib.request.build_opener(urllib.request.ProxyHandler({})), []
    for _ in range(5):
        started = time.perf_counter()
        opener.open(url).read()
        times.append(1000 * (time.perf_counter() - started))
    return statistics.median(times)


if __name__ == "__main__":
    small, large = measure(1000, 200), measure(100_000, 10_000)
    print(f"{'':28}1,000 jobs, 200 triggers   100,000 jobs, 10,000 triggers")
    for page in large:
        print(f"{page:28}{small[page]:18.0f} ms {large[page]:28.0f} ms")
