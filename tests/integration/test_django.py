import asyncio
from contextlib import nullcontext, suppress

import django
import pytest
from asgiref.sync import async_to_sync, sync_to_async
from django.conf import settings
from django.core.management import call_command
from django.db import OperationalError, connection, connections, models, transaction
from django.db.backends.signals import connection_created
from django.test import override_settings
from django.utils import timezone, translation

import apexq
from apexq import Batchable, InvalidJob, InvalidSettings
from apexq.django import (
    atomic_step,
    chain_on_commit,
    enqueue_on_commit,
    execute_batch_on_commit,
    signal_on_commit,
)
from apexq.store.private_run import outbox_name
from apexq_testkit.local_run import local_run
from tests.support.waiting import finished


@pytest.fixture(scope="module", autouse=True)
def _django(tmp_path_factory):
    if not settings.configured:
        folder, engine = tmp_path_factory.mktemp("django"), "django.db.backends.sqlite3"
        databases = {
            alias: {"ENGINE": engine, "NAME": folder / alias, "ATOMIC_REQUESTS": alias == "second"}
            for alias in ("default", "second")
        }
        settings.configure(DATABASES=databases, INSTALLED_APPS=["apexq.django"], USE_TZ=True)
        django.setup()
        for alias in databases:
            call_command("migrate", database=alias, verbosity=0)
            sql("CREATE TABLE notes (text)", using=alias)


def sql(statement, *parameters, using="default"):
    with connections[using].cursor() as cursor:
        cursor.execute(statement, parameters)
        return cursor.fetchall()


@pytest.fixture
def notify(app):
    @app.future
    def notify(user: object = 7): ...

    return notify


def test_a_rolled_back_transaction_leaves_no_job_and_uses_no_quota(app, harness, notify):
    with suppress(KeyError), transaction.atomic():
        enqueue_on_commit(app, notify.job())
        raise KeyError
    assert (list(app.jobs.list()), app.usage().daily_executions.used) == ([], 0)


@pytest.mark.harness(limits={"daily_executions": 1})
def test_it_checks_at_once_submits_on_commit_and_is_never_refused_then(app, harness, notify):
    with transaction.atomic():
        with pytest.raises(InvalidJob):
            enqueue_on_commit(app, notify.job(object()))
        ids = [enqueue_on_commit(app, notify.job(), unique_key=key) for key in "aba"]
        assert not list(app.jobs.list())
    harness.drain()
    assert [app.jobs.get(each).status for each in ids] == ["Completed", "Holding", "Aborted"]


def test_a_signal_comes_with_its_commit(app, harness):
    waiting = app.enqueue(apexq.WaitFor("go"))
    with suppress(KeyError), transaction.atomic():
        signal_on_commit(app, "go", "rolled back")
        raise KeyError
    with transaction.atomic():
        signal_on_commit(app, "go", "committed")
    assert app.jobs.get(waiting).result == "committed"


def test_the_middleware_commits_or_rolls_back_with_the_step(app, harness, notify):
    app.middleware.append(atomic_step)

    @app.future
    def write(text: str):
        sql("INSERT INTO notes VALUES (%s)", text)
        enqueue_on_commit(app, notify.job(text))
        assert text == "kept"

    parent = write.enqueue("kept")
    write.enqueue("rolled back")
    harness.drain()
    assert sql("DELETE FROM notes RETURNING text") == [("kept",)]
    assert [job.parent_job_id for job in app.jobs.list(name="notify")] == [parent]


def test_the_middleware_replaces_a_stale_connection(app, harness):
    app.middleware.append(atomic_step)

    @app.future
    def read():
        return sql("SELECT 1")[0][0]

    sql("SELECT 1")
    connection.connection.close()  # behind Django's back, as a server does with an idle client
    job_id = read.enqueue()
    harness.drain()
    assert app.jobs.get(job_id).result == 1


def test_a_queryset_from_start_is_read_in_the_steps_own_transaction(app, harness):
    app.middleware.append(atomic_step)

    class Row(models.Model):
        class Meta:
            app_label, db_table = "crm", "rows"

    @app.job
    class Rows(Batchable[int]):
        def start(self, ctx):
            sql("CREATE TABLE rows (id INTEGER PRIMARY KEY)")
            Row.objects.bulk_create([Row(), Row()])
            return Row.objects.values_list("id", flat=True)

        def execute(self, ctx, scope):
            ctx.count("rows", len(scope))

    job_id = app.execute_batch(Rows())
    harness.drain()
    assert app.jobs.get(job_id).counts == {"rows": 2}


@pytest.mark.parametrize("ending", ["ok", "error", "timeout"])
def test_an_async_job_commits_or_rolls_back_in_each_atomic_database(app, harness, ending):
    app.middleware.append(atomic_step)

    @app.future(timeout="500ms" if ending == "timeout" else "20s")
    async def write():
        try:
            for alias in ("default", "second"):
                await sync_to_async(sql)("INSERT INTO notes VALUES ('row')", using=alias)
            await sync_to_async(async_to_sync(asyncio.sleep))(0)  # as an async signal's receiver
            await asyncio.sleep(60 * (ending == "timeout"))
            assert ending == "ok"
        finally:
            await sync_to_async(sql)("SELECT 1")

    sql("SELECT 1")
    connection.connection.close()  # as a server does with an idle client
    job_id = write.enqueue()
    harness.drain()
    async_to_sync(asyncio.sleep)(0)
    rows = [sql("DELETE FROM notes RETURNING text", using=each) for each in ("default", "second")]
    assert (app.jobs.get(job_id).ok, rows) == (ending == "ok", [[("row",)] * (ending == "ok")] * 2)


def test_a_unique_twin_does_not_fail_a_step_whose_database_has_committed(app, harness, notify):
    app.middleware.append(atomic_step)
    app.enqueue(notify.job(), unique_key="one", delay="1h")
    job_id = app.future(name="step")(
        lambda: enqueue_on_commit(app, notify.job(), unique_key="one")
    ).enqueue()
    harness.drain()
    assert app.jobs.get(app.jobs.get(job_id).result).status == "Aborted"


def test_a_row_that_cannot_be_sent_holds_up_no_other(app, harness, notify):
    from apexq.django.models import Unsent

    with transaction.atomic():  # as in a TestCase, which never commits
        bad = (Unsent(app=outbox_name("crm"), call=each) for each in ("{", "{}", "[]"))
        Unsent.objects.bulk_create(bad)
        job_id = enqueue_on_commit(app, notify.job())
        harness.drain()
        assert (app.jobs.get(job_id).ok, app.outbox_health().waiting) == (True, 3)
        transaction.set_rollback(True)


def test_no_beat_sees_an_outbox_row_of_apexq_run(app, notify):
    with transaction.atomic():
        with local_run(lambda: app):
            enqueue_on_commit(app, notify.job())
            assert app.outbox_health().waiting == 1
        assert app.outbox_health().waiting == 0
        transaction.set_rollback(True)


def test_without_the_installed_app_it_is_refused_with_the_fix(app, notify):
    with override_settings(INSTALLED_APPS=[]), pytest.raises(InvalidSettings, match="migrate"):
        enqueue_on_commit(app, notify.job())


def test_the_migration_is_complete():
    call_command("makemigrations", "--check", "--dry-run", verbosity=0)


def test_a_checkpoint_commits_the_steps_transaction_so_far(app, harness):
    app.middleware.append(atomic_step)

    @app.future
    def write(is_nested: bool):
        sql("INSERT INTO notes VALUES ('kept')")
        with transaction.atomic() if is_nested else nullcontext():
            apexq.current().checkpoint(1)
        sql("INSERT INTO notes VALUES ('rolled back')")
        raise KeyError

    write.enqueue(False)
    nested = write.enqueue(True)
    harness.drain()
    assert sql("DELETE FROM notes RETURNING text") == [("kept",)]
    assert "inside transaction.atomic()" in app.jobs.get(nested).extended_status


def test_a_steps_language_and_time_zone_do_not_reach_the_next(app, harness, ran):
    @app.future
    def localises():
        ran.append((translation.get_language(), timezone.get_current_timezone_name()))
        translation.activate("fr")
        timezone.activate("Asia/Tokyo")

    app.enqueue_many([localises.job()] * 2)
    harness.drain()
    assert ran == [(settings.LANGUAGE_CODE, settings.TIME_ZONE)] * 2


def test_ctx_aio_checkpoint_commits_the_steps_transaction(app, harness):
    app.middleware.append(atomic_step)

    @app.future
    async def pages():
        await sync_to_async(sql)("INSERT INTO notes VALUES ('kept')")
        await apexq.current().aio.checkpoint(1)
        await sync_to_async(sql)("INSERT INTO notes VALUES ('dropped')")
        raise ValueError

    sql("DELETE FROM notes")
    pages.enqueue()
    harness.drain()
    assert sql("DELETE FROM notes RETURNING text") == [("kept",)]


@pytest.mark.parametrize("moment", ["before", "after"])
def test_a_step_that_stops_around_its_commit_writes_once(app, harness, notify, monkeypatch, moment):
    app.middleware.append(atomic_step)
    commit, failures = connection.commit, [moment]

    def cut_commit():
        if failures and connection.run_on_commit:
            if failures.pop() == "after":
                commit()
            raise OperationalError("the connection was cut")
        commit()

    @app.future(retries=1)
    def write():
        sql("INSERT INTO notes VALUES ('once')")
        transaction.on_commit(lambda: None)
        notify.enqueue()
        return "paid"

    monkeypatch.setattr(connections["default"], "commit", cut_commit)
    job = finished(harness, write.enqueue(), after="1m")
    assert (job.result, job.attempts) == ("paid", 2 if moment == "before" else 1)
    assert (sql("DELETE FROM notes RETURNING text"), app.jobs.count(name="notify")) == (
        [("once",)],
        1,
    )


@pytest.mark.harness(replay=True, raise_errors=True)
def test_a_job_that_returns_early_on_its_own_row_passes_a_replay(app, harness, notify):
    app.middleware.append(atomic_step)

    @app.future
    def charge():
        if not sql("SELECT text FROM notes"):
            sql("INSERT INTO notes VALUES ('once')")
            notify.enqueue()

    assert finished(harness, charge.enqueue()).ok
    assert (sql("DELETE FROM notes RETURNING text"), app.jobs.count(name="notify")) == (
        [("once",)],
        1,
    )


def test_a_step_opens_only_the_databases_that_it_uses(app, harness, notify):
    app.middleware.append(atomic_step)
    kept = connections["default"]

    @app.future
    def write():
        kept.cursor().execute("INSERT INTO notes VALUES ('rolled back')")
        raise KeyError

    connections.close_all()
    connection_created.connect(note := lambda connection, **_: opened.append(connection.alias))
    opened = []
    assert (finished(harness, notify.enqueue()).ok, opened) == (True, [])
    assert (finished(harness, write.enqueue()).ok, opened) == (False, ["default"])
    connection_created.disconnect(note)
    assert sql("SELECT text FROM notes") == []


def test_a_batch_and_a_chain_go_through_the_outbox(app, harness, notify):
    @app.job
    class Sum(Batchable[int]):
        def start(self, ctx):
            return range(5)

        def execute(self, ctx, scope): ...

    with transaction.atomic():
        first, [second] = chain_on_commit(app, notify.job(), [notify.job()])
        batch = execute_batch_on_commit(app, Sum(), scope=2)
        assert not app.jobs.count()
    assert app.jobs.get(second).status == "Holding"
    assert (finished(harness, batch).total_job_items, app.jobs.count(ok=True)) == (3, 3)
    assert app.jobs.get(first).completed_at <= app.jobs.get(second).started_at


def test_each_database_of_a_step_needs_the_table(app, harness):
    app.middleware.append(atomic_step)

    @app.future
    def write():
        assert connection.vendor  # as the ORM looks at the default database, without using it
        sql("SELECT 1", using="second")

    sql("ALTER TABLE apexq_receipts RENAME TO aside", using="second")
    try:
        with pytest.raises(InvalidSettings, match="migrate apexq --database second"):
            app.databases["django:second"].require_tables()
        assert "apexq_receipts" in finished(harness, write.enqueue()).extended_status
    finally:
        sql("ALTER TABLE aside RENAME TO apexq_receipts", using="second")
