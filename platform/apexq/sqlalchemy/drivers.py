"""What the drivers of the databases would otherwise get wrong without a word."""

import re
from contextlib import suppress
from typing import Any

import sqlalchemy as sa

from apexq.databases.adapter import OUTBOX, RECEIPTS, has_undone_transaction
from apexq.errors import InvalidSettings

CREATE_TABLES = (
    "Run `apexq create-tables` with this app's -A, or add db.metadata to Alembic's "
    "target_metadata and migrate."
)
_UNDONE = "apexq_undone"  # an attribute of a connection


def require_transactions(connection: sa.Connection) -> None:
    with suppress(NotImplementedError):  # some drivers cannot tell
        pooled: Any = connection.connection
        # On SQLite, a program may turn autocommit on in order to send BEGIN itself.
        has_begun = connection.dialect.name == "sqlite" and pooled.driver_connection.in_transaction
        if connection.dialect.detect_autocommit_setting(pooled.dbapi_connection) and not has_begun:
            raise InvalidSettings(
                "The session's connection is in autocommit, so it could not roll back. Use an "
                "engine without isolation_level='AUTOCOMMIT' or the driver's autocommit."
            )


def was_undone(connection: sa.Connection) -> bool:
    """True if the server has rolled back this connection's transaction by itself."""
    return bool(vars(connection).get(_UNDONE) is connection.get_transaction())


def begin_before_savepoint(connection: sa.Connection, _: object) -> None:
    """sqlite3 begins a transaction only before a write. A savepoint outside one would commit."""
    driver: Any = connection.connection.driver_connection
    if not driver.in_transaction:
        connection.exec_driver_sql("BEGIN IMMEDIATE")


@sa.event.listens_for(sa.Engine, "handle_error")
def _note_error(context: sa.ExceptionContext) -> None:
    error, connection = context.original_exception, context.connection
    if connection and has_undone_transaction(error):
        vars(connection)[_UNDONE] = connection.get_transaction()
    is_ours = re.match(f"INSERT INTO ({OUTBOX}|{RECEIPTS}) ", context.statement or "")
    if is_ours and context.sqlalchemy_exception and re.search("no such table|exist", str(error)):
        context.sqlalchemy_exception.add_detail(CREATE_TABLES)
