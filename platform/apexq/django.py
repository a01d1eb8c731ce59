"""For Django projects; needs the extra 'django'."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Unpack

try:
    from django.db import close_old_connections, connection, transaction
except ModuleNotFoundError as error:
    error.add_note("Install apexq with its 'django' extra.")
    raise

from apexq.app import App
from apexq.client.calls import EnqueueOptions
from apexq.jobs.context import Context
from apexq.jobs.kinds import Job, JobRef


def enqueue_on_commit(
    app: App, job: Job | JobRef, *, using: str | None = None, **options: Unpack[EnqueueOptions]
) -> str:
    """Check the job and return its id now; submit it when the database transaction commits.

    By then it is too late to refuse, so the job is held if the quota is used up, and is recorded
    as Aborted if it has a unique twin.
    """
    call = app.prepare(job, **options)
    transaction.on_commit(lambda: app.submit_accepted(call), using=using)
    return call["id"]


@contextmanager
def atomic_step(ctx: Context, job: Job) -> Iterator[None]:
    """A middleware that treats a step as Django treats a request with ATOMIC_REQUESTS."""
    # Inside an outer transaction, such as a TestCase's, the connection is not ours to close.
    owns_connection = not connection.in_atomic_block
    if owns_connection:
        close_old_connections()
    try:
        with transaction.atomic():
            yield
    finally:
        if owns_connection:
            close_old_connections()
