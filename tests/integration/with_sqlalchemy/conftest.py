"""A database of each kind, and a way to act at either side of its commit."""

from contextlib import ExitStack
from functools import cache
from types import SimpleNamespace

import pytest
import sqlalchemy as sa
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
from sqlalchemy.orm import sessionmaker

from apexq import (
    Queueable,
)
from apexq.sqlalchemy import Database
from apexq.store.turns import TurnStore
from apexq_workers.steps.transactions import Transactions
from tests.support.databases import database, for_asyncio
from tests.support.notes import Base, Note


@pytest.fixture(scope="module")
def servers():
    with ExitStack() as running:
        yield cache(lambda kind: running.enter_context(database(kind)))


@pytest.fixture
def url(request, servers):
    return servers(request.param)


@pytest.fixture
def Session(url):
    is_sqlite = url.get_backend_name() == "sqlite"
    engine = sa.create_engine(url, connect_args={"timeout": 0.1} if is_sqlite else {})
    for metadata in (Base.metadata, Database.metadata):
        metadata.drop_all(engine)
        metadata.create_all(engine)
    yield sessionmaker(engine)
    assert engine.pool.checkedout() == 0
    engine.dispose()


@pytest.fixture
def AsyncSession(url):
    return async_sessionmaker(create_async_engine(for_asyncio(url)))


@pytest.fixture
def db(app, Session, AsyncSession):
    return Database(app, Session, AsyncSession)


@pytest.fixture
def rows(Session):
    def read(table="notes", column="text"):
        with Session() as session:
            return sorted(session.scalars(sa.text(f"SELECT {column} FROM {table}")))

    return read


@pytest.fixture
def at(monkeypatch):
    """Lists of things to do, one for each commit: once it is `prepared`, and once `committed`."""
    moments = SimpleNamespace(prepared=[], committed=[])
    prepare, note_committed = TurnStore.prepare, Transactions._note_committed

    def prepare_and_act(*arguments):
        prepare(*arguments)
        if moments.prepared:
            moments.prepared.pop(0)()

    def act_and_note(self):
        if moments.committed:
            moments.committed.pop(0)()
        note_committed(self)

    monkeypatch.setattr(TurnStore, "prepare", prepare_and_act)
    monkeypatch.setattr(Transactions, "_note_committed", act_and_note)
    return moments


@pytest.fixture(params=["plain", "async"])
def Charge(request, app, db, work):
    def effects(ctx):
        app.enqueue(work.job("receipt"))
        ctx.count("charged")
        return "paid"

    class Charge(Queueable):
        def execute(self, ctx):
            db.session.add(Note(text="payment"))
            return effects(ctx)

    class AsyncCharge(Queueable):
        async def execute(self, ctx):
            db.async_session.add(Note(text="payment"))
            return effects(ctx)

    return app.job(name="Charge", retries=1)(Charge if request.param == "plain" else AsyncCharge)
