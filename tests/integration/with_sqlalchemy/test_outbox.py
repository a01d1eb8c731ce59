"""Jobs that commit with a session."""

from contextlib import suppress

import pytest
from sqlalchemy.orm import scoped_session

from apexq import (
    App,
    Batchable,
    InvalidJob,
    WaitFor,
)
from apexq.sqlalchemy import Database
from apexq.store.local_server import free_port
from apexq_testkit import Harness, make_context
from tests.support.notes import nothing, on_each, on_sqlite


@on_each
def test_a_job_exists_if_and_only_if_its_session_commits(
    app, harness, db, Session, work, rows, ran
):
    with suppress(KeyError), Session.begin() as session:
        db.enqueue_on_commit(session, work.job("rolled back"))
        session.flush()
        raise KeyError
    with Session.begin() as session:
        with pytest.raises(InvalidJob):
            db.enqueue_on_commit(session, work.job(), delay="soon")
        with suppress(KeyError), session.begin_nested():
            db.enqueue_on_commit(session, work.job("in a savepoint"))
            session.flush()
            raise KeyError
        job_id = db.enqueue_on_commit(session, work.job("é😀" * 20_000))
        assert not app.jobs.count()
    assert ([job.id for job in app.jobs.list()], rows("apexq_outbox", "id")) == ([job_id], [])
    harness.drain()
    assert ran == ["é😀" * 20_000]


@on_each
@pytest.mark.parametrize("is_async", [False, True])
def test_a_sweep_sends_a_batch_and_a_chain_that_were_left(
    app, harness, Session, AsyncSession, work, ran, is_async
):
    db = Database(app, AsyncSession if is_async else Session)

    @app.job
    class Sum(Batchable[int]):
        def start(self, ctx):
            return range(5)

        def execute(self, ctx, scope):
            ran.append(len(scope))

    # This session's commit is not the real one, so nothing may be sent at that time.
    with Session.kw["bind"].begin() as connection, Session(bind=connection) as session:
        first, [second, third] = db.chain_on_commit(session, work.job("a"), [work.job("b")] * 2)
        batch = db.execute_batch_on_commit(session, Sum(), scope=3, delay="1s")
        session.commit()
        assert not app.jobs.count()
    health = app.outbox_health()
    assert (health.waiting, 0 <= health.oldest_seconds < 60) == (2, True)
    harness.advance("1s")
    assert all(app.jobs.get(each).ok for each in (first, second, third, batch))
    assert (ran, app.outbox_health().waiting) == (["a", "b", "b", 3, 2], 0)


@on_sqlite
def test_inside_a_step_the_outbox_follows_the_steps_commit(app, harness, db, work, ran):
    @app.future
    def parent(text: str):
        db.enqueue_on_commit(db.session, work.job(text))
        assert text == "kept"

    kept, _ = app.enqueue_many([parent.job("kept"), parent.job("dropped")])
    harness.drain()
    assert (ran, [job.parent_job_id for job in app.jobs.list(name="work")]) == (["kept"], [kept])


@on_sqlite
def test_a_commit_succeeds_without_redis(Session, rows):
    app = App("crm", redis_url=f"redis://127.0.0.1:{free_port()}")
    db, job = Database(app, Session), app.future(nothing).job()
    with (scoped := scoped_session(Session)).begin():
        db.enqueue_on_commit(scoped, job)
    [waiting] = rows("apexq_outbox", "id")

    with Harness(app) as harness:  # a test that shares the database leaves that row alone
        with Session.begin() as session:
            own = db.enqueue_on_commit(session, job)
        harness.drain()
        assert [each.id for each in app.jobs.list()] == [own]
    assert rows("apexq_outbox", "id") == [waiting]


@on_sqlite
def test_a_method_alone_puts_nothing_into_the_outbox(app, db, Session, work, rows):
    ctx = make_context(submits=(submits := []))
    with Session.begin() as session:
        db.enqueue_on_commit(session, work.job(ctx.job_id))
    assert (submits, rows("apexq_outbox", "id")) == ([work.job("job_test")], [])


@on_sqlite
def test_a_signal_and_a_debounced_edit_come_with_their_commit(app, harness, db, Session, work, ran):
    waiting = app.enqueue(WaitFor("go"))
    for text in ("first", "second", "rolled back"):
        with Session() as session:
            db.signal_on_commit(session, "go", text)
            db.enqueue_on_commit(session, work.job(text), unique_key="7", on_duplicate="replace")
            session.rollback() if text == "rolled back" else session.commit()
    harness.drain()
    assert (app.jobs.get(waiting).result, ran) == ("first", ["second"])
