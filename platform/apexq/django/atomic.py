"""A database transaction around each step."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cache, partial
from typing import Any

from django.db import DatabaseError, close_old_connections, connections, transaction
from django.utils.functional import SimpleLazyObject

from apexq.client.scope import is_in_coroutine
from apexq.databases.adapter import RECEIPTS, has_undone_transaction
from apexq.django.adapter import AliasTables, aliases, atomic_aliases, main_alias, name_of
from apexq.django.step_thread import queries_on_this_thread
from apexq.errors import InvalidState
from apexq.jobs.context import Context
from apexq.jobs.kinds import Job


@contextmanager
def atomic_step(ctx: Context, job: Job) -> Iterator[None]:
    """A middleware that commits each step's database writes together with the step.

    Use it as `App("proj", middleware=[atomic_step])`. The transaction begins when the step first
    uses the database. Stale connections are replaced, as they are for a request.

    It covers the default database, and any database with `ATOMIC_REQUESTS`. If `"default"` is
    empty, it covers all the others. Run `migrate` on each of them.

    Exactly once holds for the default database, or else for the first in `DATABASES`. It does not
    hold for a database that your routers keep the app `apexq` out of.

    Args:
        ctx: The step's context, which apexq passes.
        job: The job, which apexq passes.
    """
    transactions = ctx.source.transactions()
    with ExitStack() as stack:
        # Inside an outer transaction, such as a TestCase's, the connections are not ours to close.
        if not any(each.in_atomic_block for each in connections.all(initialized_only=True)):
            close_old_connections()
            stack.callback(close_old_connections)
        joined = []
        for alias in atomic_aliases():
            make = partial(_Transaction, transactions.app_name, alias)
            joined.append(stack.enter_context(closing(transactions.join(name_of(alias), make))))
        with queries_on_this_thread():
            yield
        for each in joined:
            each.is_last_commit = True
        transactions.commit()


class _Transaction:
    """See jobs/transactions.py.

    To begin on first use, it puts a stand-in into `connections`. It also wraps the queries, for
    code that has kept the connection itself.
    """

    is_async = False

    def __init__(self, app: str, alias: str) -> None:
        self._tables = AliasTables(app, alias)
        self.database, self._alias, self._thread = name_of(alias), alias, threading.current_thread()
        self._connection: Any = connections[alias]
        self._atomic: ExitStack | None = None
        self._statements = self._statements_at_begin = self._depth = 0
        self._is_closed = self._holds_receipts = self.is_last_commit = False
        self._connection.execute_wrappers.insert(0, self._execute)
        self._wait_for_use()

    def is_in_use(self) -> bool:
        return self._atomic is not None

    def has_run_statements(self) -> bool:
        return self._statements > self._statements_at_begin

    def can_hold_receipt(self) -> bool:
        return self._holds_receipts

    def activity(self) -> object:
        return self._statements

    def flush(self, receipt: str | None) -> None:
        if threading.current_thread() is not self._thread or is_in_coroutine():
            raise InvalidState(
                "ctx.checkpoint has to commit atomic_step's transaction, which only the step's own "
                "thread can. In a coroutine, use `await ctx.aio.checkpoint(value)`."
            )
        if len(self._connection.atomic_blocks) != self._depth:
            raise InvalidState(
                "ctx.checkpoint was called inside transaction.atomic(), which could roll back "
                "what it stands for. Call it after that block."
            )
        if self._connection.needs_rollback:
            raise InvalidState(
                "The step's transaction must roll back, after set_rollback(True) or a database "
                "error that the job caught. Do either inside a transaction.atomic() of your own."
            )
        if receipt:
            self._tables.insert_receipt(receipt)

    def commit(self) -> None:
        try:
            if self._atomic:
                self._atomic.close()  # which also runs the on_commit callbacks, in autocommit
        finally:
            self._atomic = None
            self._wait_for_use()
        # A cursor that the job has kept could COPY unseen. SQLite cannot, and others need its lock.
        if not self.is_last_commit and self._connection.vendor != "sqlite":
            self._begin()

    def close(self) -> None:
        if not self._is_closed:
            self._is_closed, connections[self._alias] = True, self._connection
            self._connection.execute_wrappers.remove(self._execute)
            if self._atomic:
                self._connection.needs_rollback = True
                self._atomic.close()

    def _wait_for_use(self) -> None:
        connections[self._alias] = SimpleLazyObject(self._begin)  # type: ignore[assignment]

    def _begin(self) -> Any:
        connection = self._connection
        if self._atomic is None and not self._is_closed:
            connections[self._alias], self._atomic = connection, ExitStack()
            try:
                is_outermost = not connection.in_atomic_block
                self._atomic.enter_context(transaction.atomic(self._alias))
                self._depth = len(connection.atomic_blocks)
                if connection.vendor == "sqlite" and is_outermost:
                    _take_the_write_lock(connection)
                self._holds_receipts = _holds_receipts(self._alias)
                self._statements_at_begin = self._statements  # such as BEGIN itself
            except BaseException:  # the step may try again, and must not then be in autocommit
                with suppress(Exception):
                    connection.needs_rollback = connection.in_atomic_block
                    self._atomic.close()
                self._atomic = None
                self._wait_for_use()
                raise
        return connection

    def _execute(self, execute: Callable[..., object], *arguments: object) -> object:
        self._begin()
        self._statements += 1
        try:
            return execute(*arguments)
        except DatabaseError as error:
            self._connection.needs_rollback |= has_undone_transaction(error)
            raise


@cache
def _holds_receipts(alias: str) -> bool:
    """Not a read replica, and not a database that the routers keep apexq's tables out of."""
    return alias == main_alias() or (
        alias in aliases() and not AliasTables("", alias).is_read_only(RECEIPTS)
    )


def _take_the_write_lock(connection: Any) -> None:
    """SQLite waits for that lock only at the start. Later it fails at once, as "locked"."""
    with connection.wrap_database_errors:
        connection.connection.execute("ROLLBACK")
        connection.connection.execute("BEGIN IMMEDIATE")
