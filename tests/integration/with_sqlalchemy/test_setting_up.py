"""Right and wrong ways to bind a Database, in programs and in their tests."""

import asyncio

import pytest
import sqlalchemy as sa
from sqlalchemy.orm import sessionmaker

from apexq import (
    DuplicateName,
    InvalidSettings,
    InvalidState,
)
from apexq.sqlalchemy import Database
from tests.support.notes import (
    Base,
    Note,
    nothing,
    on_each,
    on_sqlite,
)
from tests.support.waiting import finished


@on_each
def test_an_async_test_shares_its_engine_with_the_steps(app, harness, db, AsyncSession, rows):
    @app.future
    async def write():
        db.async_session.add(Note(text="written"))

    async def test():
        for _ in range(2):
            async with AsyncSession.begin() as session:
                job_id = db.enqueue_on_commit(session, write.job())
            assert (app.jobs.get(job_id).name, rows("apexq_outbox", "id")) == ("write", [])
            await asyncio.to_thread(harness.drain)
        await AsyncSession.kw["bind"].dispose()

    asyncio.run(test())
    assert rows() == ["written"] * 2


@on_each
def test_a_test_can_roll_everything_back(app, harness, Session, rows):
    with Session.kw["bind"].connect() as connection:
        connection.execute(sa.insert(Note).values(text="given"))
        InTest = sessionmaker(connection, join_transaction_mode="create_savepoint")
        db = Database(app, InTest)
        write = app.future(name="write")(lambda: db.session.add(Note(text="written")))
        with InTest.begin() as session:
            job_id = db.enqueue_on_commit(session, write.job())
        assert finished(harness, job_id).ok
        assert connection.scalar(sa.select(sa.func.count(Note.id))) == 2
    assert rows() == []


@on_sqlite
def test_mistakes_in_setting_it_up_are_named(app, harness, db, Session, tmp_path):
    engine, job = Session.kw["bind"], app.future(nothing).job()
    elsewhere = sessionmaker(sa.create_engine(f"sqlite:///{tmp_path}/elsewhere"))
    with pytest.raises(InvalidSettings, match=r"got Engine; expected a sessionmaker"):
        Database(app, engine)
    with pytest.raises(DuplicateName, match="name="):
        Database(app, Session)
    with pytest.raises(
        InvalidSettings, match=r"lacks apexq_outbox and apexq_receipts.*create-tables"
    ):
        Database(app, elsewhere, name="empty").require_tables()
    with pytest.raises(InvalidState, match="outside a step"):
        db.session  # noqa: B018
    with pytest.raises(InvalidState, match="expected the session"):
        db.enqueue_on_commit(job, job)
    with elsewhere() as session, pytest.raises(InvalidState, match="elsewhere; expected"):
        db.enqueue_on_commit(session, job)

    autocommit = sessionmaker(engine.execution_options(isolation_level="AUTOCOMMIT"))
    unsafe = Database(app, autocommit, name="unsafe")
    on_own_loop = app.future(name="loop")(lambda: asyncio.run(use_async_session()))

    async def use_async_session():
        db.async_session  # noqa: B018

    write = app.future(name="write")(lambda: unsafe.session.add(Note(text="")))
    assert "AUTOCOMMIT" in finished(harness, write.enqueue()).extended_status
    with pytest.raises(InvalidSettings, match="autocommit"), autocommit.begin() as session:
        db.enqueue_on_commit(session, job)
    with pytest.raises(InvalidSettings, match="Use async_sessionmaker"):
        Database(app, sessionmaker(class_=sa.ext.asyncio.AsyncSession))

    @app.future
    async def blocks():
        db.session  # noqa: B018

    assert "db.async_session" in finished(harness, blocks.enqueue()).extended_status
    assert "`async def`" in finished(harness, on_own_loop.enqueue()).extended_status
    with (
        pytest.raises(sa.exc.OperationalError, match="create-tables"),
        elsewhere.begin() as session,
    ):
        Database(app, elsewhere, name="bare").enqueue_on_commit(session, job)


def test_a_database_in_memory_serves_a_test(app, harness):
    engine = sa.create_engine("sqlite://", poolclass=sa.StaticPool)
    db, Session = Database(app, maker := sessionmaker(engine)), maker
    for metadata in (Base.metadata, db.metadata):
        metadata.create_all(engine)
    write = app.future(name="write")(lambda: db.session.add(Note(text="kept")))
    with Session.begin() as session:
        job_id = db.enqueue_on_commit(session, write.job())
    assert finished(harness, job_id).ok
    with Session() as session:
        assert session.scalars(sa.select(Note.text)).all() == ["kept"]
