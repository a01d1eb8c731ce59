from collections import Counter
from itertools import pairwise

import pytest
from celery import Celery

from apexq import App, FixedDelay, FixedRate, InvalidSettings
from apexq.integrations.celery import verify
from tests.support.cluster import Cluster
from tests.support.waiting import wait_for


def test_a_fixed_delay_goes_on_after_its_worker_is_killed_in_mid_run(cluster):
    cluster.configure('lease = "3s"')
    cluster.beat()
    worker = cluster.worker()
    cluster.app.schedule("Delay", FixedDelay("2s"), cluster.jobs.Tick(gate="go"))
    wait_for(lambda: cluster.journal("tick"))
    worker.kill()
    (cluster.directory / "go").touch()
    cluster.worker()

    first, second = wait_for(lambda: len(done := cluster.journal("tock")) == 2 and done)
    assert (first["attempt"], second["attempt"]) == (2, 1)
    assert second["at"] - first["at"] >= 2


def test_skip_never_runs_two_at_once_while_beats_restart(cluster):
    beats = cluster.beats(2)
    cluster.worker(concurrency=3)
    cluster.app.schedule("Slow", FixedRate("400ms"), cluster.jobs.Tick(seconds=1.4), overlap="skip")
    for turn in range(4):
        beats[turn % 2].terminate()
        beats[turn % 2] = cluster.beat()
        wait_for(lambda turn=turn: len(cluster.journal("tock")) > turn)

    events = [entry["event"] for entry in cluster.journal()]
    assert all(before != after for before, after in pairwise(events))
    assert cluster.app.triggers.get("Slow").times_missed >= 9


def test_a_beat_rereads_its_file_and_a_broken_one_stops_a_starting_process(cluster):
    toml = cluster.directory / "apexq.toml"
    beat = cluster.beat()
    toml.write_text('[schedules.tick]\njob = "Tick"\nhourly = true')
    wait_for(lambda: list(cluster.app.triggers.list()))

    toml.write_text('[schedules.tick]\njob = "Tik"\nhourly = true')
    wait_for(lambda: "event=config.rejected" in beat.log)
    assert [trigger.name for trigger in cluster.app.triggers.list()] == ["tick"]
    for service in ("beat", "worker"):
        process = cluster.apexq(service)
        assert process.wait() == 1
        assert f"{toml} or the environment, schedules.tick" in process.log
        assert "Did you mean 'Tick'?" in process.log
        assert "Traceback" not in process.log


EXISTING_APP = """
import json, os, time
from celery import Celery
from celery.schedules import crontab
from apexq import App

celery = Celery("legacy", broker=os.environ["APEXQ_REDIS_URL"])
celery.conf.update(
    task_acks_late=True,
    task_time_limit=1,
    timezone="Asia/Tokyo",
    broker_transport_options={"global_keyprefix": "legacy:"},
    task_routes={"ping": {"queue": "pings"}},
    beat_schedule={
        "ping": {"task": "ping", "schedule": 0.2, "args": [7], "kwargs": {"word": "hi"},
                 "options": {"priority": 3, "expires": 60}},
        "weekly": {"task": "ping", "schedule": crontab(minute=30, hour=7, day_of_week="sun")},
    },
)

@celery.task(name="ping", bind=True)
def ping(self, number, word):
    priority = self.request.delivery_info["priority"]
    with open(os.environ["JOURNAL"], "a") as journal:
        print(json.dumps({"event": f"{word} {number} {priority}"}), file=journal)

app = App("crm", celery=celery)

@app.scheduled(fixed_rate="1h")
def slower_than_the_apps_time_limit():
    time.sleep(2.5)
"""


def test_an_existing_app_keeps_its_tasks_and_its_schedule_fires_once(server, tmp_path):
    (tmp_path / "legacy.py").write_text(EXISTING_APP)
    with Cluster(server.url, tmp_path, module="legacy") as cluster:
        app = cluster.app
        cluster.beats(3)
        cluster.worker("--queues", "pings,schedulable")
        wait_for(lambda: len(cluster.journal()) >= 5)
        cluster.lock_holder().terminate()
        taken_over_at = len(cluster.journal())
        wait_for(lambda: len(cluster.journal()) >= taken_over_at + 5)
        app.triggers.pause("ping")
        fires = app.triggers.get("ping").times_triggered
        wait_for(lambda: len(cluster.journal()) >= fires)
        job = app.jobs.wait(next(app.jobs.list()).id, timeout=60)

        assert (job.ok, job.attempts) == (True, 1)
        assert Counter(entry["event"] for entry in cluster.journal()) == {"hi 7 3": fires}
        weekly = app.triggers.get("weekly").next_fire_time
        assert f"{weekly:%a %H:%M %Z}" == "Sun 07:30 JST"
        assert app.usage().scheduled_jobs.used == 1


def test_an_existing_app_with_another_scheduler_is_refused_with_the_reason():
    celery = Celery(set_as_current=False)
    celery.conf.beat_scheduler = "redbeat.RedBeatScheduler"
    with pytest.raises(InvalidSettings, match="would never fire"):
        verify(App("crm", celery=celery).celery)


def test_an_existing_app_keeps_its_settings_and_lends_its_broker():
    celery = Celery(broker="redis://cache:6380/3", set_as_current=False)
    celery.conf.update(worker_disable_prefetch=False, task_default_queue="work")
    app = App("crm", celery=celery)
    assert (app.celery, str(app.address)) == (celery, "redis://cache:6380/3")
    assert (celery.conf.worker_disable_prefetch, celery.conf.task_default_queue) == (False, "work")
