"""One fault at a time, on real processes."""

import signal
from collections import Counter

import pytest

from apexq import App, FixedRate, JobRef
from apexq.store.local_server import LocalServer
from tests.support.cluster import Cluster
from tests.support.proxy import Proxy
from tests.support.waiting import wait_for

SHORT_LEASE = 'lease = "3s"'


def fire_times(app):
    return Counter(job.scheduled_for for job in app.jobs.list())


def wait_for_more_fires(app):
    before = len(fire_times(app))
    wait_for(lambda: len(fire_times(app)) >= before + 3)


def test_beats_and_workers_that_start_before_redis_wait_for_it(tmp_path):
    server = LocalServer(tmp_path / "redis")
    with Cluster(server.url, tmp_path) as cluster:
        cluster.configure('[schedules.tick]\njob = "Tick"\nfixed_rate = "200ms"')
        processes = [cluster.apexq(service) for service in ("beat", "beat", "worker")]
        wait_for(lambda: all(each.log.count("is unavailable") >= 3 for each in processes))
        with server:
            wait_for(
                lambda: len(cluster.journal("tick")) >= 5 and len(cluster.app.health().beats) == 2
            )
            assert set(fire_times(cluster.app).values()) == {1}


def test_a_deleted_lock_or_a_stalled_redis_ends_no_beat_and_doubles_nothing(cluster, server):
    beats, app = cluster.beats(3), cluster.app
    app.schedule("Tick", FixedRate("100ms"), cluster.jobs.Tick(), overlap="allow")
    for _ in range(5):
        cluster.raw.delete("apexq:crm:lock")
        cluster.raw.publish("apexq:crm:alarm", "lock")
        wait_for_more_fires(app)
    server.process.send_signal(signal.SIGSTOP)
    try:
        wait_for(
            lambda: all("event=tick.failed" in beat.log for beat in beats)
        )  # 5 s: past the lock
    finally:
        server.process.send_signal(signal.SIGCONT)
    wait_for_more_fires(app)

    app.triggers.pause("Tick")
    assert all(beat.is_running for beat in beats)
    assert list(fire_times(app).values()) == [1] * app.triggers.get("Tick").times_triggered


def test_a_beat_hands_over_its_lock_on_sigterm(cluster):
    cluster.beats(2)
    cluster.app.schedule("Tick", FixedRate("100ms"), cluster.jobs.Tick(), overlap="allow")
    first = cluster.lock_holder()
    assert first.terminate() == 0
    assert [f":{first.pid}:" in beat.id for beat in cluster.app.health().beats] == [False]
    wait_for_more_fires(cluster.app)
    assert cluster.app.triggers.get("Tick").times_missed < 15  # the lock's expiry would cost 30


SWALLOWS_A_SIGTERM = """
import contextlib, signal
from apexq_beat.beat import Beat
from tests.support.sample_app import app

def tick_after_a_sigterm(beat):
    Beat.tick = tick
    with contextlib.suppress(SystemExit):
        signal.raise_signal(signal.SIGTERM)
    return tick(beat)

tick, Beat.tick = Beat.tick, tick_after_a_sigterm
"""


def test_a_beat_stops_though_a_library_has_swallowed_its_sigterm(cluster):
    (cluster.directory / "swallowing.py").write_text(SWALLOWS_A_SIGTERM)
    cluster.module = "swallowing"
    assert cluster.apexq("beat").wait(20) == 0
    assert not cluster.app.health().beats


def test_a_long_job_and_a_long_delay_start_once_though_their_messages_are_doubled(cluster):
    cluster.configure(SHORT_LEASE)
    app, raw = cluster.app, cluster.raw
    cluster.beat()
    long = app.enqueue(cluster.jobs.Note(text="long", gate="go"))
    delayed = app.enqueue(cluster.jobs.Note(text="delayed"), delay="8s")
    message = raw.lindex("apexq:crm:wake:queueable", 0)
    raw.lpush("apexq:crm:wake:queueable", message, message, message)
    cluster.worker(concurrency=3)

    delayed_job = app.jobs.wait(delayed, timeout=60)  # by now, the long one is two leases old
    raw.lpush("apexq:crm:wake:queueable", message)
    (cluster.directory / "go").touch()
    assert app.jobs.wait(long, timeout=30).ok
    assert (delayed_job.started_at - delayed_job.created_at).total_seconds() >= 8
    assert [entry["text"] for entry in cluster.journal("began")] == ["long", "delayed"]
    assert app.usage().daily_executions.used == 2


def test_a_message_that_a_frozen_worker_swallowed_goes_to_another(cluster):
    cluster.configure(SHORT_LEASE)
    cluster.beat()
    frozen = cluster.worker()

    def swallow_a_message():
        frozen.signal_all(signal.SIGSTOP)
        if cluster.raw.info("clients")["blocked_clients"]:
            job_id = cluster.app.enqueue(cluster.jobs.Note())
            if not cluster.raw.llen("apexq:crm:wake:queueable"):
                return job_id
        frozen.signal_all(signal.SIGCONT)  # it was between two pops
        return None

    job_id = wait_for(swallow_a_message)
    frozen.kill()
    cluster.worker()
    assert cluster.app.jobs.wait(job_id, timeout=30).attempts == 1


def test_workers_and_beats_outlive_restarts_and_a_long_outage_reruns_nothing(tmp_path):
    with LocalServer(tmp_path / "redis") as server, Cluster(server.url, tmp_path) as cluster:
        cluster.configure(SHORT_LEASE)
        app, Note = cluster.app, cluster.jobs.Note
        beat, worker = cluster.beat(), cluster.worker(concurrency=3)
        ids = [app.enqueue(Note(gate=gate)) for gate in ("during", "after")]
        wait_for(lambda: len(cluster.journal("began")) == 2)
        for failed_ticks in (0, 6, 0):  # each takes about a second
            server.process.kill()
            server.process.wait()
            enough = beat.log.count("event=tick.failed") + failed_ticks
            if failed_ticks:
                (tmp_path / "during").touch()
            wait_for(lambda enough=enough: beat.log.count("event=tick.failed") >= enough)
            server.start()
            ids.append(app.enqueue(Note(), delay="4s" if failed_ticks else "1ms"))
            assert app.jobs.wait(ids[-1], timeout=30).ok

        (tmp_path / "after").touch()
        assert [app.jobs.wait(job_id, timeout=30).attempts for job_id in ids] == [1] * 5
        assert (len(cluster.journal("began")), beat.is_running, worker.is_running) == (
            5,
            True,
            True,
        )


def test_a_worker_that_is_cut_off_loses_its_step_and_stops_running_it(cluster, server):
    cluster.configure(SHORT_LEASE)
    proxy = Proxy(server.port)
    cluster.beat()
    cut_off = cluster.worker(APEXQ_REDIS_URL=proxy.url)
    job_id = cluster.app.enqueue(cluster.jobs.Note(gate="go"))
    wait_for(lambda: cluster.journal("began"))
    proxy.is_blocked = True
    proxy.cut()
    cluster.worker()
    wait_for(lambda: len(cluster.journal("began")) == 2)

    proxy.is_blocked = False
    wait_for(lambda: "event=step.killed" in cut_off.log)
    (cluster.directory / "go").touch()
    assert cluster.app.jobs.wait(job_id, timeout=30).ok
    assert [entry["attempt"] for entry in cluster.journal("ended")] == [2]
    proxy.close()


def test_jobs_that_die_fail_after_three_tries_and_jobs_that_resist_still_time_out(cluster):
    cluster.configure(SHORT_LEASE)
    cluster.beat()
    worker = cluster.worker(concurrency=5)
    expected = {
        "kill": ("WorkerLost", 3),
        "exit": ("SystemExit", 1),
        "swallow exceptions": ("StepTimeout", 1),
        "swallow everything": ("StepTimeout", 1),
        "stuck in C": ("StepTimeout", 1),
    }
    ids = {how: cluster.app.enqueue(cluster.jobs.Misbehave(how=how)) for how in expected}
    wait_for(lambda: len(cluster.journal("finalized")) == 5, timeout=120)

    types = {entry["job_id"]: entry["type"] for entry in cluster.journal("finalized")}
    tries = Counter(entry["job_id"] for entry in cluster.journal("began"))
    assert {how: (types[job_id], tries[job_id]) for how, job_id in ids.items()} == expected
    assert {cluster.app.jobs.get(job_id).status for job_id in ids.values()} == {"Failed"}
    assert worker.is_running


def test_sigterm_lets_a_running_step_finish_on_its_lease_and_takes_no_more(cluster):
    cluster.configure(SHORT_LEASE)
    app, Note = cluster.app, cluster.jobs.Note
    cluster.beat()
    worker = cluster.worker()
    running = app.enqueue(Note(gate="go"))
    wait_for(lambda: cluster.journal("began"))
    worker.popen.terminate()
    wait_for(lambda: "Warm shutdown" in worker.log)

    later = app.enqueue(Note(), delay="7s")  # two leases
    wait_for(lambda: app.health().queues["queueable"].waiting)
    (cluster.directory / "go").touch()
    assert worker.wait() == 0
    assert (app.jobs.get(running).ok, app.jobs.get(running).attempts) == (True, 1)
    assert (app.jobs.get(later).status, app.health().workers) == ("Queued", [])


NEWER_APP = """
from apexq import App, Queueable
from tests.support.journal import note

app = App("crm")

@app.job
class Note(Queueable):
    colour: str
    def execute(self, ctx):
        note("newer")

@app.future
def brand_new():
    note("newer")
"""


@pytest.mark.parametrize(
    "ref", [JobRef("brand_new"), JobRef("Note", {"colour": "red"})], ids=["job", "field"]
)
def test_what_only_new_workers_know_waits_for_them_and_runs_once(cluster, ref):
    cluster.beat()
    old = cluster.worker()
    job_id = App("crm", redis_url=cluster.url).enqueue(ref)
    wait_for(lambda: old.log.count("event=step.put_back") >= 2)

    (cluster.directory / "newer.py").write_text(NEWER_APP)
    cluster.module = "newer"
    cluster.worker()
    old.terminate()
    job = cluster.app.jobs.wait(job_id, timeout=60)
    assert (job.ok, job.attempts, cluster.app.usage().daily_executions.used) == (True, 1, 1)
    assert [entry["event"] for entry in cluster.journal()] == ["newer"]


def test_a_step_that_celery_forgot_on_losing_the_broker_keeps_its_lease(cluster):
    cluster.configure(SHORT_LEASE)
    app, Note = cluster.app, cluster.jobs.Note
    cluster.beat()
    worker = cluster.worker()
    for child in worker.children():
        child.suspend()  # so the parent hands the task over, and does not hear that it has begun
    job_id = app.enqueue(Note(gate="go"))

    def has_taken_the_wake():
        """Its heartbeat soon leaves another, since the step is still ready."""
        pushes = cluster.raw.info("commandstats")["cmdstat_lpush"]["calls"]
        return pushes > 1 or not cluster.raw.llen("apexq:crm:wake:queueable")

    wait_for(has_taken_the_wake)
    cluster.raw.client_kill_filter(_type="normal")
    wait_for(lambda: worker.log.count("Connected to") == 2)
    worker.signal_all(signal.SIGCONT)
    wait_for(lambda: cluster.journal("began"))

    cluster.worker()
    app.jobs.wait(app.enqueue(Note(), delay="7s"), timeout=60)  # two leases
    (cluster.directory / "go").touch()
    assert app.jobs.wait(job_id, timeout=30).attempts == 1
