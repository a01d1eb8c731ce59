"""What Flower's own pages and API show of steps, and do to them."""

import re
from collections import Counter

import pytest
from playwright.sync_api import expect

from apexq import App, JobRef
from tests.support.browser import chromium_page
from tests.support.http import Client
from tests.support.waiting import wait_for


class Flower(Client):
    def tasks(self):
        return self.json("/api/tasks")

    def states(self):
        return Counter((task["name"], task["state"]) for task in self.tasks().values())

    def task_of(self, job_id):
        return wait_for(lambda: next((each for each in self.tasks() if job_id in each), None))

    def queues(self):
        return {each["name"]: each for each in self.json("/api/queues/length")["active_queues"]}


@pytest.fixture
def flower(cluster):
    cluster.configure('lease = "3s"')
    flower = Flower(cluster.dashboard(FLOWER_BASIC_AUTH="ops:pw"), b"ops:pw")
    wait_for(cluster.app.store.monitors.is_listened_to)
    # The dashboard subscribes to events on a thread, and misses those that come before it has.
    wait_for(lambda: cluster.raw.pubsub_numpat())
    return flower


@pytest.fixture
def page(flower):
    credentials = {"username": "ops", "password": "pw"}
    with chromium_page(base_url=flower.base, http_credentials=credentials) as page:
        yield page


@pytest.fixture
def worker(cluster, flower):
    return cluster.worker()


def test_it_lists_every_step_under_its_jobs_name_and_nothing_else(cluster, flower, worker):
    app, jobs = cluster.app, cluster.jobs
    App("crm", redis_url=cluster.url).enqueue(JobRef("Unknown"))
    app.enqueue_many(jobs.Quick(fails=number == 70) for number in range(100))
    app.execute_batch(jobs.Numbers(count=1000))
    app.enqueue(jobs.Tick(gate="never"))
    expected = {
        ("Quick", "SUCCESS"): 99,
        ("Quick", "FAILURE"): 1,
        ("Numbers", "SUCCESS"): 7,
        ("Note", "SUCCESS"): 1,
        ("Tick", "STARTED"): 1,
    }
    wait_for(lambda: flower.states() == expected and "event=step.put_back" in worker.log)
    [failed] = (task for task in flower.tasks().values() if task["state"] == "FAILURE")
    assert (failed["exception"], "raise ValueError" in failed["traceback"]) == (
        "ValueError('it failed')",
        True,
    )
    [[active]] = app.celery.control.inspect(timeout=30, limit=1).active().values()
    assert (active["name"], flower.tasks()[active["id"]]["state"]) == ("Tick", "STARTED")


def test_a_paused_queue_shows_as_waiting_and_none_of_it_as_run(cluster, flower, worker):
    app = cluster.app
    app.pause("queueable")
    app.enqueue_many([cluster.jobs.Note()] * 25)
    app.enqueue(cluster.jobs.Mail())
    wait_for(lambda: flower.states() == {("Mail", "SUCCESS"): 1})
    assert flower.queues()["crm.queueable"]["messages"] == 25
    assert re.search(r"<td>crm\.queueable</td>\s*<td[^>]*>25<", flower.fetch("/broker")[1])


def test_broker_shows_every_queue_without_a_worker(cluster, flower):
    cluster.app.execute_batch(cluster.jobs.Numbers(count=1))
    cluster.app.celery.send_task("ping")
    backlogs = {name: queue["messages"] for name, queue in flower.queues().items()}
    quiet = dict.fromkeys(["crm.schedulable", "crm.queueable", "crm.mail"], 0)
    assert backlogs == {"crm.batch": 1, "crm.celery": 1, **quiet}


@pytest.mark.parametrize("terminate", ["true", "false"])
def test_revoking_a_later_step_of_a_turn_aborts_its_job_alone(cluster, flower, worker, terminate):
    app = cluster.app
    ids = app.enqueue_many(cluster.jobs.Quick(gate="go" * (number == 50)) for number in range(60))
    task_id = flower.task_of(ids[50])
    assert flower.fetch(f"/api/task/revoke/{task_id}", {"terminate": terminate})[0] == 200
    assert app.jobs.wait(ids[50], timeout=30).status == "Aborted"
    if terminate == "false":
        (cluster.directory / "go").touch()
    wait_for(lambda: flower.states() == {("Quick", "SUCCESS"): 59, ("Quick", "REVOKED"): 1})
    wait_for(lambda: app.health().queues["queueable"].running == 0)


def test_revoking_a_chunk_that_has_ended_aborts_its_batch(cluster, flower, worker):
    batch = cluster.app.execute_batch(cluster.jobs.Numbers(count=1000, gated_chunk=3, gate="never"))
    flower.fetch(f"/api/task/revoke/{flower.task_of(f'{batch}~1~')}", {})
    assert cluster.app.jobs.wait(batch, timeout=30).status == "Aborted"


def test_a_step_whose_process_dies_shows_as_failed(cluster, flower, worker):
    cluster.app.enqueue(cluster.jobs.Quick(dies=True))
    wait_for(lambda: flower.states() == {("Quick", "FAILURE"): 3})


@pytest.mark.slow
@pytest.mark.needs("chromium")
def test_it_is_current_from_a_workers_first_step_until_after_its_death(cluster, flower, page):
    def on_the_workers_page():
        page.goto(f"/worker/{name}")
        page.get_by_role("tab", name="Tasks").click()
        expect(page.locator("#tab-tasks")).to_be_visible()
        return page.locator("#tab-tasks").inner_text()

    app, jobs = cluster.app, cluster.jobs
    app.enqueue_many([jobs.Square(number=1)] * 20)
    first = app.enqueue(jobs.Tick(gate="go"))
    worker = cluster.worker()
    wait_for(lambda: flower.states() == {("Square", "SUCCESS"): 20, ("Tick", "STARTED"): 1})
    page.goto("/tasks")
    expect(page.get_by_text("of 21 tasks")).to_be_visible()
    name = flower.tasks()[flower.task_of(first)]["worker"]
    wait_for(lambda: first in on_the_workers_page())

    (cluster.directory / "go").touch()
    wait_for(lambda: flower.states()["Tick", "SUCCESS"])
    second = app.execute_batch(jobs.Numbers(count=1, gated_chunk=1, gate="never"))
    lost = flower.task_of(f"{second}~1~")
    running = on_the_workers_page()
    assert (first in running, second in running) == (False, True)

    worker.kill()
    cluster.worker("--threads", "2", concurrency=None)
    cluster.beat()
    wait_for(lambda: list(flower.json("/api/tasks?state=FAILURE")) == [lost])
    page.goto(f"/task/{lost}")
    for text in ("FAILURE", "WorkerLost"):
        expect(page.get_by_text(text).first).to_be_visible()
    wait_for(lambda: flower.states()["Numbers", "STARTED"] == 1)  # its next attempt
    page.goto(f"/worker/{name}")
    expect(page.locator("body")).not_to_contain_text(second)


def test_a_queue_whose_consumer_is_cancelled_shows_no_worker(cluster, flower, worker):
    app, name = cluster.app, f"crm-{worker.pid}@"
    [name] = wait_for(
        lambda: [each for each in flower.json("/api/workers?refresh=1") if name in each]
    )

    def change(action, consumers):
        flower.fetch(f"/api/worker/queue/{action}-consumer/{name}", {"queue": "crm.mail"})
        wait_for(lambda: flower.queues()["crm.mail"]["consumers"] == consumers)

    change("cancel", 0)
    job_id = app.enqueue(cluster.jobs.Mail())
    assert app.jobs.get(job_id).wait.reason == "worker"
    change("add", 1)
    assert app.jobs.wait(job_id, timeout=30).ok
