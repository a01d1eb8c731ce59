"""A Celery message with a job's name submits that job."""

import json
from datetime import UTC, datetime, timedelta

import pytest
from celery import chain

from apexq import NotFound
from tests.support.adopted import Shop
from tests.support.http import Client
from tests.support.waiting import wait_for


@pytest.fixture
def shop(server, tmp_path):
    with Shop(server.url, server.url, tmp_path, backend=server.url) as opened:
        yield opened


def job_of(shop, result):
    return shop.app.jobs.wait(result.get(30), 30)


def test_a_message_becomes_one_job_with_its_arguments_times_and_headers(shop):
    app, send = shop.app, shop.client.send_task
    queued_before = send("shop.greet", ["Ann", 2], headers={"locale": "fr", "try": 3})
    for _ in range(3):  # as when a broker delivers it again
        send("shop.greet", kwargs={"name": "Bo"}, task_id="the-same")
    later = send("Note", countdown=3600)
    expired = send("Note", expires=datetime.now(UTC) - timedelta(seconds=1))
    odd_id, batch = send("Note", task_id="../odd id"), send("Numbers", [450])
    shop.worker()
    shop.beat()

    job = job_of(shop, queued_before)
    assert (job.id, job.ok) == (queued_before.id, True)
    assert job.headers == {"locale": "fr", "try": "3"}
    assert job_of(shop, batch).counts["records"] == 450
    assert job_of(shop, odd_id).ok
    assert job_of(shop, expired).status == "Aborted"
    assert app.jobs.get(later.get(30)).attempts == 0
    assert app.jobs.wait("the-same", 30).ok
    greeted = sorted((each["name"], each["times"]) for each in shop.journal("greet"))
    assert greeted == [("Ann", 2), ("Bo", 1)]
    wait_for(lambda: not shop.raw.hlen("unacked"))


def test_a_client_in_another_language_and_the_first_protocol(shop):
    def push(body, headers):
        route = {"exchange": "", "routing_key": "celery"}
        properties = {"delivery_tag": json.dumps(body), "delivery_info": route}
        message = {"body": json.dumps(body), "headers": headers, "properties": properties}
        message |= {"content-type": "application/json", "content-encoding": "utf-8"}
        shop.raw.lpush("celery", json.dumps(message))

    push("no call", {"task": "shop.greet", "id": "broken"})
    push([["Ann"], {}, None], {"lang": "go", "task": "shop.greet", "id": "second"})
    push({"task": "shop.greet", "id": "first", "args": ["Bo"], "kwargs": {"times": 3}}, {})
    worker = shop.worker()
    wait_for(lambda: len(shop.journal("greet")) == 2)
    assert [shop.app.jobs.wait(each, 30).ok for each in ("first", "second")] == [True, True]
    assert "not in Celery's protocol" in worker.log


def test_a_bad_message_becomes_a_failed_job_and_a_failed_result(shop):
    client, worker = shop.client, shop.worker()
    linked = chain(client.signature("shop.greet", ["Ann"]), client.signature("double"), app=client)
    cases = {
        "times": client.send_task("shop.greet", ["Ann", "twice"]),
        "3 positional arguments, and shop.greet takes 2": client.send_task("shop.greet", [1, 2, 3]),
        "both by position and by name": client.send_task("shop.greet", ["A"], {"name": "B"}),
        "colour": client.send_task("Note", kwargs={"colour": "red"}),
        "job_bytes": client.send_task("Note", ["x" * 3_000_000]),
        "Use app.chain": linked.delay().parent,
    }
    for words, result in cases.items():
        assert words in str(result.get(30, propagate=False))
        job, [error] = shop.app.jobs.get(result.id), shop.app.jobs.errors(result.id)
        assert (job.status, words in error.message) == ("Failed", True)
    assert worker.log.count("event=message.refused") == len(cases)
    assert not shop.journal("greet")


def test_a_job_can_end_a_celery_chain(shop):
    shop.worker()
    client = shop.client
    last = chain(client.signature("double", [100]), client.signature("Numbers"), app=client).delay()
    assert job_of(shop, last).counts["records"] == 200


def test_a_message_that_was_revoked_makes_no_job(shop):
    shop.worker()
    shop.client.control.revoke("unwanted", reply=True, limit=1, timeout=30)
    shop.client.send_task("Note", task_id="unwanted")
    assert job_of(shop, shop.client.send_task("Note")).ok
    with pytest.raises(NotFound):
        shop.app.jobs.get("unwanted")


def test_an_entry_of_beat_schedule_whose_task_became_a_job_runs_it(server, tmp_path):
    entry = {"task": "shop.greet", "schedule": 0.3, "args": ["Ann"]}
    with Shop(server.url, server.url, tmp_path, beat_schedule={"hello": entry}) as shop:
        shop.beats(2)
        shop.worker()
        wait_for(lambda: len(shop.journal("greet")) > 3)
        shop.app.triggers.pause("hello")
        fires = shop.app.triggers.get("hello").times_triggered
        wait_for(lambda: len(shop.journal("greet")) >= fires)
        assert len(list(shop.app.jobs.list())) == fires


def test_doctor_knows_what_an_entry_that_names_a_job_needs_and_costs(server, tmp_path):
    entry = {"task": "shop.greet", "schedule": 60, "args": ["Ann", 2, 3]}
    with Shop(server.url, server.url, tmp_path, beat_schedule={"hello": entry}) as shop:
        shop.beat()
        wait_for(lambda: list(shop.app.triggers.list()))
        doctor = shop.apexq("doctor", "--json")
        assert (doctor.wait(), "3 positional arguments" in doctor.log) == (1, True)
        assert "cost about 1,44" in doctor.log


def test_flowers_send_task_runs_a_job_on_a_worker_that_reads_only_its_queue(cluster):
    flower = Client(cluster.dashboard(FLOWER_BASIC_AUTH="ops:pw"), b"ops:pw")
    cluster.worker("--queues", "queueable")
    _, reply = flower.fetch("/api/task/send-task/Note", {})
    wait_for(lambda: cluster.journal("ended"))
    assert cluster.app.jobs.wait(json.loads(reply)["task-id"], 30).ok
