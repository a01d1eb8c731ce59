"""examples/helpdesk on real workers, with SQLite and with PostgreSQL."""

import json
import subprocess
import sys
import textwrap
from contextlib import ExitStack

import pytest

from apexq import App, JobRef
from tests.support.cluster import ROOT, Cluster
from tests.support.databases import postgres
from tests.support.http import Client
from tests.support.waiting import wait_for

EXAMPLE = ROOT / "examples/helpdesk"
PRELUDE = """
import json, os, signal
import config, django
django.setup()
from django.db import transaction
from django.test import Client
from config.celery import app
from tickets.models import *

def post(path, **form):
    return Client(SERVER_NAME="127.0.0.1").post(path, form).json()
"""
on_both = pytest.mark.parametrize(
    "project",
    ["sqlite", pytest.param("postgres", marks=pytest.mark.needs("pg_ctlcluster"))],
    indirect=True,
)


class Project(Cluster):
    def run(self, code, status=0):
        """Returns what it prints, as JSON."""
        command = [sys.executable, "-c", PRELUDE + textwrap.dedent(code)]
        done = subprocess.run(
            command, env=self.environment, cwd=self.directory, capture_output=True
        )
        assert done.returncode == status, done.stderr.decode()
        return json.loads(done.stdout or "null")

    def mails(self):
        return self.run("print(json.dumps(sorted(Mail.objects.values_list('text', flat=True))))")

    def migrate(self):
        self.run(
            "from django.core.management import call_command; call_command('migrate', verbosity=0)"
        )


@pytest.fixture
def project(server, tmp_path, request):
    with ExitStack() as running:
        database = {"HELPDESK_DB": str(tmp_path / "db")}
        if getattr(request, "param", None) == "postgres":
            database = running.enter_context(postgres())
        project = running.enter_context(Project(server.url, tmp_path, module="config.celery"))
        del project.environment["APEXQ_REDIS_URL"]
        project.environment |= {
            **database,
            "REDIS_URL": server.url,
            "PYTHONPATH": f"{EXAMPLE}:{tmp_path}",
        }
        project.app = App("helpdesk", redis_url=server.url)
        project.migrate()
        yield project


def test_the_examples_own_tests_pass():
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
    assert "2 passed" in subprocess.run(command, cwd=EXAMPLE, capture_output=True, text=True).stdout


@on_both
def test_the_example_runs_its_jobs_and_its_celery_task(project):
    project.beat()
    project.worker("--threads", "8", concurrency=None)
    job_id = project.run("""
        from datetime import timedelta
        acme = post("/organizations", name="Acme", zone="Europe/Paris")["id"]
        long_ago = app.now() - timedelta(days=40)
        stale = [Ticket(organization_id=acme, updated_at=long_ago) for _ in range(450)]
        Ticket.objects.bulk_create(stale)
        print(json.dumps(post(f"/organizations/{acme}/tickets", subject="No power")["job"]))
    """)
    app = project.app
    assert app.jobs.wait(job_id, 60).ok
    assert app.jobs.wait(app.triggers.run_now("Close stale tickets of 1"), 60).ok
    expected = ["Closed 450 stale tickets.", "We have your ticket: No power"]
    wait_for(lambda: project.mails() == expected)
    assert app.triggers.get("Monday's report").next_fire_time.weekday() == 0


@on_both
@pytest.mark.parametrize("pool", [("-c", "1"), ("--threads", "4")], ids=["processes", "threads"])
def test_an_async_job_that_fails_is_rolled_back(project, pool):
    (project.directory / "more.py").write_text(
        textwrap.dedent("""
        from config.celery import app

        @app.future
        async def write(text: str):
            from tickets.models import Mail
            await Mail.objects.acreate(text=text)
            assert text == "kept"
        """)
    )
    project.module = "more"
    project.worker(*pool, concurrency=None)
    for text in ("dropped", "kept"):
        project.app.jobs.wait(project.app.enqueue(JobRef("write", {"text": text})), 60)
    assert project.mails() == ["kept"]


@on_both
def test_a_job_exists_once_if_and_only_if_its_transaction_commits(project, server):
    project.run("""Organization.objects.create(name="Acme", zone="UTC")""")
    opening = """
        with transaction.atomic():
            {before}
            post("/organizations/1/tickets", subject={subject!r})
            {after}
    """
    die = "transaction.on_commit(lambda: os.kill(os.getpid(), signal.SIGKILL))"
    project.run(opening.format(before=die, subject="killed before the send", after=""), -9)
    project.run(
        opening.format(before="", subject="rolled back", after="transaction.set_rollback(True)")
    )
    server.stop()
    project.run(opening.format(before="", subject="in an outage", after=""))
    server.start()
    dying = "from apexq.django.adapter import AliasTables as tables; "
    dying += "tables.delete_unsent = lambda *_: os.kill(os.getpid(), 9)"
    project.run(opening.format(before=dying, subject="killed after the send", after=""), -9)

    project.run("""
        from apexq.django.models import Unsent
        Unsent.objects.update(created_at="2020-01-01T00:00Z")
    """)
    doctor = project.apexq("doctor", "--json")
    assert (doctor.wait(), "3 jobs unsent" in doctor.log) == (1, True)
    dashboard = Client(project.dashboard())
    assert dashboard.metrics()["apexq_outbox_oldest_seconds",] > 86400

    project.beats(2)
    project.worker()
    wait_for(lambda: dashboard.metrics()["apexq_outbox_waiting",] == 0)
    jobs = [project.app.jobs.wait(each.id, 60) for each in project.app.jobs.list()]
    assert [(each.ok, each.attempts) for each in jobs] == [(True, 1)] * 3
    assert [each.partition(": ")[2] for each in project.mails()] == [
        "in an outage",
        "killed after the send",
        "killed before the send",
    ]


def test_django_celery_beats_tasks_are_imported_and_then_fire(project):
    (project.directory / "with_beat.py").write_text(
        "from config.settings import *\nINSTALLED_APPS += ['django_celery_beat']"
    )
    project.environment["DJANGO_SETTINGS_MODULE"] = "with_beat"
    project.migrate()
    project.run("""
        from datetime import timedelta
        from django_celery_beat.models import *

        def task(name, **fields):
            PeriodicTask.objects.create(name=name, task="tickets.tasks.send_mail", args=json.dumps([name]), **fields)

        often = IntervalSchedule.objects.create(every=1, period="seconds")
        task("often", interval=often)
        task("off", interval=often, enabled=False)
        task("once", interval=often, one_off=True)
        task("nightly", crontab=CrontabSchedule.objects.create(minute="30", hour="2", timezone="Asia/Tokyo"))
        task("clocked", one_off=True, clocked=ClockedSchedule.objects.create(clocked_time=app.now() + timedelta(days=9)))
        task("dawn", solar=SolarSchedule.objects.create(event="sunrise", latitude=1, longitude=1))
    """)  # noqa: E501
    app = project.app
    assert project.apexq("import-periodic-tasks", "--dry-run").wait() == 1
    assert not list(app.triggers.list())
    for said in ("At 02:30, every day (Asia/Tokyo)", "It was imported before"):
        command = project.apexq("import-periodic-tasks", COLUMNS="200")
        assert (command.wait(), said in command.log, "solar" in command.log) == (1, True, True)
    states = {each.name: each.state for each in app.triggers.list()}
    assert states == {
        "off": "PAUSED",
        **dict.fromkeys(["often", "once", "nightly", "clocked"], "WAITING"),
    }

    del project.environment["DJANGO_SETTINGS_MODULE"]
    project.beat()
    project.worker()
    wait_for(lambda: project.mails().count("often") >= 3)
    assert [each for each in project.mails() if each != "often"] == ["once"]


@pytest.mark.needs("pg_ctlcluster")
@pytest.mark.parametrize("project", ["postgres"], indirect=True)
@pytest.mark.slow
def test_a_dropped_connection_fails_only_the_step_that_met_it(project):
    (project.directory / "more.py").write_text(
        textwrap.dedent("""
        from asgiref.sync import sync_to_async
        from django.conf import settings
        from config.celery import app

        app.middleware.clear()
        settings.DATABASES["default"]["CONN_MAX_AGE"] = None

        @app.future
        def query(drops: bool):
            from django.db import connection
            statement = "SELECT pg_terminate_backend(pg_backend_pid())" if drops else "SELECT 1"
            connection.cursor().execute(statement)

        @app.future
        async def query_async(drops: bool):
            await sync_to_async(query)(drops)
        """)
    )
    app, project.module = project.app, "more"
    for pool in (("-c", "1"), ("--threads", "1")):
        plan = [(name, number == 2) for name in ("query", "query_async") for number in range(10)]
        ids = app.enqueue_many(JobRef(name, {"drops": drops}) for name, drops in plan)
        worker = project.worker(*pool, concurrency=None)
        assert [app.jobs.wait(each, 60).ok for each in ids] == [not drops for _, drops in plan]
        worker.terminate()


@pytest.mark.needs("pg_ctlcluster")
@pytest.mark.parametrize("project", ["postgres"], indirect=True)
def test_a_copy_after_a_checkpoint_rolls_back_with_its_step(project):
    project.run("""
        import apexq
        from apexq_testkit import Harness
        from django.db import connection

        @app.future(retries=1)
        def load():
            ctx, cursor = apexq.current(), connection.cursor()
            for page in range(ctx.resume_from or 0, 2):
                with cursor.copy("COPY tickets_mail (text) FROM STDIN") as copy:
                    copy.write_row([page])
                assert page == 0 or ctx.attempt > 1
                ctx.checkpoint(page + 1)

        with Harness(app, raise_errors=False) as harness:
            load.enqueue()
            harness.advance("1m")
    """)
    assert project.mails() == ["0", "1"]
