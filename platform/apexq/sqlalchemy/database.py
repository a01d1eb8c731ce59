"""One database of an app: its steps' sessions, and its outbox."""

import asyncio
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any, TypeVar, Unpack, cast, overload

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncSession, async_scoped_session, async_sessionmaker
from sqlalchemy.orm import Session, scoped_session, sessionmaker
from sqlalchemy.util import greenlet_spawn

from apexq import names
from apexq.app import App
from apexq.client.calls import ChainOptions, EnqueueOptions
from apexq.client.chains import Stage
from apexq.client.scope import is_in_coroutine, open_scope
from apexq.databases import outbox
from apexq.databases.adapter import OUTBOX, RECEIPTS
from apexq.errors import DuplicateName, InvalidSettings, InvalidState
from apexq.jobs.kinds import Batchable, Job, JobRef
from apexq.jobs.transactions import StepTransactions
from apexq.sqlalchemy import tables, unsent
from apexq.sqlalchemy.drivers import CREATE_TABLES
from apexq.sqlalchemy.sessions import AsyncStepSession, StepSession

T = TypeVar("T")
Maker = sessionmaker[Any] | async_sessionmaker[Any]
AnySession = Session | AsyncSession | scoped_session[Any] | async_scoped_session[Any]


class Database:
    """A SQLAlchemy database whose writes commit together with the app's steps.

    Beats must be able to reach the database. They delete each step's receipt about a minute after
    its use. Rename or remove a database only while `app.health().in_doubt` is `None`.

    Args:
        app: The app.
        *makers: A `sessionmaker`, an `async_sessionmaker`, or one of each. They must be bound to
            one database.
        name: The database's name in the app. A second database needs a name of its own.

    Attributes:
        name: That name.

    Raises:
        InvalidSettings: `makers` is not one of those combinations.
        DuplicateName: The app already has a database of this name.
    """

    metadata = tables.metadata
    """apexq's two tables, for `create_all` or for Alembic's `target_metadata`."""

    def __init__(self, app: App, *makers: Maker, name: str = "default") -> None:
        self.name, self._app = names.identifier(name, "A database's name"), app
        plain = [each for each in makers if isinstance(each, sessionmaker)]
        for_async = [each for each in makers if isinstance(each, async_sessionmaker)]
        if not makers or len(plain[:1] + for_async[:1]) != len(makers):
            got = ", ".join(type(each).__name__ for each in makers) or "only the app"
            raise InvalidSettings(
                f"Database got {got}; expected a sessionmaker, an async_sessionmaker, or one of "
                f"each, as in Database(app, sessionmaker(engine))."
            )
        if plain and issubclass(plain[0].class_, AsyncSession):
            raise InvalidSettings(
                "Database got sessionmaker(class_=AsyncSession). Use async_sessionmaker instead."
            )
        if name in app.own_databases:
            raise DuplicateName(
                f"The app already has a Database named {name!r}. Share that one, or give this one "
                f"another name with name=."
            )
        self._makers: list[Maker] = [*plain, *for_async]
        self._plain, self._async = next(iter(plain), None), next(iter(for_async), None)
        app.own_databases[name] = self
        os.register_at_fork(after_in_child=self._forget_connections)

    @property
    def session(self) -> Session:
        """The running step's session. It commits when the step succeeds, and at each checkpoint.

        Do not commit or close it yourself. It serves one thread or task at a time. A step that
        never uses it opens no connection. Middleware may use it too, since it commits after all
        middleware.

        `rollback()` does not undo `app.enqueue` or `ctx.count`. For a job that should roll back
        with a savepoint, use `db.enqueue_on_commit(db.session, job)`.

        An abort rolls the step back, unless it arrives during the commit. In that case the job ends
        as Aborted, but the step's writes and submits count. `app.jobs.retry` does not repeat them.

        Raises:
            InvalidState: The caller is outside a step of this app, or is a coroutine.
            InvalidSettings: The database has no `sessionmaker`.
        """
        transactions = self._transactions_for("session", self._plain, "a sessionmaker")
        if is_in_coroutine():
            raise InvalidState(
                "db.session was used in a coroutine, where its waits would block every other step. "
                "Use db.async_session, or make the job's method a plain `def`."
            )
        return transactions.join((self, "plain"), self._new_session).session

    @property
    def async_session(self) -> AsyncSession:
        """Like `db.session`, for an async job.

        For a checkpoint to commit it, use `ctx.aio.checkpoint`. If a step uses both sessions,
        exactly once holds for only one of them.

        Raises:
            InvalidState: The caller is outside a step of this app.
            InvalidSettings: The database has no `async_sessionmaker`.
        """
        transactions = self._transactions_for("async_session", self._async, "an async_sessionmaker")
        return transactions.join((self, "async"), self._new_async_session).session

    def enqueue_on_commit(
        self, session: AnySession, job: Job | JobRef, **options: Unpack[EnqueueOptions]
    ) -> str:
        """Submit a job if, and only if, a session commits.

        The call checks the job and writes it to the outbox, a table in your database. Like
        `session.add`, it needs no `await`. apexq sends the job to Redis after the commit, and
        raises nothing then.

        - If the quota is used up by then, the job waits as Holding.
        - If its unique key is taken by then, the job is recorded as Aborted.
        - A `delay` counts from when the job is sent.
        - A row that is sent twice makes one job, as long as that job's record is kept.
        - A Redis that hangs delays the commit by half of `redis_timeout`. That happens at most once
          in 10 seconds in each process.

        Args:
            session: A plain, async or scoped session of this database.
            job: The job.
            **options: The same options as for `app.enqueue`.

        Returns:
            The id that the job will have.

        Raises:
            InvalidJob: The job or an option is not valid.
            InvalidState: `session` is not a session of this database.
        """
        return self._put(session, partial(self._app.enqueue, job, **options))

    def execute_batch_on_commit(
        self,
        session: AnySession,
        job: Batchable[Any] | JobRef,
        scope: int | None = None,
        concurrency: int | None = None,
        **options: Unpack[EnqueueOptions],
    ) -> str:
        """Like `db.enqueue_on_commit`, for `app.execute_batch`.

        Args:
            session: A session of this database.
            job: The batch.
            scope: The number of records in a chunk.
            concurrency: How many chunks may run at once.
            **options: The same options as for `app.enqueue`.
        """
        submit = partial(self._app.execute_batch, job, scope, concurrency, **options)
        return self._put(session, submit)

    @overload
    def chain_on_commit(
        self, session: AnySession, *stages: Job | JobRef, **options: Unpack[ChainOptions]
    ) -> list[str]: ...
    @overload
    def chain_on_commit(
        self, session: AnySession, *stages: Stage, **options: Unpack[ChainOptions]
    ) -> list[Any]: ...
    def chain_on_commit(self, session: AnySession, *stages: Stage, **options: Any) -> list[Any]:
        """Like `db.enqueue_on_commit`, for `app.chain`.

        Args:
            session: A session of this database.
            *stages: The stages.
            **options: The same options as for `app.chain`.
        """
        return self._put(session, lambda: self._app.chain(*stages, **options))

    def signal_on_commit(self, session: AnySession, name: str, value: object = None) -> None:
        """Like `db.enqueue_on_commit`, for `app.signal`.

        Args:
            session: A session of this database.
            name: The signal's name.
            value: Its value.
        """
        self._put(session, partial(self._app.signal, name, value))

    # The next three are for apexq's own packages; see databases/adapter.py.

    def tables(self) -> AbstractContextManager[tables.EngineTables]:
        return tables.opened(_required_bind(self._makers[0]), self._app.name)

    @contextmanager
    def on_loop(self, loop: asyncio.AbstractEventLoop) -> Iterator[None]:
        engine = self._async and _bind_of(self._async)
        if not isinstance(engine, sa.Engine) or tables.is_in_memory(engine):
            yield
            return
        tests_pool, engine.pool = engine.pool, engine.pool.recreate()
        try:
            yield
        finally:
            steps_pool, engine.pool = engine.pool, tests_pool
            if not is_in_coroutine():  # or else no async step could have run
                loop.run_until_complete(greenlet_spawn(steps_pool.dispose))

    def require_tables(self) -> None:
        first, *others = map(_engine_of, self._makers)
        if any(_address(each) != _address(first) for each in others):
            raise InvalidSettings(
                f"The two sessionmakers of the Database {self.name!r} are bound to different "
                f"databases; expected the same host, port and name. Make a Database for each."
            )
        with self.tables() as stored:
            missing = [table for table in (OUTBOX, RECEIPTS) if not stored.is_writable(table)]
        if missing:
            raise InvalidSettings(
                f"The database {_address(first)} lacks {' and '.join(missing)}. {CREATE_TABLES}"
            )

    def _transactions_for(self, attribute: str, maker: object, kind: str) -> StepTransactions:
        if not maker:
            raise InvalidSettings(f"db.{attribute} needs {kind}. Pass one to Database too.")
        if not (scope := open_scope()) or scope.app is not self._app:
            raise InvalidState(
                f"db.{attribute} was used outside a step of the app {self._app.name!r}. In a "
                f"request, use a session of your own. In a test, run the job with the Harness."
            )
        return scope.ctx.source.transactions()

    def _new_session(self) -> StepSession:
        return StepSession(_session_from(self._plain), self._app.name, self.name)

    def _new_async_session(self) -> AsyncStepSession:
        return AsyncStepSession(_session_from(self._async), self._app.name, self.name)

    def _put(self, session: Any, submit: Callable[[], T]) -> T:
        if isinstance(session, scoped_session | async_scoped_session):
            session = session()
        plain = session.sync_session if isinstance(session, AsyncSession) else session
        if not isinstance(plain, Session):
            raise InvalidState(
                f"The first argument is {type(session).__name__}; expected the session whose "
                f"commit the job is to follow."
            )
        address = _address(plain.get_bind(unsent.Unsent).engine)
        if address != (own := _address(_engine_of(self._makers[0]))):
            raise InvalidState(
                f"The session is bound to {address}; expected {own}, whose outbox the beats send. "
                f"Use a session from the sessionmaker that this Database was given."
            )
        insert = partial(unsent.add, plain, self._app, self.name)
        return outbox.put(self._app, self.name, submit, insert)

    def _forget_connections(self) -> None:
        """Those that a program opened on import would otherwise be shared by all its processes."""
        for maker in self._makers:
            if isinstance(engine := _bind_of(maker), sa.Engine):
                engine.dispose(close=False)


def _bind_of(maker: Maker) -> Any:
    bind = maker.kw.get("bind")
    return getattr(bind, "sync_connection", None) or getattr(bind, "sync_engine", bind)


def _required_bind(maker: Maker) -> sa.Engine | sa.Connection:
    """Asked at each use, since a program or a test may bind its sessionmaker late."""
    if (bind := _bind_of(maker)) is None or maker.kw.get("binds"):
        raise InvalidSettings(
            "Database needs a sessionmaker that is bound to one engine, as in "
            "sessionmaker(engine), and has no `binds`. For several, make a Database for each."
        )
    return cast(sa.Engine | sa.Connection, bind)


def _engine_of(maker: Maker) -> sa.Engine:
    return _required_bind(maker).engine


def _session_from(maker: Any) -> Any:
    _required_bind(maker)
    # A thread that outlives the step must not begin another transaction on its session.
    return maker(close_resets_only=False)


def _address(engine: sa.Engine) -> str:
    """Without the user, the password or the driver."""
    url = engine.url
    return f"{url.host or ''}{f':{url.port}' if url.port else ''}/{url.database or ''}".lstrip("/")
