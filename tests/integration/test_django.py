from contextlib import suppress

import django
import pytest
from django.conf import settings
from django.db import connection, models, transaction

from apexq import Batchable, InvalidJob
from apexq.django import atomic_step, enqueue_on_commit


@pytest.fixture(scope="module", autouse=True)
def _django(tmp_path_factory):
    if not settings.configured:
        path = tmp_path_factory.mktemp("django") / "db.sqlite3"
        settings.configure(
            DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": path}}
        )
        django.setup()
        sql("CREATE TABLE notes (text)")


def sql(statement, *parameters):
    with connection.cursor() as cursor:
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
    assert [app.jobs.get(each).status for each in ids] == ["Queued", "Holding", "Aborted"]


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
    assert sql("SELECT text FROM notes") == [("kept",)]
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
