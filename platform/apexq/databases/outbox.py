"""Jobs that commit with the user's data. A row is deleted only once Redis has its jobs.

A job has its id from the start, so sending a row twice makes one job. That is all that keeps the
first sender and any number of beats out of each other's way.
"""

import json
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import cache, partial
from typing import TypeVar
from weakref import WeakKeyDictionary

from pydantic_core import from_json

from apexq.client.collecting import collected, collector_for
from apexq.client.producer import Producer
from apexq.databases.adapter import OUTBOX, Adapter, Tables
from apexq.errors import LimitExceeded, ScriptFailed, StoreUnavailable
from apexq.logs import EventLog
from apexq.records import OutboxHealth
from apexq.store import Store
from apexq.store.connection import patience
from apexq.store.jobs import Call

T = TypeVar("T")
Row = tuple[int, str]  # its id and its JSON: one call, or the list of a chain's calls

log = EventLog("apexq.outbox")

_ERRORS_OF_A_BAD_ROW = (ValueError, KeyError, TypeError, ScriptFailed)
_PAGE = 100
_LARGEST_SUBMIT = 2**18  # bytes, unless one row has more
_REST_SECONDS = 10  # so that a Redis that hangs holds up one request, and not each
_resting_until: WeakKeyDictionary[Store, float] = WeakKeyDictionary()
databases_used: WeakKeyDictionary[Store, set[str]] = WeakKeyDictionary()  # for the test kit


def put(app: Producer, database: str, submit: Callable[[], T], insert: Callable[[str], None]) -> T:
    """Calls `submit` without Redis, and has `insert` add a row for the jobs that it makes."""
    if collector_for(app):  # a test takes the jobs
        return submit()
    with collected() as calls:
        ids = submit()
    if calls:
        app.mark_as_sent_later(calls)
        insert(json.dumps(calls if len(calls) > 1 else calls[0], separators=(",", ":")))
        if store := vars(app).get("store"):
            databases_used.setdefault(store, set()).add(database)
    return ids


def is_resting(app: Producer) -> bool:
    """True if Redis has just failed to answer, so that new rows are left to a beat."""
    return time.monotonic() < _resting_until.get(app.store, 0)


@contextmanager
def sending_at_once(app: Producer, database: str) -> Iterator[None]:
    """The transaction has committed, so nothing may be raised. A beat sends what this cannot."""
    try:
        with patience(0.05):  # time to replace a connection that has gone stale
            yield
    except Exception as error:
        if isinstance(error, StoreUnavailable):
            _resting_until[app.store] = time.monotonic() + _REST_SECONDS
        log.failure("outbox.deferred", error, database=database)


def submit(app: Producer, rows: Sequence[Row]) -> None:
    offset = cache(partial(_offset_of_redis_clock, app))
    for group in _small_groups(rows):
        calls = [call for text in group for call in calls_in(text)]
        for call in calls:
            if call["op"] == "enqueue" and "made_at" in call:
                call["made_at"] = str(int(call["made_at"]) + offset())
        app.store.jobs.submit(calls, accepted=True)


def calls_in(text: str) -> list[Call]:
    stored = from_json(text)
    return stored if stored and isinstance(stored, list) else [stored]


def sweep(app: Producer, database: str, tables: Tables) -> None:
    """A row that cannot be sent stays, and holds up no other."""
    after = 0
    while page := tables.unsent(after, _PAGE):
        after = page[-1][0]
        try:
            _send(app, tables, page)
        except (*_ERRORS_OF_A_BAD_ROW, LimitExceeded):
            for row in page:
                try:
                    _send(app, tables, [row])
                except _ERRORS_OF_A_BAD_ROW as error:
                    log.failure("outbox.failed", error, database=database, row=row[0])


def health(databases: Iterable[Adapter]) -> OutboxHealth:
    waiting, oldest_seconds = 0, 0.0
    for database in databases:
        with database.tables() as tables:
            rows, oldest = tables.backlog() if tables.is_writable(OUTBOX) else (0, None)
        waiting += rows
        if oldest:
            oldest_seconds = max(oldest_seconds, (datetime.now(UTC) - oldest).total_seconds())
    return OutboxHealth(waiting, oldest_seconds)


def _offset_of_redis_clock(app: Producer) -> int:
    """In microseconds. A row is written without Redis, so its time is by this machine's clock."""
    before, theirs, after = time.time_ns(), app.store.connection.microseconds(), time.time_ns()
    return 0 if before // 1000 <= theirs <= after // 1000 else theirs - before // 1000


def _send(app: Producer, tables: Tables, rows: Sequence[Row]) -> None:
    submit(app, rows)
    tables.delete_unsent([row_id for row_id, _ in rows])


def _small_groups(rows: Sequence[Row]) -> Iterator[list[str]]:
    """Redis serves nobody else during a submit."""
    group, size = list[str](), 0
    for _, text in rows:
        if group and size + len(text) > _LARGEST_SUBMIT:
            yield group
            group, size = [], 0
        group.append(text)
        size += len(text)
    if group:
        yield group
