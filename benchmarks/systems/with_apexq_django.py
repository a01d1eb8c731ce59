"""The work of with_apexq_rows.py, through Django."""

import django
from django.conf import settings
from django.core.management import call_command
from django.db import connection, transaction

from apexq import App
from apexq import django as apexq_django
from benchmarks.systems import REDIS_URL

APEXQ = ["apexq", "-A", __name__]
WORKER = [*APEXQ, "worker", "--concurrency", "2", "--loglevel", "warning"]
BEAT = [*APEXQ, "beat", "--loglevel", "warning"]

# libpq's own variables say where the server is.
database = {"ENGINE": "django.db.backends.postgresql", "NAME": "postgres", "CONN_MAX_AGE": 600}
settings.configure(INSTALLED_APPS=["apexq.django"], DATABASES={"default": database})
django.setup()

limits = {"daily_executions": 10**9}
app = App("bench", redis_url=REDIS_URL, limits=limits, middleware=[apexq_django.atomic_step])


@app.future
def insert(number: int):
    with connection.cursor() as cursor:
        cursor.execute("INSERT INTO ledger (number) VALUES (%s)", [number])


@app.future
def nothing():
    pass


def create_tables():
    call_command("migrate", verbosity=0)


def insert_directly(count):
    for number in range(count):
        with transaction.atomic():
            insert(number)


def enqueue_on_commit(count):
    for number in range(count):
        with transaction.atomic():
            insert(number)
            job_id = apexq_django.enqueue_on_commit(app, nothing.job())
    assert app.jobs.wait(job_id).ok


def run_inserts(count):
    assert app.jobs.wait(app.enqueue_many(map(insert.job, range(count)))[-1]).ok
