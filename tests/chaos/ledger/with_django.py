"""The ledger through `apexq.django`."""

import os
from contextlib import contextmanager
from functools import partial
from urllib.parse import urlsplit

import django
from asgiref.sync import sync_to_async
from django.conf import settings
from django.core.management import call_command
from django.db import close_old_connections, connections, transaction

from apexq import App
from apexq.django import atomic_step, enqueue_on_commit

URL = urlsplit(os.environ["LEDGER_URL"])
KIND = URL.scheme.partition("+")[0].replace("sqlite", "sqlite3")
if KIND == "mysql":
    import pymysql

    pymysql.install_as_MySQLdb()
DATABASE = {
    "ENGINE": f"django.db.backends.{KIND}",
    "NAME": URL.path[1:],
    "USER": URL.username,
    "HOST": URL.hostname,
    "PORT": URL.port,
    "CONN_MAX_AGE": None,
}


class Router:
    def db_for_write(self, model, **hints):
        return "ledger"


# As in a project that routes every model, and so leaves the default database empty.
ALIAS = "ledger" if os.environ.get("LEDGER_IS_ROUTED") else "default"
settings.configure(
    DATABASES={"default": {}} | {ALIAS: DATABASE},
    DATABASE_ROUTERS=[Router()] * (ALIAS != "default"),
    INSTALLED_APPS=["apexq.django"],
)
django.setup()

app = App("crm", middleware=[atomic_step])


def write(entry):
    with connections[ALIAS].cursor() as cursor:
        cursor.execute("INSERT INTO ledger (entry) VALUES (%s)", [entry])


write_async = sync_to_async(write)


@contextmanager
def request(entry):
    """Gives the function that enqueues a job with the request's commit."""
    close_old_connections()
    with transaction.atomic(ALIAS):
        write(entry)
        yield partial(enqueue_on_commit, app)


def create_tables():
    call_command("migrate", database=ALIAS, verbosity=0)
