"""A step's session, as the transaction that jobs/transactions.py describes."""

from typing import NoReturn

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncSession
from sqlalchemy.orm import Session

from apexq.errors import InvalidState
from apexq.sqlalchemy import drivers
from apexq.sqlalchemy.tables import INSERT_RECEIPT

_OWNER = "apexq.step"  # in a session's `info`
_WAYS_TO_CLOSE = ("close", "reset", "invalidate")


class StepSession:
    is_async = False

    def __init__(self, session: Session, app: str, database: str) -> None:
        self.session, self.database, self._app = session, database, app
        self.is_committing = False
        self._connection: sa.Connection | None = None
        self._statements: int | None = None  # counted only once `activity` has been asked for
        session.info[_OWNER] = self
        vars(session).update(dict.fromkeys(_WAYS_TO_CLOSE, _refuse_close))

    def is_in_use(self) -> bool:
        return self.session.in_transaction()

    def has_run_statements(self) -> bool:
        return True

    def can_hold_receipt(self) -> bool:
        return True

    def activity(self) -> object:
        if self._statements is None:
            self._statements = 0
            self._count_statements()
        session = self.session
        unflushed = {id(each): dict(vars(each)) for each in (*session.new, *session.dirty)}
        return self._statements, unflushed, len(session.deleted)

    def flush(self, receipt: str | None) -> None:
        if self.session.in_nested_transaction():
            raise InvalidState(
                "The step would commit inside begin_nested(), which could still roll back. "
                "Leave that block before a checkpoint, and before the step ends."
            )
        if (
            self._connection
            and not self._connection.closed
            and drivers.was_undone(self._connection)
        ):
            raise InvalidState(
                "The database rolled back the step's transaction after a deadlock, and the job "
                "went on. Let that error end the step, or call rollback() and write again."
            )
        self.session.flush()
        if receipt:
            self.session.connection().execute(INSERT_RECEIPT, {"id": receipt, "app": self._app})

    def commit(self) -> None:
        self.is_committing = True
        try:
            self.session.commit()
        except BaseException:
            # SQLAlchemy may not roll back after this, and the next step would then commit it.
            if self._connection and not self._connection.closed:
                self._connection.invalidate()
            raise
        finally:
            self.is_committing = False
            self._leave_connection()

    def close(self) -> None:
        self._leave_connection()
        for name in _WAYS_TO_CLOSE:
            del vars(self.session)[name]
        del self.session.info[_OWNER]
        self.session.close()

    def note_connection(self, connection: sa.Connection) -> None:
        if connection is not self._connection:
            self._leave_connection()
            drivers.require_transactions(connection)
            self._connection, vars(connection)["commit"] = connection, _refuse_commit
            self._count_statements()
            if connection.dialect.name == "sqlite":
                sa.event.listen(connection, "savepoint", drivers.begin_before_savepoint)

    def _leave_connection(self) -> None:
        if self._connection:
            vars(self._connection).pop("commit", None)
        self._connection = None

    def _count_statements(self) -> None:
        if self._statements is not None and self._connection:
            sa.event.listen(self._connection, "before_cursor_execute", self._note_statement)

    def _note_statement(self, *_: object) -> None:
        self._statements = (self._statements or 0) + 1


class AsyncStepSession:
    is_async = True

    def __init__(self, session: AsyncSession, app: str, database: str) -> None:
        self.session, self.database = session, database
        self._plain = plain = StepSession(session.sync_session, app, database)
        self.is_in_use, self.activity = plain.is_in_use, plain.activity
        self.has_run_statements = plain.has_run_statements
        self.can_hold_receipt = plain.can_hold_receipt

    async def flush(self, receipt: str | None) -> None:
        await self.session.run_sync(lambda _: self._plain.flush(receipt))

    async def commit(self) -> None:
        if self.session.new or self.session.dirty or self.session.deleted:
            raise InvalidState(
                "Another task changed db.async_session while the step was committing it. Wait for "
                "the tasks that use it before a checkpoint, and before the step ends."
            )
        await self.session.run_sync(lambda _: self._plain.commit())

    async def close(self) -> None:
        await self.session.run_sync(lambda _: self._plain.close())


@sa.event.listens_for(Session, "before_commit")
def _check_commit(session: Session) -> None:
    owner = session.info.get(_OWNER)
    if owner and not (owner.is_committing or session.in_nested_transaction()):
        _refuse_commit()


@sa.event.listens_for(Session, "after_begin")
def _note_connection(session: Session, _: object, connection: sa.Connection) -> None:
    if owner := session.info.get(_OWNER):
        owner.note_connection(connection)


def _refuse_commit() -> NoReturn:
    raise InvalidState(
        "A job called commit() on its step's session, or used its begin(). That session commits "
        "when the step succeeds. To commit earlier, call ctx.checkpoint(value); to get generated "
        "ids, call flush()."
    )


def _refuse_close() -> NoReturn:
    raise InvalidState(
        "A job closed its step's session, as a `with` block does, which would drop its writes. "
        "Use db.session without `with`: the step closes it."
    )
