"""Adds outbox rows to a session, and sends them once it has committed."""

import asyncio
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Session, SessionTransaction, registry
from sqlalchemy.util import await_only

from apexq.app import App
from apexq.databases import outbox
from apexq.sqlalchemy import drivers, tables
from apexq.store.private_run import outbox_name

_ADDED, _COMMITTED = "apexq.added", "apexq.committed"  # in a session's `info`
_PAGE = 500


class Unsent:
    """A mapped object, since an async session can be given one without an await."""

    def __init__(self, app: str, call: str) -> None:
        self.app, self.call, self.created_at = app, call, datetime.now(UTC)


registry().map_imperatively(Unsent, tables.outbox)


def add(session: Session, app: App, database: str, text: str) -> None:
    session.add(row := Unsent(outbox_name(app.name), text))
    session.info.setdefault(_ADDED, {}).setdefault((app, database), []).append(row)


@sa.event.listens_for(Unsent, "before_insert")
def _check_connection(_: object, connection: sa.Connection, row: Unsent) -> None:
    drivers.require_transactions(connection)


@sa.event.listens_for(Session, "after_commit")
def _note_commit(session: Session) -> None:
    if _ADDED in session.info and not session.in_nested_transaction():
        session.info[_COMMITTED] = session.info.pop(_ADDED)


@sa.event.listens_for(Session, "after_transaction_end")
def _send_committed(session: Session, transaction: SessionTransaction) -> None:
    """Only by now has the session given back its connection, so the pool cannot run dry."""
    if transaction.parent is None:
        session.info.pop(_ADDED, None)
        for (app, database), rows in session.info.pop(_COMMITTED, {}).items():
            keys: list[Any] = [sa.inspect(row).identity for row in rows]
            bind = session.get_bind(Unsent)
            # A session on the user's own connection may be inside a transaction that is still open.
            if isinstance(bind, sa.Engine) and not outbox.is_resting(app):
                with outbox.sending_at_once(app, database):
                    _send(app, bind, [key[0] for key in keys if key])


def _send(app: App, engine: sa.Engine, ids: list[int]) -> None:
    """The rows are read back, since a savepoint may have taken some with it."""
    stored = tables.EngineTables(engine, app.name)
    for first in range(0, len(ids), _PAGE):
        rows = stored.unsent_among(ids[first : first + _PAGE])
        if engine.dialect.is_async:
            await_only(asyncio.to_thread(outbox.submit, app, rows))
        else:
            outbox.submit(app, rows)
        stored.delete_unsent([row_id for row_id, _ in rows])
