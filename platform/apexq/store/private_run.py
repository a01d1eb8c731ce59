"""Keeps `apexq run` and tests apart from the real app.

During a run, every App uses a private Redis in place of its own, and its outbox rows bear a name
that no beat looks for. A variable says so, because it must hold before the user's module is
imported, and in a job's subprocesses too.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from apexq.store.address import RedisAddress

_VARIABLE = "_APEXQ_RUN"  # a name for the run, a space, and the URL
_in_tests: dict[str, str] = {}  # by app, the name of its outbox rows while a Harness is open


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
    return _in_tests.get(app_name) or (f"{app_name} (run {run.split()[0]})" if run else app_name)


@contextmanager
def own_outbox_rows(app_name: str) -> Iterator[None]:
    """A test may share its database with the real app. Neither must send the other's rows."""
    before = _in_tests.get(app_name, "")
    _in_tests[app_name] = f"{app_name} (test {os.urandom(8).hex()})"
    try:
        yield
    finally:
        _in_tests[app_name] = before
