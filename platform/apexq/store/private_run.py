"""Keeps `apexq run` apart from the real app.

During a run, every App uses a private Redis in place of its own, and its outbox rows bear a name
that no beat looks for. A variable says so, because it must hold before the user's module is
imported, and in a job's subprocesses too.
"""

import os

from apexq.store.address import RedisAddress

_VARIABLE = "_APEXQ_RUN"  # a name for the run, a space, and the URL


def environment(address: RedisAddress) -> dict[str, str]:
    """The variable to set for a new run on that Redis."""
    return {_VARIABLE: f"{os.urandom(8).hex()} {address}"}


def address() -> RedisAddress | None:
    """None outside a run."""
    run = os.environ.get(_VARIABLE)
    return RedisAddress.parse(run.split()[1]) if run else None


def outbox_name(app_name: str) -> str:
    """What the column `app` holds in the outbox rows that this process writes and sends."""
    run = os.environ.get(_VARIABLE)
    return f"{app_name} (run {run.split()[0]})" if run else app_name
