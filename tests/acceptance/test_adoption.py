"""apexq in, or beside, a Celery app that a program already has."""

import subprocess
import sys
import textwrap
from itertools import pairwise

import kombu
import pytest
import redis
import trustme
from celery import Celery

from apexq import App, CronError, FixedRate, InvalidSettings, JobRef
from apexq.store.local_server import THROWAWAY, LocalServer, free_port
from apexq_testkit import Harness
from tests.support.cluster import ROOT, Cluster
from tests.support.waiting import wait_for

PROJECT = """
import os
from datetime import timedelta
from celery import Celery, schedules
from apexq import App

celery = Celery("proj")
celery.config_from_object("proj.config")
celery.autodiscover_tasks(["proj"])
app = App("crm", celery=celery)
assert not celery.configured


class EverySoOften(schedules.BaseSchedule):
    def is_due(self, last_run_at):
        left = 0.5 - (self.now() - last_run_at).total_seconds()
        return schedules.schedstate(left <= 0, left if left > 0 else 0.5)


@celery.on_after_configure.connect
def add_them(sender, **_):
    sender.add_periodic_task(0.3, celery.signature("mark", ["handler"]), name="Handler")
    sender.add_periodic_task(EverySoOften(), celery.signature("mark", ["own"]), name="Own")
"""
TASKS = """
import time
from proj.celery import app, celery

@celery.task(name="mark")
def mark(name):
    with open(name, "a") as file:
        file.write(f"{time.time()}\\n")

@app.future(queue="found")
def discovered():
    mark.delay("from a job")
"""


@pytest.fixture
def project(server, tmp_path):
    write(tmp_path, {"proj/__init__.py": "", "proj/celery.py": PROJECT, "proj/tasks.py": TASKS})
    write(tmp_path, {"proj/config.py": f"broker_url = {server.url!r}"})
    with Cluster(server.url, tmp_path, module="proj.celery") as cluster:
        del cluster.environment["APEXQ_REDIS_URL"]
        yield cluster


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text))


def celery_command(cluster, *arguments):
    return cluster.spawn(sys.executable, "-m", "celery", "-A", "proj", *arguments)


def marks(cluster, name):
    path = cluster.directory / name
    return [float(line) for line in path.read_text().split()] if path.exists() else []


def test_celerys_own_command_runs_it_with_every_kind_of_periodic_task(project):
    celery_command(project, "worker", "-c", "1")
    for _ in range(2):
        celery_command(project, "beat")
    wait_for(lambda: len(marks(project, "own")) > 5 and marks(project, "handler"), 60)
    fires = sorted(run.scheduled_for for run in project.app.triggers.runs("Own"))
    assert min((later - earlier).total_seconds() for earlier, later in pairwise(fires)) >= 0.499
    assert len(marks(project, "own")) <= project.app.triggers.get("Own").times_triggered

    enqueue = project.apexq("enqueue", "discovered", "--watch")
    assert enqueue.wait() == 0, enqueue.log
    wait_for(lambda: marks(project, "from a job"))
    doctor = project.apexq("doctor")
    assert (doctor.wait(), "queue found" in doctor.log) == (0, True)


def test_a_beat_with_another_scheduler_or_an_emptied_file_is_refused(project):
    beat = celery_command(project, "beat", "--scheduler", "celery.beat:Scheduler")
    assert (beat.wait(), "would never fire" in beat.log) == (1, True)
    (project.directory / "apexq.toml").write_text("")
    beat = project.apexq("beat")
    assert (beat.wait(), "leave a comment in it" in beat.log) == (1, True)


def test_sentry_crons_hears_of_an_entry(project):
    hearing = """
    import sentry_sdk
    from sentry_sdk.integrations.celery import CeleryIntegration

    class Notes(sentry_sdk.Transport):
        def capture_envelope(self, envelope):
            with open("envelopes", "ab") as file:
                file.write(envelope.serialize())

    crons = CeleryIntegration(monitor_beat_tasks=True)
    sentry_sdk.init("http://key@127.0.0.1:1/1", transport=Notes, integrations=[crons])
    broker_url = {!r}
    beat_schedule = {{"Minutely": {{"task": "mark", "args": ["m"], "schedule": 60}}}}
    """
    write(project.directory, {"proj/config.py": hearing.format(project.url)})
    project.beat()
    project.worker()
    project.app.triggers.reschedule("Minutely", FixedRate("500ms"))
    envelopes = project.directory / "envelopes"
    wait_for(lambda: envelopes.exists() and '"status":"ok"' in envelopes.read_text())
    assert '"monitor_slug":"Minutely"' in envelopes.read_text()
    assert "apexq.turn" not in envelopes.read_text()


@pytest.mark.parametrize("pool", [("-c", "1"), ("--threads", "2")], ids=["processes", "threads"])
def test_a_shared_task_goes_to_the_programs_separate_celery_app(server, tmp_path, pool):
    beside = """
    from celery import Celery, shared_task
    from apexq import App

    theirs = Celery("theirs")
    app = App("crm")

    @shared_task
    def ping(): ...

    @app.future
    def calls_it():
        ping.delay()
    """
    write(tmp_path, {"beside.py": beside})
    other_database = server.url.removesuffix("0") + "1"
    with Cluster(server.url, tmp_path, module="beside") as cluster:
        cluster.worker(*pool, concurrency=None, CELERY_BROKER_URL=other_database)
        assert cluster.app.jobs.wait(cluster.app.enqueue(JobRef("calls_it")), 30).ok
        assert cluster.raw.from_url(other_database).llen("celery") == 1
        assert not cluster.raw.exists("crm.celery")


def test_an_adopted_app_runs_as_the_acl_user_of_the_docs(tmp_path):
    page = (ROOT / "docs/how-to/redis.md").read_text()
    rules = " ".join([line for line in page.splitlines() if line.startswith("~")][:2]).split()
    options = [*THROWAWAY, "--user", "default", "off", "--user", "crm", "on", ">word", *rules]
    write(tmp_path, {"proj/__init__.py": "", "proj/celery.py": PROJECT, "proj/tasks.py": TASKS})
    with LocalServer(tmp_path / "redis", options=options) as server:
        url = server.url.replace("//", "//crm:word@")
        write(tmp_path, {"proj/config.py": f"broker_url = result_backend = {url!r}"})
        with Cluster(url, tmp_path, module="proj.celery") as cluster:
            processes = [cluster.beat(), cluster.worker("--task-events")]
            wait_for(lambda: marks(cluster, "handler"))
            assert celery_command(cluster, "inspect", "ping").wait() == 0
            assert not any("permission" in each.log.lower() for each in processes)


class Credentials(redis.CredentialProvider):
    def get_credentials(self):
        return "default", "w&rd"


@pytest.mark.needs("redis-server")  # the embedded one has no TLS
def test_it_connects_however_celery_does(tmp_path):
    authority, port, ca = trustme.CA(), free_port(), str(tmp_path / "ca.pem")
    authority.cert_pem.write_to_path(ca)
    pem = tmp_path / "server.pem"
    authority.issue_cert("elsewhere.example").private_key_and_cert_chain_pem.write_to_path(pem)
    options = [*THROWAWAY, "--tls-port", str(port), "--tls-auth-clients", "no"]
    options += ["--tls-cert-file", str(pem), "--tls-key-file", str(pem), "--requirepass", "w&rd"]
    trusting = {"ssl_ca_certs": ca, "ssl_cert_reqs": "required", "ssl_check_hostname": False}
    in_url = (
        f"rediss://127.0.0.1:{port}/0?ssl_ca_certs={ca}&ssl_cert_reqs=required"
        f"&ssl_check_hostname=false&credential_provider={__name__}.Credentials"
    )
    plain = f"redis://:w&rd@127.0.0.1:{port}/0"
    takes_providers = kombu.VERSION >= (5, 6, 1)
    with LocalServer(tmp_path / "redis", options=options):
        for settings in (
            {"broker_url": plain, "broker_use_ssl": trusting},
            {"broker_url": plain, "broker_use_ssl": {"ssl_cert_reqs": "none"}},
            *[{"broker_url": in_url}] * takes_providers,
        ):
            celery = Celery(set_as_current=False)
            celery.conf.update(settings)
            assert App("crm", celery=celery).enqueue(JobRef("Note"))
        assert len(list(App("crm", redis_url=in_url).jobs.list())) == 2 + takes_providers
    if not takes_providers:
        with pytest.raises(InvalidSettings, match=r"Install kombu 5\.6\.1"):
            _ = App("crm", redis_url=in_url).celery


def adopting(**settings):
    celery = Celery(broker="redis://127.0.0.1:1/0", set_as_current=False)
    celery.conf.timezone = "Europe/Paris"
    return App("crm", celery=celery, **settings)


def test_a_cron_that_could_mean_either_apps_zone_is_refused():
    with Harness(app := adopting()):
        with pytest.raises(CronError, match=r"Europe/Paris.*zone=.*timezone"):
            app.schedule("Nightly", "@daily", JobRef("Note"))
        app.schedule("Nightly", "@daily", JobRef("Note"), zone="UTC")
        app.schedule("Often", FixedRate("1h"), JobRef("Note"))
    app.scheduled(hour_of_day=2, name="declared")(lambda: None)
    with pytest.raises(InvalidSettings, match="Europe/Paris"):
        app.timetable.declarations(app.settings, "")
    with Harness(app := adopting(timezone="UTC")):
        app.schedule("Nightly", "@daily", JobRef("Note"))


def test_the_harness_keeps_celerys_tasks_from_the_broker():
    app = adopting()

    @app.celery.task(name="mail", shared=False)
    def mail(to): ...

    with Harness(app) as harness:
        app.future(name="job")(lambda: mail.delay("ann").id).enqueue()
        harness.drain()
    assert harness.celery_tasks == [("mail", ("ann",), {})]
    assert "send_task" not in vars(app.celery)


def test_a_producer_imports_nothing_that_it_does_not_use(server):
    unused = {"celery", "django", "sentry_sdk", "apexq.schedules.cron.fields"}
    program = (
        f"import sys, apexq; apexq.App('crm', redis_url={server.url!r}).enqueue(apexq.JobRef('a'));"
        f"print([*sys.modules.keys() & {unused}])"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"
