"""apexq's two tables, and the statements that beats run on them."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from typing import Any, TypeVar

import sqlalchemy as sa
from sqlalchemy.dialects.mysql import LONGTEXT
from sqlalchemy.util import greenlet_spawn

from apexq.databases.adapter import OUTBOX, RECEIPTS, SHORT_LOCK_WAIT
from apexq.store.private_run import outbox_name

T = TypeVar("T")

metadata = sa.MetaData()
outbox = sa.Table(
    OUTBOX,
    metadata,
    sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True),
    sa.Column("app", sa.String(255), nullable=False),
    sa.Column("call", sa.Text().with_variant(LONGTEXT(), "mysql", "mariadb"), nullable=False),
    sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
    # Otherwise SQLite reuses ids, and a sender that is late could delete a newer row.
    sqlite_autoincrement=True,
)
receipts = sa.Table(
    RECEIPTS,
    metadata,
    sa.Column("id", sa.String(32), primary_key=True),
    sa.Column("app", sa.String(255), nullable=False),
)

# A request or a step waits for these, and building a statement takes as long as running it.
INSERT_RECEIPT = receipts.insert()
_IS_AMONG_IDS = outbox.c.id.in_(sa.bindparam("ids", expanding=True))
_SELECT_UNSENT = sa.select(outbox.c.id, outbox.c.call).order_by(outbox.c.id)
_SELECT_AMONG_IDS = _SELECT_UNSENT.where(_IS_AMONG_IDS, outbox.c.app == sa.bindparam("app"))
_DELETE_AMONG_IDS = outbox.delete().where(_IS_AMONG_IDS)


class EngineTables:
    """See databases/adapter.py. An async engine needs a greenlet, which `runner` then provides."""

    def __init__(
        self, bind: sa.Engine | sa.Connection, app: str, runner: asyncio.Runner | None = None
    ) -> None:
        self._bind, self._app, self._runner = bind, app, runner

    def create(self) -> None:
        self._run(metadata.create_all)

    def is_writable(self, table: str) -> bool:
        return self._run(lambda connection: sa.inspect(connection).has_table(table))

    def unsent(self, after: int, limit: int) -> Sequence[tuple[int, str]]:
        return self._rows(
            _SELECT_UNSENT.where(self._is_own_row(), outbox.c.id > after).limit(limit)
        )

    def unsent_among(self, ids: Sequence[int]) -> Sequence[tuple[int, str]]:
        return self._rows(_SELECT_AMONG_IDS, ids=ids, app=outbox_name(self._app))

    def delete_unsent(self, ids: Sequence[int]) -> None:
        self._run(lambda connection: connection.execute(_DELETE_AMONG_IDS, {"ids": ids}))

    def backlog(self) -> tuple[int, datetime | None]:
        totals = sa.select(sa.func.count(), sa.func.min(outbox.c.created_at))
        [(rows, oldest)] = self._rows(totals.where(self._is_own_row()))
        return rows, oldest and oldest.replace(tzinfo=oldest.tzinfo or UTC)

    def receipts(self, after: str, before: str, limit: int) -> Sequence[str]:
        key = receipts.c.id
        query = sa.select(key).where(receipts.c.app == self._app, key > after, key < before)
        return [receipt for (receipt,) in self._rows(query.order_by(key).limit(limit))]

    def delete_receipts(self, ids: Sequence[str]) -> None:
        statement = receipts.delete().where(receipts.c.id.in_(ids))
        self._run(lambda connection: connection.execute(statement))

    def has_committed(self, receipt: str) -> bool:
        def is_taken(connection: sa.Connection) -> bool:
            if statement := SHORT_LOCK_WAIT.get(connection.dialect.name):
                connection.exec_driver_sql(statement)
            try:
                connection.execute(INSERT_RECEIPT, {"id": receipt, "app": self._app})
            except sa.exc.IntegrityError:
                return True
            return False

        return self._run(is_taken, commits=False)

    def _is_own_row(self) -> sa.ColumnElement[bool]:
        return outbox.c.app == outbox_name(self._app)

    def _rows(self, query: sa.Executable, **values: object) -> Sequence[Any]:
        return self._run(lambda connection: connection.execute(query, values).all())

    def _run(self, work: Callable[[sa.Connection], T], commits: bool = True) -> T:
        def in_a_transaction() -> T:
            with ExitStack() as cleanup:
                transaction: sa.Transaction
                if isinstance(self._bind, sa.Connection):
                    transaction = self._bind.begin_nested()
                else:
                    transaction = cleanup.enter_context(self._bind.connect()).begin()
                result = work(cleanup.enter_context(transaction).connection)
                if not commits:
                    transaction.rollback()
                return result

        return _call(in_a_transaction, self._runner)


@contextmanager
def opened(bind: sa.Engine | sa.Connection, app: str) -> Iterator[EngineTables]:
    """On connections of its own, since those of an async engine belong to one event loop.

    A test may bind its sessions to one connection, whose rows no other could see.
    """
    with ExitStack() as cleanup:
        runner = None
        if bind.dialect.is_async:
            runner = cleanup.enter_context(asyncio.Runner(loop_factory=asyncio.new_event_loop))
        if isinstance(bind, sa.Engine) and not is_in_memory(bind):
            pool, options = bind.pool.recreate(), bind.get_execution_options()
            bind = sa.Engine(pool, bind.dialect, bind.url, execution_options=options)
            cleanup.callback(_call, pool.dispose, runner)
        yield EngineTables(bind, app, runner)


def is_in_memory(engine: sa.Engine) -> bool:
    """These pools are for SQLite in memory, where a new connection is another database."""
    return isinstance(engine.pool, sa.StaticPool | sa.SingletonThreadPool)


def _call(work: Callable[[], T], runner: asyncio.Runner | None) -> T:
    return runner.run(greenlet_spawn(work)) if runner else work()
