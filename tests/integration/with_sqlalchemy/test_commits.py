"""Guarantee 8 in the Harness. tests/acceptance/test_exactly_once.py kills real processes."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pytest
import sqlalchemy as sa
from sqlalchemy.orm import sessionmaker

import apexq
from apexq import (
    Batchable,
    Checkpoint,
    InvalidState,
    Retry,
)
from apexq.databases import receipts
from apexq.sqlalchemy import Database
from tests.support.audit import audit
from tests.support.databases import KINDS
from tests.support.notes import (
    Base,
    Note,
    assert_charged_once,
    cut,
    nothing,
    on_a_thread,
    on_each,
    on_sqlite,
)
from tests.support.waiting import finished


@on_each
@pytest.mark.parametrize(("moment", "attempts"), [(None, 1), ("prepared", 2), ("committed", 1)])
def test_a_step_and_its_writes_happen_once_wherever_it_stops(
    app, harness, stored, Charge, at, rows, ran, moment, attempts
):
    if moment:
        getattr(at, moment).append(cut)
    job = finished(harness, app.enqueue(Charge()), after="1m")
    assert (job.ok, job.attempts, app.health().in_doubt) == (True, attempts, None)
    assert ("in spite of ConnectionError" in (job.extended_status or "")) == (moment == "committed")
    assert_charged_once(job, rows, ran)
    assert not stored.keys("receipts")
    audit(stored)


@on_each
@pytest.mark.harness(replay=True, raise_errors=True)
def test_a_job_that_relies_on_it_passes_a_replay(app, harness, Charge, rows, ran):
    job = finished(harness, app.enqueue(Charge()))
    assert (job.ok, job.counts, rows(), set(ran)) == (
        True,
        {"charged": 1},
        ["payment"],
        {"receipt"},
    )
    assert app.jobs.count(name="work") == 1


@on_sqlite
@pytest.mark.parametrize("is_confirmed", [True, False])
def test_an_abort_during_the_commit_keeps_the_effects_and_a_retry_repeats_none(
    app, harness, stored, other, Charge, at, rows, ran, is_confirmed
):
    job_id, after = app.chain(Charge(), app.future(name="after")(nothing).job())
    at.prepared.append(lambda: other.abort(job_id))
    at.committed.append(nothing if is_confirmed else cut)
    job = finished(harness, job_id)
    assert (job.status, "already committing" in job.extended_status) == ("Aborted", True)
    assert_charged_once(job, rows, ran)
    assert app.jobs.get(after).status == "Aborted"
    audit(stored)
    app.jobs.retry(job_id)
    assert_charged_once(finished(harness, job_id), rows, ran)
    assert app.jobs.get(after).ok


@on_sqlite
@pytest.mark.harness(raise_errors=True)
def test_an_abort_before_the_commit_rolls_it_back(app, harness, other, db, rows):
    @app.future
    def write():
        db.session.add(Note(text="dropped"))
        other.abort(apexq.current().job_id)

    assert (finished(harness, write.enqueue()).status, rows()) == ("Aborted", [])


@on_each
def test_a_step_is_in_doubt_for_as_long_as_its_transaction_is_open(
    app, harness, stored, other, Charge, db, at, rows, ran
):
    """Its lease is taken away, as from a frozen worker, which then goes on to commit."""
    job_id, seen = app.enqueue(Charge(), expires="1h"), []

    def freeze():
        [token] = [key.rpartition(":")[2] for key in stored.keys("lease:*")]
        app.store.turns.forfeit([token])
        with db.tables() as tables:
            receipts.resolve_doubts(app.store, "default", tables)
        harness._now += 2 * 3600_000
        app.store.upkeep.release()
        seen.extend(
            [other.jobs.get(job_id), app.health().in_doubt, other.jobs.count(status="Processing")]
        )
        audit(stored)

    at.prepared.append(lambda: on_a_thread(freeze))
    harness.drain()
    job, in_doubt, processing = seen
    assert (job.status, "A beat will find out" in job.extended_status) == ("Processing", True)
    assert (in_doubt.steps, in_doubt.database, processing) == (1, "default", 1)
    assert_charged_once(app.jobs.get(job_id), rows, ran)


@on_each
@pytest.mark.parametrize("moment", ["prepared", "committed"])
@pytest.mark.parametrize("commit", range(8))
def test_each_commit_of_a_batch_happens_once(
    app, harness, stored, db, at, work, rows, ran, moment, commit
):
    def do(ctx, text):
        db.session.add(Note(text=text))
        app.enqueue(work.job(text))
        ctx.count(text)

    @app.job(scope=3, retries=1)
    class Bill(Batchable[int]):
        def start(self, ctx):
            for page in range(ctx.resume_from or 0, 2):
                do(ctx, f"page {page}")
                yield from (2 * page, 2 * page + 1)
                yield Checkpoint(page + 1)
            do(ctx, "start")

        def execute(self, ctx, scope):
            if not ctx.resume_from:
                do(ctx, f"half {ctx.chunk}")
                ctx.checkpoint(True)
            do(ctx, f"chunk {ctx.chunk}")
            return scope

        def finish(self, ctx):
            do(ctx, "finish")
            return list(ctx.chunk_results)

    getattr(at, moment).extend([nothing] * commit + [cut])
    job = finished(harness, app.execute_batch(Bill()), after="1m")
    texts = ["chunk 1", "chunk 2", "finish", "half 1", "half 2", "page 0", "page 1", "start"]
    assert (job.ok, job.result, getattr(at, moment)) == (True, [[0, 1, 2], [3]], [])
    assert (rows(), sorted(ran), job.counts) == (texts, texts, dict.fromkeys(texts, 1))
    audit(stored)


@on_sqlite
@pytest.mark.parametrize("step", range(4))
def test_a_batch_that_is_aborted_during_any_commit_goes_on_exactly(
    app, harness, stored, other, db, at, rows, step
):
    @app.job(scope=1)
    class Bill(Batchable[int]):
        def start(self, ctx):
            db.session.add(Note(text="start"))
            return [1, 2]

        def execute(self, ctx, scope):
            db.session.add(Note(text=f"chunk {scope[0]}"))
            ctx.count("billed")

        def finish(self, ctx):
            db.session.add(Note(text="finish"))
            return ctx.counts["billed"]

    job_id = app.execute_batch(Bill())
    at.prepared.extend([nothing] * step + [lambda: other.abort(job_id)])
    assert (finished(harness, job_id).status, len(rows())) == ("Aborted", step + 1)
    audit(stored)
    app.jobs.retry(job_id)
    job = finished(harness, job_id)
    assert (job.ok, job.result, rows()) == (True, 2, ["chunk 1", "chunk 2", "finish", "start"])


@on_each
def test_async_steps_commit_their_session_at_each_checkpoint(app, harness, db, rows):
    @app.job(scope=1, retries=1)
    class Sync(Batchable[int]):
        async def start(self, ctx):
            if not ctx.resume_from:
                db.async_session.add(Note(text="page"))
                yield 1
                yield Checkpoint(1)
                db.async_session.add(Note(text="dropped"))
                raise Retry(after="1s")

        async def execute(self, ctx, scope):
            if not ctx.resume_from:
                await db.async_session.execute(sa.insert(Note).values(text="half"))
                with pytest.raises(InvalidState, match=r"ctx\.aio\.checkpoint"):
                    ctx.checkpoint(1)
                await ctx.aio.checkpoint(1)
                await db.async_session.execute(sa.insert(Note).values(text="dropped"))
                raise KeyError

    assert finished(harness, app.execute_batch(Sync()), after="1m").ok
    assert rows() == ["half", "page"]


@on_sqlite
def test_a_job_that_goes_on_after_a_failed_commit_does_not_succeed(app, harness, db, at, rows):
    @app.future
    def write():
        db.session.add(Note(text="lost"))
        with suppress(ConnectionError):
            apexq.current().checkpoint(1)
        db.session.rollback()

    at.prepared.append(cut)
    job = finished(harness, write.enqueue())
    assert (job.status, rows()) == ("Failed", [])


@on_each
def test_a_savepoint_commits_nothing_by_itself(app, harness, db, rows):
    @app.future
    def write(fails: bool):
        with db.session.begin_nested():
            db.session.add(Note(text=f"fails: {fails}"))
        with suppress(KeyError), db.session.begin_nested():
            db.session.add(Note(text="rolled back"))
            db.session.flush()
            raise KeyError
        assert not fails

    app.enqueue_many([write.job(True), write.job(False)])
    harness.drain()
    assert rows() == ["fails: False"]


@on_sqlite
@pytest.mark.parametrize(
    ("misuse", "advice"),
    [
        (lambda session: session.commit(), "ctx.checkpoint"),
        (lambda session: session.connection().commit(), "ctx.checkpoint"),
        (lambda session: session.close(), "without `with`"),
        (lambda session: session.reset(), "without `with`"),
        (lambda session: session.begin_nested(), "Leave that block"),
    ],
)
def test_what_would_commit_or_drop_the_steps_writes_is_refused(
    app, harness, db, rows, misuse, advice
):
    @app.future
    def write():
        db.session.add(Note(text="dropped"))
        misuse(db.session)

    job = finished(harness, write.enqueue())
    assert (job.status, advice in job.extended_status, rows()) == ("Failed", True, [])


@on_sqlite
def test_a_step_that_never_touches_the_database_opens_no_connection(
    app, harness, db, Session, work
):
    opened = []
    sa.event.listen(Session.kw["bind"], "checkout", lambda *_: opened.append(1))
    looks = app.future(name="looks")(lambda: db.session and None)
    assert [finished(harness, each.enqueue()).ok for each in (work, looks)] == [True, True]
    assert not opened


@on_sqlite
def test_a_middlewares_writes_commit_or_roll_back_with_the_step(
    app, harness, db, work, rows, broken
):
    @contextmanager
    def audited(ctx, job):
        yield
        db.session.add(Note(text="audit"))
        assert "audit" not in broken

    app.middleware.append(audited)
    finished(harness, work.enqueue())
    broken.add("audit")
    assert (finished(harness, work.enqueue()).ok, rows()) == (False, ["audit"])


@on_sqlite
def test_a_second_database_commits_first_so_a_crash_repeats_its_writes(
    app, harness, db, rows, tmp_path
):
    engine = sa.create_engine(f"sqlite:///{tmp_path}/second")
    Base.metadata.create_all(engine)
    second = Database(app, sessionmaker(engine), name="second")
    failures = [cut]

    @app.future(retries=1)
    def write():
        second.session.add(Note(text="second"))
        db.session.add(Note(text="first"))
        sa.event.listen(db.session.connection(), "commit", lambda _: failures and failures.pop()())

    assert (finished(harness, write.enqueue(), after="1m").ok, rows()) == (True, ["first"])
    with engine.connect() as connection:
        assert connection.scalar(sa.select(sa.func.count(Note.id))) == 2


@on_each
def test_old_receipts_are_deleted_unless_a_step_needs_them(
    app, harness, db, Charge, at, rows, monkeypatch
):
    def trim():
        with db.tables() as tables:
            receipts.trim(app.store, tables)
        return len(rows("apexq_receipts", "id"))

    app.enqueue_many([Charge()] * 3)
    harness.drain()
    assert trim() == 3
    monkeypatch.setattr(receipts, "KEPT_SECONDS", -1)
    left = []
    at.committed.append(lambda: on_a_thread(lambda: left.append(trim())))
    finished(harness, app.enqueue(Charge()))
    assert (left, trim()) == ([1], 0)


@pytest.mark.parametrize("url", KINDS[1:], indirect=True)
def test_a_step_that_swallows_a_deadlock_does_not_succeed(app, harness, db, Session, rows):
    def update(session, number):
        session.execute(sa.update(Note).where(Note.id == number).values(text="changed"))

    with Session.begin() as session:
        session.add_all(Note(id=number, text="") for number in range(1, 20))

    @app.future
    def write():
        update(db.session, 1)
        with Session() as rival, ThreadPoolExecutor() as threads:
            for number in range(2, 20):  # MySQL sacrifices the transaction that has done less
                update(rival, number)
            if rival.bind.name == "postgresql":  # which sacrifices the one that looks first
                rival.execute(sa.text("SET LOCAL deadlock_timeout = '1min'"))
            waiting = threads.submit(update, rival, 1)
            with pytest.raises(sa.exc.OperationalError, match=r"[Dd]eadlock"):
                update(db.session, 2)
            waiting.result()

    job = finished(harness, write.enqueue())
    assert (job.error_type in ("InvalidState", "InternalError"), set(rows())) == (True, {""})


@on_sqlite
@pytest.mark.parametrize("is_flushed", [False, True])
def test_a_checkpoint_is_skipped_if_a_buffer_let_the_step_write_past_it(
    app, harness, db, rows, is_flushed
):
    def pages(ctx):
        db.session.add(note := db.session.get(Note, 1) or Note(id=1, text=""))
        for page in range(ctx.resume_from or 0, 3):
            note.text += str(page)
            if is_flushed:
                db.session.flush()
            yield page
            yield Checkpoint(page + 1)

    @app.job(retries=1)
    class Load(Batchable[int]):
        def start(self, ctx):
            for number, item in enumerate(list(pages(ctx))):
                assert number < 3 or ctx.attempt > 1
                yield item

        def execute(self, ctx, scope):
            return scope

    assert finished(harness, app.execute_batch(Load()), after="1m").ok
    assert rows() == ["012"]


@on_sqlite
def test_a_checkpoint_keeps_what_a_listener_of_its_commit_submits(app, harness, db, work, ran):
    @app.future
    def write():
        if not (ctx := apexq.current()).resume_from:
            db.session.add(Note(text="kept"))
            sa.event.listen(db.session, "after_commit", lambda _: work.enqueue("from a listener"))
            ctx.checkpoint(1)
            raise Retry(after="1s")

    assert (finished(harness, write.enqueue(), after="1s").ok, ran) == (True, ["from a listener"])
