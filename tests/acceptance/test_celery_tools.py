"""The rows of the table in docs/how-to/celery.md."""

import textwrap
import threading
from collections import Counter

import pytest
from celery import Celery

from apexq import JobRef
from tests.support.adopted import Shop
from tests.support.waiting import wait_for

POOLS = pytest.mark.parametrize("pool", [("-c", "2"), ("--threads", "4")], ids=["procs", "threads"])


@pytest.fixture
def shop(server, tmp_path):
    with Shop(server.url, server.url, tmp_path) as opened:
        yield opened


def extend(shop, code):
    imports = "from tests.support.shop import app, celery, jobs, write\n"
    (shop.directory / "extended.py").write_text(imports + textwrap.dedent(code))
    shop.module = "extended"


def ask(shop, command, *arguments):
    [reply] = getattr(shop.client.control.inspect(timeout=30, limit=1), command)(
        *arguments
    ).values()
    return reply


LISTENING = """
    import asyncio
    from celery import current_task, signals
    from pydantic import Field
    from apexq import Queueable, Retry

    @app.job(retries=1, backoff="10ms")
    class Charge(Queueable):
        how: str
        card: str = Field("4242", repr=False)

        async def execute(self, ctx):
            await asyncio.sleep(0.05)
            assert not current_task
            if self.how == "later" and ctx.attempt == 1:
                raise Retry(after="10ms")
            return {"how": self.how} if self.how != "badly" else 1 / 0

    def listen(signal, sender, **facts):
        request = sender.request
        if sender.name == "Charge":
            told = facts.get("state") or facts.get("result") or facts.get("exception")
            told = told or facts.get("reason") and facts["reason"].exc
            about = [request.retries, request.delivery_info["routing_key"], repr(told)]
            write("signal", signal=signal.name, kwargs=request.kwargs, about=about)
        else:
            write("other", name=sender.name)

    for name in ("prerun", "postrun", "success", "retry", "failure"):
        getattr(signals, f"task_{name}").connect(listen)

    for name in ("task_received", "before_task_publish"):
        getattr(signals, name).connect(lambda **_: write("other", name="unexpected"), weak=False)

    @signals.task_failure.connect
    def alert(**_):
        app.enqueue(jobs.Note(text="alert"))

    @signals.task_prerun.connect
    def broken(**_):
        raise RuntimeError("a receiver's own fault")
"""


@POOLS
def test_each_step_is_a_task_to_the_signals_and_a_turn_is_none(shop, pool):
    extend(shop, LISTENING)
    shop.worker(*pool, concurrency=None)
    shop.beat()
    ids = [shop.app.enqueue(JobRef("Charge", {"how": each})) for each in ("well", "later", "badly")]
    assert [shop.app.jobs.wait(each, 30).ok for each in ids] == [True, True, False]
    wait_for(lambda: shop.journal("ended"))

    def heard(how):
        entries = (each for each in shop.journal("signal") if each["kwargs"] == {"how": how})
        return [(each["signal"], each["about"][0], each["about"][2]) for each in entries]

    error = "ZeroDivisionError('division by zero')"
    assert heard("well") == [
        ("task_prerun", 0, "None"),
        ("task_success", 0, "{'how': 'well'}"),
        ("task_postrun", 0, "'SUCCESS'"),
    ]
    assert heard("later")[1:3] == [("task_retry", 0, "None"), ("task_postrun", 0, "'RETRY'")]
    assert [each for each in heard("badly") if each[0] != "task_prerun"] == [
        *[("task_retry", 0, error), ("task_postrun", 0, "'RETRY'")],
        *[("task_failure", 1, error), ("task_postrun", 1, "'FAILURE'")],
    ]
    assert {each["about"][1] for each in shop.journal("signal")} == {"crm.queueable"}
    assert {each["name"] for each in shop.journal("other")} == {"Note"}


REVOKED = """
    from celery import signals

    for each in (signals.task_revoked, signals.task_failure):
        each.connect(lambda signal, **_: write(signal.name), weak=False)
"""


@POOLS
def test_inspect_shows_steps_and_revoke_aborts_a_job(shop, pool):
    app, control = shop.app, shop.client.control
    extend(shop, REVOKED)
    shop.worker(*pool, concurrency=None)
    assert all(app.jobs.wait(each, 30).ok for each in app.enqueue_many([shop.jobs.Quick()] * 7))
    running, delayed = (
        app.enqueue(shop.jobs.Note(gate="never")),
        app.enqueue(JobRef("Tick"), delay="1h"),
    )
    wait_for(lambda: shop.journal("began"))

    registered = set(ask(shop, "registered"))
    assert {"Note", "Numbers", "shop.greet", "ping"} <= registered
    assert not any("apexq" in name for name in registered)
    [active] = ask(shop, "active")
    assert (active["name"], active["delivery_info"]["routing_key"]) == ("Note", "crm.queueable")
    found = ask(shop, "query_task", running, active["id"], delayed)
    assert {id: state for id, (state, _) in found.items()} == {
        running: "active",
        active["id"]: "active",
    }
    assert (ask(shop, "reserved"), ask(shop, "scheduled")) == ([], [])
    wait_for(lambda: ask(shop, "stats")["total"].get("Quick") == 7)
    assert set(ask(shop, "stats")["total"]) <= {"Quick", "Note"}
    assert "crm.batch" in {each["name"] for each in ask(shop, "active_queues")}

    assert shop.celery("purge", "--force", "--queues", "celery,crm.schedulable").wait() == 0
    assert app.jobs.get(delayed).status != "Aborted"
    control.revoke([delayed, "one of Celery's own"])
    assert app.jobs.wait(delayed, 30).status == "Aborted"
    control.revoke(running, terminate=True)
    wait_for(lambda: not ask(shop, "active"))
    assert app.jobs.get(running).status == "Aborted"
    wait_for(lambda: shop.journal("task_revoked"))
    assert not shop.journal("task_failure")


def listen_for_events(url):
    """As celery-exporter does, which is given only the broker's URL."""
    monitor, events = Celery(broker=url, set_as_current=False), []
    receiver = monitor.events.Receiver(monitor.connection(), handlers={"*": events.append})

    def capture():
        with receiver.connection:
            receiver.capture(wakeup=False)

    def stop():
        receiver.should_stop = True
        thread.join(10)

    thread = threading.Thread(target=capture, daemon=True)
    thread.start()
    return events, stop


FOR_A_MONITOR = """
from tests.support.sample_app import app
app.celery.conf.event_exchange = "celeryev"

@app.future(retries=1, backoff="10ms")
def doomed():
    raise KeyError("acct")
"""


def test_a_monitor_gets_each_attempt_with_its_queue_and_the_running_steps(cluster):
    (cluster.directory / "monitored.py").write_text(FOR_A_MONITOR)
    cluster.module, (events, stop) = "monitored", listen_for_events(cluster.url)
    try:
        cluster.beat()
        cluster.worker("--task-events")
        wait_for(lambda: events)
        cluster.app.enqueue(JobRef("doomed"))
        cluster.app.enqueue(cluster.jobs.Tick(gate="never"))
        wait_for(lambda: any(each["type"] == "task-failed" for each in events))
        wait_for(lambda: (events[-1].get("active"), events[-1].get("processed")) == (1, 2))
    finally:
        stop()
    tasks = [each for each in events if each["type"].startswith("task-")]
    kinds = {"task-received": 3, "task-started": 3, "task-retried": 1, "task-failed": 1}
    assert Counter(each["type"] for each in tasks) == kinds
    assert {each["exception"] for each in tasks if "exception" in each} == {
        """KeyError("'acct'")"""
    }
    queues = {(each["name"], each["queue"]) for each in tasks if "queue" in each}
    assert queues == {("doomed", "crm.queueable"), ("Tick", "crm.schedulable")}


def test_celerys_settings_for_tasks_leave_jobs_alone(server, tmp_path):
    settings = {
        "task_routes": {"Quick": {"queue": "nobody reads this"}},
        "task_annotations": {"*": {"rate_limit": "1/h"}},
        "task_always_eager": True,
        "task_acks_late": True,
        "task_serializer": "pickle",
        "accept_content": ["pickle"],
        "worker_disable_prefetch": True,
    }
    with Shop(server.url, server.url, tmp_path, backend=server.url, **settings) as shop:
        shop.worker()
        ids = shop.app.enqueue_many([shop.jobs.Quick()] * 20)
        assert all(shop.app.jobs.wait(each, 30).ok for each in ids)
        assert shop.client.AsyncResult(ids[0]).state == "PENDING"


def test_a_worker_that_keeps_its_queues_says_so_and_can_be_given_one_later(shop):
    worker = shop.celery("worker", "-c", "1", "-Q", "celery")
    wait_for(lambda: "This worker runs no jobs. If it should, add crm." in worker.log)
    job_id = shop.client.send_task("Note").id
    wait_for(lambda: list(shop.app.jobs.list()))
    assert shop.client.control.add_consumer("crm.queueable", reply=True, limit=1, timeout=30)
    assert shop.app.jobs.wait(job_id, 30).ok


def test_a_worker_reads_the_queues_that_it_is_given_and_no_others(shop):
    shop.worker("--queues", "batch", "--celery-queues", "ad-hoc")
    assert {each["name"] for each in ask(shop, "active_queues")} == {"crm.batch", "ad-hoc"}
    shop.client.send_task("Note", queue="ad-hoc")
    wait_for(lambda: shop.app.health().queues["queueable"].waiting)
    excluding = shop.celery("worker", "-c", "1", "-X", "crm.batch,crm.mail", "-n", "other")
    wait_for(lambda: shop.journal("ended") and excluding.is_running)
    queues = sorted(sorted(each.queues) for each in shop.app.health().workers)
    assert [("batch" in each, "queueable" in each) for each in queues] == [
        (True, False),
        (False, True),
    ]


FLASK = """
    import os
    from celery import Task
    from flask import Flask, current_app

    flask_app = Flask("web")

    class InContext(Task):
        def __call__(self, *args, **kwargs):
            with flask_app.app_context():
                return self.run(*args, **kwargs)

    celery.Task = InContext
    if os.environ.get("AS_THE_GUIDE_SAYS"):
        app.middleware.append(lambda ctx, job: flask_app.app_context())

    @app.future
    def which():
        return current_app.name
"""


def test_a_worker_says_that_jobs_lack_the_base_task_until_there_is_a_middleware(shop):
    extend(shop, FLASK)
    worker = shop.worker(concurrency=1)
    assert "such as Flask's app context" in worker.log
    worker.terminate()
    worker = shop.worker(concurrency=1, AS_THE_GUIDE_SAYS="1")
    assert shop.app.jobs.wait(shop.app.enqueue(JobRef("which")), 30).result == "web"
    assert "base_task_unused" not in worker.log
