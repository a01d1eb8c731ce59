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
    """Makes the app's steps commit together with their writes to one database.

    Give it a `sessionmaker`, an `async_sessionmaker`, or one of each. An app's second Database
    needs a `name`. `metadata` has apexq's two tables, for `create_all` or Alembic.
    """

    metadata = tables.metadata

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
        """The running step's session. It commits with the step, and with each checkpoint."""
        transactions = self._transactions_for("session", self._plain, "a sessionmaker")
        if is_in_coroutine():
            raise InvalidState(
                "db.session was used in a coroutine, where its waits would block every other step. "
                "Use db.async_session, or make the job's method a plain `def`."
            )
        return transactions.join((self, "plain"), self._new_session).session

    @property
    def async_session(self) -> AsyncSession:
        """Like `session`, for an async job."""
        transactions = self._transactions_for("async_session", self._async, "an async_sessionmaker")
        return transactions.join((self, "async"), self._new_async_session).session

    def enqueue_on_commit(
        self, session: AnySession, job: Job | JobRef, **options: Unpack[EnqueueOptions]
    ) -> str:
        """Check the job and return its id now. It will exist if, and only if, the session commits.

        By then it is too late to refuse, so the job is held if the quota is used up, and is
        recorded as Aborted if its unique key is taken. Like `session.add`, this needs no await.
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
        """Like `enqueue_on_commit`, with the arguments of `app.execute_batch`."""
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
        """Like `enqueue_on_commit`, with the arguments of `app.chain`."""
        return self._put(session, lambda: self._app.chain(*stages, **options))

    def signal_on_commit(self, session: AnySession, name: str, value: object = None) -> None:
        """Send the signal if, and only if, the session commits."""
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
