"""The dashboard over HTTP: its guards and its metrics."""

import re
import signal
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from apexq import JobRef, WaitFor
from tests.support.http import Client
from tests.support.waiting import wait_for

PAGES = ["", "jobs/abort?name=Note", "triggers", "schedule", "jobs", "flex", "limits"]
PAGES += ["tenants", "tenant?name=acme"]


PAUSE = {"action": "pause-queue", "target": ""}


def test_without_auth_a_post_needs_the_token_and_the_host_must_be_loopback(cluster):
    client = Client(cluster.dashboard(FLOWER_UNAUTHENTICATED_API="true"))
    assert client.base.startswith("http://127.0.0.1:")
    assert client.fetch("/apexq/action", PAUSE)[0] == client.fetch("/apexq/schedule", {})[0] == 403
    assert client.fetch("/apexq/jobs", Host="rebound.example")[0] == 403
    assert not cluster.app.health().paused

    status, page = client.fetch(
        "/apexq/action", PAUSE | client.xsrf() | {"back": "//elsewhere.example"}
    )
    assert (status, "Everything is paused" in page) == (200, True)


def test_every_page_is_behind_auth_and_honours_the_prefix_and_read_only(cluster):
    base = cluster.dashboard("--url_prefix=ops", "--read_only", FLOWER_BASIC_AUTH="ops:s3cret")
    job_id = cluster.app.enqueue(cluster.jobs.Note())
    trigger_id = cluster.app.schedule("Nightly", "@daily", cluster.jobs.Tick())
    operator, stranger = Client(base, b"ops:s3cret"), Client(base, b"ops:guess")
    assert base.endswith("/ops")

    for path in [
        f"/apexq/{page}" for page in [*PAGES, f"job/{job_id}", f"trigger/{trigger_id}"]
    ] + ["/tasks"]:
        assert stranger.fetch(path)[0] == Client(base).fetch(path)[0] == 401
        status, page = operator.fetch(path)
        assert (status, "Scheduled Jobs" in page, "/apexq/action" in page) == (200, True, False)
        assert all(
            link.startswith("/ops/") for link in re.findall(r'(?:src|href|action)="(/.*?)"', page)
        )
    for root in (base, base.removesuffix("/ops")):
        clients = [Client(root), Client(root, b"ops:guess"), Client(root, token="None")]
        assert {client.fetch("/metrics")[0] for client in clients} == {401}
        assert Client(root, b"ops:s3cret").metrics()["apexq_store_up",] == 1
        assert Client(root).fetch("/healthcheck") == (200, "OK")
    assert stranger.fetch("/apexq/action", PAUSE)[0] in (401, 403)
    assert operator.fetch("/apexq/action", PAUSE | operator.xsrf())[0] == 403
    assert operator.fetch("/apexq/jobs/abort?name=Note", operator.xsrf())[0] == 403
    assert (cluster.app.health().paused, cluster.app.jobs.get(job_id).ended) == (False, False)
    assert "s3cret" not in cluster.processes[0].log


def test_a_tenant_has_a_page_and_a_waiting_job_takes_its_signal(cluster):
    client, app, name = Client(cluster.dashboard()), cluster.app, "<b>&/.."
    app.tenants.set(name, weight=3, daily_executions=50)
    app.abort(app.enqueue(cluster.jobs.Note(), tenant=name))
    [link] = re.findall(r'href="(/apexq/tenant\?.*?)"', client.fetch("/apexq/tenants")[1])
    page = client.fetch(link)[1]
    assert ("0 of 50" in page, "Aborted" in page, name in page) == (True, True, False)
    client.fetch("/apexq/action", {"action": "pause-tenant", "target": name} | client.xsrf())
    assert app.tenants.get(name).paused

    waiting = app.enqueue(WaitFor("go"))
    assert "Send the signal" in client.fetch(f"/apexq/job/{waiting}")[1]
    form = {"action": "signal", "target": "go"} | client.xsrf()
    assert "expected JSON" in client.fetch("/apexq/action", form | {"other": "False"})[1]
    client.fetch("/apexq/action", form | {"other": "false"})
    assert app.jobs.get(waiting).result is False


def test_the_form_takes_a_priority_and_a_tenant(cluster):
    client, app = Client(cluster.dashboard()), cluster.app
    form = {"name": "Sync", "job": "Tick", "mode": "cron", "cron": "@daily", "zone": "UTC"}
    form |= {"overlap": "wait", "tenant": "acme", **client.xsrf()}
    page = client.fetch("/apexq/schedule", form | {"priority": "high"})[1]
    assert "expected a whole number from -100 to 100" in page
    client.fetch("/apexq/schedule", form | {"priority": "7"})
    run = app.jobs.get(app.triggers.run_now("Sync"))
    assert (run.priority, run.tenant) == (7, "acme")


def test_a_stalled_redis_does_not_freeze_the_server(cluster, server):
    client = Client(cluster.dashboard(APEXQ_REDIS_TIMEOUT="3s"))
    assert client.fetch("/apexq/job/nope")[0] == 404
    server.process.send_signal(signal.SIGSTOP)
    try:
        with ThreadPoolExecutor() as threads:
            page, scrape = (
                threads.submit(client.fetch, "/apexq/jobs"),
                threads.submit(client.metrics),
            )
            answered = 0
            while not page.done():
                answered += client.fetch("/healthcheck") == (200, "OK")
    finally:
        server.process.send_signal(signal.SIGCONT)
    assert answered > 20
    assert (page.result()[0], "is unavailable" in page.result()[1]) == (503, True)
    assert scrape.result()["apexq_store_up",] == 0


def test_the_backlog_metric_is_exact_and_a_second_worker_gets_work_at_once(cluster):
    app, client = cluster.app, Client(cluster.dashboard())
    cluster.beat()
    cluster.worker()
    app.schedule(
        "Once",
        "* * * * * ?",
        cluster.jobs.Mail(),
        end_at=app.now().replace(microsecond=0) + timedelta(seconds=2),
    )
    app.schedule("Yearly", "@yearly", cluster.jobs.Mail())
    app.jobs.wait(app.triggers.run_now("Yearly"), timeout=30)
    wait_for(lambda: app.triggers.get("Once").state == "COMPLETE")
    app.enqueue_many([cluster.jobs.Note(gate="go")] * 100)
    wait_for(lambda: len(cluster.journal("began")) == 2)

    metrics, fires = client.metrics(), app.triggers.get("Once").times_triggered
    assert (
        metrics["apexq_queue_waiting", "queueable"],
        metrics["apexq_queue_running", "queueable"],
    ) == (98, 2)
    assert metrics["apexq_queue_oldest_seconds", "queueable"] > 0
    assert (metrics["apexq_quota_used",], metrics["apexq_quota_limit",]) == (3 + fires, 250_000)
    assert metrics["apexq_jobs_ended_total", "Mail", "ok"] == 1 + fires
    assert metrics["apexq_fire_lateness_seconds_count",] == fires
    for stamp in [
        ("apexq_beat_last_tick_timestamp_seconds",),
        ("apexq_trigger_last_success_timestamp_seconds", "Yearly"),
    ]:
        assert 0 <= app.now().timestamp() - metrics[stamp] < 60
    assert any(name.startswith("python_") for name, *_ in metrics)  # Flower's own are still there

    cluster.worker()
    wait_for(lambda: client.metrics()["apexq_queue_running", "queueable"] == 4)


@pytest.mark.slow
def test_after_five_replacements_only_the_live_worker_shows(cluster):
    client = Client(cluster.dashboard())

    def in_flower():
        return [worker["pid"] for worker in client.json("/workers?json=1")["data"]]

    worker = None
    for _ in range(6):
        if worker:
            worker.kill()
        worker = cluster.worker(concurrency=1)
        wait_for(lambda worker=worker: worker.pid in in_flower())
    wait_for(lambda: in_flower() == [worker.pid], timeout=60)
    wait_for(lambda: client.fetch("/apexq/limits")[1].count("Worker for") == 1)


def test_each_total_of_ended_jobs_starts_at_zero_under_its_name(cluster):
    app, client = cluster.app, Client(cluster.dashboard())
    finalizer = next(job.finalizer.name for job in app.registry if job.finalizer)

    def aborted():
        metrics = client.metrics()
        names = [finalizer, "WaitFor", "(unknown)"]
        return [metrics["apexq_jobs_ended_total", name, "aborted"] for name in names]

    assert aborted() == [0, 0, 0]
    app.abort(app.enqueue(WaitFor("go")))
    app.abort(app.enqueue(JobRef("Invented")))
    assert aborted() == [0, 1, 1]


def test_the_search_offers_each_name_that_a_job_has(cluster):
    app, client = cluster.app, Client(cluster.dashboard())
    app.enqueue(JobRef("Delayed"), delay="1h")
    app.abort(app.enqueue(JobRef("Purged")))
    wait_for(lambda: app.jobs.purge(older_than="0s"))
    page = client.fetch("/apexq/jobs")[1]
    offered = [f'<option value="{name}"' in page for name in ["Note", "Delayed", "Purged"]]
    assert offered == [True, True, False]


def test_throttles_tenants_and_a_paused_job_show_on_the_pages_and_in_the_metrics(cluster):
    app, client = cluster.app, Client(cluster.dashboard())
    app.store.turns.publish(app.registry.published)
    app.pause(job="Note")
    paused = app.enqueue(cluster.jobs.Note(), tenant="<b>acme</b>", priority=7)
    app.enqueue_many([cluster.jobs.CallApi(url="")] * 50, tenant="big")

    metrics = client.metrics()
    assert metrics["apexq_queue_waiting", "queueable"] == 51
    assert metrics["apexq_queue_startable", "queueable"] == 3
    assert metrics["apexq_throttle_started_limit", "api"] == 10
    assert metrics["apexq_tenant_waiting", "big"] == 50
    assert metrics["apexq_job_paused", "Note"] == 1
    limits, job = client.fetch("/apexq/limits")[1], client.fetch(f"/apexq/job/{paused}")[1]
    assert all(each in limits for each in ("0 of 10 in 1s", "Resume job", "&lt;b&gt;acme"))
    assert all(each in job for each in ("The job Note is paused.", "&lt;b&gt;acme", "<dd>7</dd>"))

    app.store.turns.exchange("token", 0, "queueable", app.registry.published, 60_000, [], 1)
    assert client.metrics()["apexq_tenant_quota_used", "big"] == 1


def test_a_password_need_not_be_ascii(cluster):
    base = cluster.dashboard(FLOWER_BASIC_AUTH="ops:pässwörd")
    for path in ("/apexq", "/workers"):
        statuses = [
            Client(base, each.encode()).fetch(path)[0] for each in ("ops:pässwörd", "ops:ü")
        ]
        assert statuses == [200, 401]


def test_a_form_that_is_sent_twice_acts_once(cluster):
    client, app = Client(cluster.dashboard()), cluster.app
    form = {"name": "Sync", "job": "Tick", "mode": "cron", "cron": "@daily", **client.xsrf()}
    run_now = {"action": "run-now", "target": "Sync", **client.xsrf()}
    for path, sent in [("schedule", form), ("action", run_now)] * 2:
        assert client.fetch(f"/apexq/{path}", sent | {"once": "1"})[0] == 200
    assert app.jobs.count() == 1
    page = client.fetch("/apexq/schedule", form | {"once": "2"})[1]
    assert ("Choose another name" in page, "replace=" in page) == (True, False)


def test_a_declared_triggers_page_follows_an_edit_and_marks_an_override(cluster):
    declared = '[schedules.nightly]\njob = "Note"\ncron = "@daily"\nargs = {{ text = "{}" }}'
    cluster.configure(declared.format("before"))
    client, app = Client(cluster.dashboard()), cluster.app
    cluster.beat()
    old = wait_for(lambda: list(app.triggers.list()))[0].id
    job_id = app.triggers.run_now(old)
    cluster.configure(declared.format("after"))
    wait_for(lambda: app.triggers.get("nightly").id != old)
    app.triggers.reschedule("nightly", "@weekly")
    page = client.fetch(f"/apexq/trigger/{old}")[1]
    assert ("after" in page, "DELETED" in page, "rescheduled by hand" in page) == (
        True,
        False,
        True,
    )
    assert job_id in client.fetch("/apexq/jobs?trigger=nightly")[1]


def test_a_running_jobs_page_can_abort_and_stop_it(cluster):
    app, client = cluster.app, Client(cluster.dashboard())
    cluster.worker(concurrency=1)
    job_id = app.enqueue(cluster.jobs.Note(gate="never"))
    wait_for(cluster.journal)
    assert "Abort and stop" in client.fetch(f"/apexq/job/{job_id}")[1]
    page = client.fetch("/apexq/action", {"action": "stop", "target": job_id} | client.xsrf())[1]
    assert "Its running step will be stopped" in page
    wait_for(lambda: not app.jobs.get(job_id).is_running)
    assert "Stop its step" not in client.fetch(f"/apexq/job/{job_id}")[1]
