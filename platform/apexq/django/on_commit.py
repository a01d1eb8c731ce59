"""Submits that go through the outbox."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, Unpack

from django.db import transaction

from apexq.app import App
from apexq.client.calls import ChainOptions, EnqueueOptions
from apexq.client.chains import Stage
from apexq.databases import outbox
from apexq.django.adapter import AliasTables, main_alias, name_of
from apexq.django.installed import model
from apexq.jobs.kinds import Batchable, Job, JobRef
from apexq.store.private_run import outbox_name

T = TypeVar("T")


def enqueue_on_commit(
    app: App, job: Job | JobRef, *, using: str | None = None, **options: Unpack[EnqueueOptions]
) -> str:
    """Submit a job if, and only if, the current transaction commits.

    It follows the same rules as `db.enqueue_on_commit`. Outside a transaction, it submits the job
    at once.

    Args:
        app: The app.
        job: The job.
        using: The alias of the transaction's database, if that is not the default one.
        **options: The same options as for `app.enqueue`.

    Returns:
        The id that the job will have.

    Raises:
        InvalidJob: The job or an option is not valid.
    """
    return _put(app, using, partial(app.enqueue, job, **options))


def execute_batch_on_commit(
    app: App,
    job: Batchable[Any] | JobRef,
    scope: int | None = None,
    concurrency: int | None = None,
    *,
    using: str | None = None,
    **options: Unpack[EnqueueOptions],
) -> str:
    """Like `enqueue_on_commit`, for `app.execute_batch`.

    Args:
        app: The app.
        job: The batch.
        scope: The number of records in a chunk.
        concurrency: How many chunks may run at once.
        using: The database's alias.
        **options: The same options as for `app.enqueue`.
    """
    return _put(app, using, partial(app.execute_batch, job, scope, concurrency, **options))


def chain_on_commit(
    app: App, *stages: Stage, using: str | None = None, **options: Unpack[ChainOptions]
) -> list[Any]:
    """Like `enqueue_on_commit`, for `app.chain`.

    Args:
        app: The app.
        *stages: The stages.
        using: The database's alias.
        **options: The same options as for `app.chain`.
    """
    return _put(app, using, lambda: app.chain(*stages, **options))


def signal_on_commit(
    app: App, name: str, value: object = None, *, using: str | None = None
) -> None:
    """Like `enqueue_on_commit`, for `app.signal`.

    Args:
        app: The app.
        name: The signal's name.
        value: Its value.
        using: The database's alias.
    """
    _put(app, using, partial(app.signal, name, value))


def _put(app: App, using: str | None, submit: Callable[[], T]) -> T:
    alias = using or main_alias()

    def insert(text: str) -> None:
        row = model("Unsent").objects.using(alias).create(app=outbox_name(app.name), call=text)
        transaction.on_commit(partial(_send, app, alias, (row.pk, text)), using=alias)

    return outbox.put(app, name_of(alias), submit, insert)


def _send(app: App, alias: str, row: outbox.Row) -> None:
    if not outbox.is_resting(app):
        with outbox.sending_at_once(app, name_of(alias)):
            outbox.submit(app, [row])
            AliasTables(app.name, alias).delete_unsent([row[0]])
