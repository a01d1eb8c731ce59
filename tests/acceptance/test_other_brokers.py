"""An adopted Celery app whose broker is not the store."""

from collections import Counter
from contextlib import ExitStack

import pytest
from celery import Celery, chord

from apexq import App, JobRef
from apexq.store.local_server import DURABLE, LocalServer
from tests.support.adopted import Shop
from tests.support.http import Client
from tests.support.rabbitmq import RabbitMQ
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow

RABBITMQ = pytest.param("rabbitmq", marks=[pytest.mark.needs("rabbitmq-server"), pytest.mark.slow])
POOLS = {"processes": ("-c", "2"), "threads": ("--threads", "20")}
OFTEN = {"often": {"task": "ping", "schedule": 0.3, "args": ["periodic"]}}


@pytest.fixture(params=["redis", RABBITMQ])
def broker(request, tmp_path):
    if request.param == "redis":
        server = LocalServer(tmp_path / "broker", options=DURABLE)
    else:
        server = RabbitMQ(tmp_path / "broker")
    with server:
        yield server


@pytest.fixture
def open_shop(server, broker, tmp_path):
    with ExitStack() as running:
        yield lambda **settings: running.enter_context(
            Shop(server.url, broker.url, tmp_path, **settings)
        )


def wait_for_more(shop, event, count=3):
    before = len(shop.journal(event))
    wait_for(lambda: len(shop.journal(event)) >= before + count, 90, f"more of {event}")


def test_one_worker_runs_tasks_a_chord_a_schedule_and_jobs_and_flower_sees_them(open_shop, server):
    shop = open_shop(backend=server.url, beat_schedule=OFTEN)
    app, client = shop.app, shop.client
    flower = Client(shop.dashboard(FLOWER_BASIC_AUTH="ops:pw"), b"ops:pw")
    worker = shop.worker("--task-events")
    wait_for(lambda: flower.json("/api/workers?refresh=1&status=1"))
    shop.beats(2)

    parts = [client.signature("double", [number]) for number in range(5)]
    assert chord(parts, client.signature("total"), app=client).delay().get(60) == 20
    assert app.jobs.wait(app.execute_batch(shop.jobs.Numbers(count=500)), 60).ok
    assert app.jobs.wait(client.send_task("shop.greet", ["Ann"]).get(60), 60).ok
    wait_for_more(shop, "periodic")
    shop.lock_holder().terminate()
    wait_for_more(shop, "periodic")
    app.triggers.pause("often")
    fires = app.triggers.get("often").times_triggered
    wait_for(lambda: len(shop.journal("periodic")) >= fires)
    assert len({each["id"] for each in shop.journal("periodic")}) == fires
    assert len(shop.journal("periodic")) == fires

    def succeeded():
        tasks = flower.json("/api/tasks").values()
        return Counter(task["name"] for task in tasks if task["state"] == "SUCCESS")

    expected = {"double": 5, "total": 1, "ping": fires, "Numbers": 5, "Note": 1, "shop.greet": 1}
    wait_for(lambda: succeeded() == expected, what=expected)
    queues = {each["name"] for each in flower.json("/api/queues/length")["active_queues"]}
    assert {"celery", "crm.batch"} <= queues
    doctor = shop.apexq("doctor")
    assert (doctor.wait(), "answers" in doctor.log, "guest:guest" in doctor.log) == (0, True, False)
    assert "Traceback" not in worker.log


@pytest.mark.parametrize("pool", POOLS)
def test_each_kind_of_work_goes_on_while_the_others_server_is_down(open_shop, server, broker, pool):
    shop = open_shop(beat_schedule=OFTEN, task_default_queue="work")
    app, client = shop.app, shop.client
    processes = [shop.beat(), shop.worker("--task-events", *POOLS[pool], concurrency=None)]
    app.schedule("Tick", "* * * * * ?", shop.jobs.Tick())
    wait_for_more(shop, "periodic")

    broker.stop()
    ids = app.enqueue_many([shop.jobs.Note()] * 200)
    assert all(app.jobs.wait(each, 60).ok for each in ids)
    wait_for_more(shop, "tick", 2)
    doctor = shop.apexq("doctor")
    assert (doctor.wait(), "Jobs go on without it" in doctor.log) == (1, True)
    assert app.triggers.get("often").times_missed
    broker.start()
    wait_for_more(shop, "periodic")

    server.stop()
    held = [client.send_task("shop.greet", [str(number)]).id for number in range(30)]
    for _ in range(30):
        client.send_task("ping")
    wait_for(lambda: len(shop.journal("ping")) == 30, 60)
    server.start()
    wait_for(lambda: len(shop.journal("greet")) == 30, 60)
    assert all(app.jobs.wait(each, 60).ok for each in held)
    assert all(process.is_running for process in processes)


def test_jobs_go_on_while_the_broker_connects_and_then_refuses(server, tmp_path):
    with (
        LocalServer(tmp_path / "broker") as broker,
        Shop(server.url, broker.url, tmp_path) as shop,
    ):
        worker, raw = shop.worker(), shop.raw.from_url(broker.url)
        raw.config_set("min-replicas-to-write", 1)
        raw.client_kill_filter(_type="normal")
        wait_for(lambda: worker.log.count("NOREPLICAS") > 1)
        assert all(shop.app.jobs.wait(shop.app.enqueue(shop.jobs.Note()), 30).ok for _ in range(3))


def test_an_entry_that_the_broker_refuses_waits_and_holds_up_no_other(server, tmp_path):
    entries = {
        name: {"task": "ping", "schedule": 0.3, "args": [name], "options": {"queue": name}}
        for name in "ab"
    }
    with (
        LocalServer(tmp_path / "broker") as broker,
        Shop(server.url, broker.url, tmp_path, beat_schedule=entries) as shop,
    ):
        raw = shop.raw.from_url(broker.url)
        raw.set("a", "not a list")
        beat = shop.beat()
        wait_for(lambda: raw.llen("b") > 5)
        assert 0 < beat.log.count("celery_entry.not_sent") < 100
        assert shop.app.triggers.get("a").times_triggered == 1
        raw.delete("a")
        wait_for(lambda: raw.llen("a") > 1)


def test_a_revoke_reaches_a_job_whose_message_waits_for_the_store(open_shop, server):
    shop = open_shop()
    worker = shop.worker()
    server.stop()
    first = shop.client.send_task("Note", countdown=3600).id
    wait_for(lambda: "relay.waiting" in worker.log)
    shop.client.control.revoke(first, reply=True, limit=1, timeout=30)
    last = shop.client.send_task("Note").id
    server.start()
    wait_for(lambda: shop.journal("ended"))
    assert [job.id for job in shop.app.jobs.list() if job.status != "Aborted"] == [last]


def test_a_worker_starts_with_either_server_down(open_shop, server, broker):
    shop = open_shop()
    shop.client.send_task("ping")
    server.stop()
    worker = shop.worker()
    wait_for(lambda: shop.journal("ping"))
    assert worker.terminate() == 0

    server.start()
    broker.stop()
    worker = shop.apexq("worker", "-c", "1")
    ids = [shop.app.jobs.wait(shop.app.enqueue(shop.jobs.Note()), 60).ok for _ in range(3)]
    assert ids == [True] * 3
    assert worker.terminate() == 0


@pytest.mark.parametrize("prefetch", [4, 1000])
def test_neither_kind_of_work_starves_the_other(open_shop, prefetch):
    shop = open_shop(worker_prefetch_multiplier=prefetch)
    shop.app.enqueue_many([shop.jobs.Tick(seconds=0.005)] * 3000)
    for _ in range(300):
        shop.client.send_task("ping", kwargs={"seconds": 0.005})
    shop.worker(concurrency=1)
    wait_for(lambda: len(shop.journal("ping")) == 300, 90)
    events = [entry["event"] for entry in shop.journal()]
    meanwhile = events[events.index("ping") : len(events) - events[::-1].index("ping")]
    assert 100 < meanwhile.count("tick") < 2500


@pytest.mark.slow
@pytest.mark.needs("rabbitmq-server")
def test_quorum_queues_work_and_rabbitmq_never_hears_of_apexqs_queues(server, tmp_path):
    quorum = {
        "task_default_queue_type": "quorum",
        "task_default_exchange_type": "topic",
        "broker_transport_options": {"confirm_publish": True},
    }
    with (
        RabbitMQ(tmp_path / "broker") as broker,
        Shop(server.url, broker.url, tmp_path, **quorum) as shop,
    ):
        worker = shop.worker(
            "--threads", "20000", concurrency=None
        )  # more prefetch than AMQP allows
        shop.client.send_task("shop.greet", ["Ann"])
        shop.client.send_task("ping")
        wait_for(lambda: shop.journal("greet") and shop.journal("ping"))
        assert "direct exchange" not in worker.log
        with shop.client.connection_for_read() as connection:
            for name in ("crm.batch", "crm.queueable"):
                with pytest.raises(connection.channel_errors, match="NOT_FOUND"):
                    connection.default_channel.queue_declare(name, passive=True)


@pytest.mark.parametrize("pool", ["prefork", "solo", "threads"])
def test_a_broker_that_has_no_event_loop(server, tmp_path, pool):
    folders = dict.fromkeys(["data_folder_in", "data_folder_out"], str(tmp_path / "messages"))
    (tmp_path / "messages").mkdir()
    options = folders | {"control_folder": str(tmp_path / "control"), "polling_interval": 0.05}
    settings = {"broker_transport_options": options, "worker_enable_remote_control": False}
    with Shop(server.url, "filesystem://", tmp_path, **settings) as shop:
        worker = shop.worker("--pool", pool, concurrency=1)
        shop.client.send_task("ping")
        shop.client.send_task("shop.greet", ["Ann"])
        assert shop.app.jobs.wait(shop.app.execute_batch(shop.jobs.Numbers(count=2000)), 60).ok
        wait_for(lambda: shop.journal("greet") and shop.journal("ping"))
        assert worker.terminate() == 0


def test_the_store_is_redis_url_and_else_a_broker_that_is_redis(server):
    def address(broker, **settings):
        return str(
            App("crm", celery=Celery(broker=broker, set_as_current=False), **settings).address
        )

    assert address("amqp://rabbit") == "redis://127.0.0.1:6379/0"
    assert address("redis://cache/3") == "redis://cache:6379/3"
    assert address("redis://cache/3", redis_url=server.url) == server.url
    late = Celery(set_as_current=False)
    app = App("crm", celery=late)
    late.conf.update(timezone=late.conf.timezone, broker_url="redis://cache/4")
    assert str(app.address) == "redis://cache:6379/4"
    # A producer never needs the broker.
    celery = Celery(broker="sqs://", set_as_current=False)
    assert App("crm", celery=celery, redis_url=server.url).enqueue(JobRef("Note"))
