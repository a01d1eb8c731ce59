"""Jobs that commit with your data. A row is deleted only once Redis has its job.

A job has its id from the start, so sending a row twice makes one job. That is all that keeps the
sender and any number of sweepers out of each other's way.
"""

import math
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from weakref import WeakKeyDictionary

from django.db import DatabaseError, connections, router, transaction
from django.db.models import Count, Min, QuerySet
from django.utils import timezone
from pydantic_core import from_json, to_json

from apexq.app import App
from apexq.django.models import Unsent
from apexq.errors import LimitExceeded, ScriptFailed, StoreUnavailable
from apexq.logs import EventLog
from apexq.records import OutboxHealth
from apexq.store import Store
from apexq.store.connection import patience
from apexq.store.jobs import EnqueueCall

log = EventLog("apexq.django")

_ERRORS_OF_A_BAD_ROW = (ValueError, KeyError, TypeError, ScriptFailed)
_PAGE = 100
_REST_SECONDS = 10  # so that a Redis that hangs holds up one request, and not each
_asked_again_at: dict[str, float] = {}
_resting_until: WeakKeyDictionary[Store, float] = WeakKeyDictionary()
databases_used: WeakKeyDictionary[Store, set[str]] = WeakKeyDictionary()  # for the test kit


def put(app: App, call: EnqueueCall, alias: str) -> None:
    row = Unsent.objects.using(alias).create(app=app.name, call=to_json(call).decode())
    transaction.on_commit(lambda: _send_at_once(app, alias, row), using=alias)
    if store := vars(app).get("store"):
        databases_used.setdefault(store, set()).add(alias)


def sweep(app: App, alias: str) -> None:
    after = 0
    while page := list(_rows(app, alias).filter(pk__gt=after).order_by("pk")[:_PAGE]):
        after = page[-1].pk
        try:
            _send(app, alias, page)
        except (*_ERRORS_OF_A_BAD_ROW, LimitExceeded):
            _send_each(app, alias, page)


def aliases() -> list[str]:
    """The databases that may have an outbox."""
    return [
        alias
        for alias, settings in connections.settings.items()
        if router.allow_migrate_model(alias, Unsent)
        and not (settings["TEST"]["MIRROR"] or settings["ENGINE"].endswith(".dummy"))
    ]


def health(app: App) -> OutboxHealth:
    waiting, oldest_seconds = 0, 0.0
    for alias in aliases():
        with on_a_healthy_connection(alias):
            if has_outbox(alias):
                found = _rows(app, alias).aggregate(rows=Count("pk"), oldest=Min("created_at"))
                waiting += found["rows"]
                age = (timezone.now() - (found["oldest"] or timezone.now())).total_seconds()
                oldest_seconds = max(oldest_seconds, age)
    return OutboxHealth(waiting, oldest_seconds)


def has_outbox(alias: str) -> bool:
    """Not a database without the table, and not a read replica. A no stands for a minute."""
    if time.monotonic() >= _asked_again_at.get(alias, 0):
        _asked_again_at[alias] = math.inf if _can_delete_rows(alias) else time.monotonic() + 60
    return _asked_again_at[alias] == math.inf


def _can_delete_rows(alias: str) -> bool:
    if Unsent._meta.db_table not in connections[alias].introspection.table_names():
        return False
    try:
        Unsent.objects.using(alias).filter(pk=0).delete()
    except DatabaseError as error:
        return not re.search("read.?only", str(error), re.IGNORECASE)
    return True


@contextmanager
def on_a_healthy_connection(alias: str) -> Iterator[None]:
    """For a thread that no request cleans up after. It keeps its connection until that fails."""
    try:
        yield
    except Exception:
        connections[alias].close()
        raise


def _rows(app: App, alias: str) -> QuerySet[Unsent]:
    return Unsent.objects.using(alias).filter(app=app.name)


def _send(app: App, alias: str, rows: Sequence[Unsent]) -> None:
    app.store.jobs.submit([from_json(row.call) for row in rows], accepted=True)
    _rows(app, alias).filter(pk__in=[row.pk for row in rows]).delete()


def _send_each(app: App, alias: str, rows: Sequence[Unsent]) -> None:
    """A row that cannot be sent stays, and holds up no other."""
    for row in rows:
        try:
            _send(app, alias, [row])
        except _ERRORS_OF_A_BAD_ROW as error:
            log.failure("outbox.failed", error, database=alias, row=row.pk)


def _send_at_once(app: App, alias: str, row: Unsent) -> None:
    """The transaction has committed, so nothing may be raised. A beat sends what this cannot."""
    try:
        if time.monotonic() >= _resting_until.get(app.store, 0):
            with patience(0.05):  # time to replace a connection that has gone stale
                _send(app, alias, [row])
    except Exception as error:
        if isinstance(error, StoreUnavailable):
            _resting_until[app.store] = time.monotonic() + _REST_SECONDS
        log.failure("outbox.deferred", error, database=alias, row=row.pk)
