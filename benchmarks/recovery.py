"""How long takeovers take with the default settings: `python -m benchmarks.recovery`."""

import random
import tempfile
import time
from datetime import timedelta
from itertools import pairwise
from pathlib import Path

from apexq import FixedRate
from apexq.store.local_server import LocalServer
from tests.support.cluster import Cluster, Process
from tests.support.waiting import wait_for

ROUNDS = 5


def beat_takeover(cluster, stop):
    """From the signal to the first fire by another beat, of a trigger that is due every 100 ms."""
    app, holder = cluster.app, cluster.lock_holder()
    time.sleep(random.random())
    signalled_at = app.now()
    stop(holder)
    stopped_at = app.now() + timedelta(milliseconds=50)
    wait_for(lambda: next(app.jobs.list(since=stopped_at), None))
    cluster.beat()
    fires = [signalled_at, *sorted(job.created_at for job in app.jobs.list(since=signalled_at))]
    return max(later - earlier for earlier, later in pairwise(fires)).total_seconds()


def step_restart(cluster, kill):
    began = len(cluster.journal("began"))
    worker = cluster.worker("-Q", "queueable", concurrency=1)
    job_id = cluster.app.enqueue(cluster.jobs.Note(gate="never"))
    wait_for(lambda: len(cluster.journal("began")) > began)
    cluster.worker("-Q", "queueable", concurrency=1)
    time.sleep(3 * random.random())
    killed_at = time.time()
    kill(worker)
    wait_for(lambda: len(cluster.journal("began")) > began + 1)
    cluster.app.abort(job_id)
    for process in cluster.processes[-2:]:
        process.kill()
    return cluster.journal("began")[-1]["at"] - killed_at


CASES = {
    "another beat fires after kill -9": (beat_takeover, Process.kill),
    "another beat fires after SIGTERM": (beat_takeover, Process.terminate),
    "a step restarts after kill -9 of its worker": (step_restart, Process.kill),
    "a step restarts after kill -9 of its pool child": (
        step_restart,
        lambda worker: worker.children()[0].kill(),
    ),
}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name, LocalServer(Path(name)) as server:
        cluster = Cluster(server.url, Path(name))
        try:
            cluster.beats(2)
            cluster.app.schedule("Tick", FixedRate("100ms"), cluster.jobs.Tick(), overlap="allow")
            for case, (measure, fault) in CASES.items():
                seconds = [measure(cluster, fault) for _ in range(ROUNDS)]
                print(f"{case}: {min(seconds):.2f} to {max(seconds):.2f} s")
        finally:
            cluster.kill_all()
