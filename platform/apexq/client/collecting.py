"""Lets an outbox or a test take a producer's calls, in place of Redis."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from apexq.store.jobs import Call

Collector = Callable[[Call], None]

_for_outbox: ContextVar[Collector | None] = ContextVar("apexq.collector", default=None)
# The test kit sets this. Given an app, it says what collects that app's calls, if anything does.
for_test: Callable[[object], Collector | None] | None = None


def collector_for(app: object) -> Collector | None:
    return _for_outbox.get() or (for_test(app) if for_test else None)


@contextmanager
def collected() -> Iterator[list[Call]]:
    """The calls that are made in this block. They are checked, and go nowhere else."""
    calls: list[Call] = []
    token = _for_outbox.set(calls.append)
    try:
        yield calls
    finally:
        _for_outbox.reset(token)
