"""A step is a background task in the trace that submitted its job.

New Relic's own Celery hooks wrap the call of a task, which cannot hold a coroutine's step.
"""

from collections.abc import Iterator, Mapping, MutableMapping
from contextlib import contextmanager

from newrelic import agent

from apexq.integrations.tracing import Attributes, NoteError


def is_in_use() -> bool:
    return bool(agent.global_settings().enabled)


def inject(headers: MutableMapping[str, str]) -> None:
    found: list[tuple[str, str]] = []
    agent.insert_distributed_trace_headers(found)
    headers.update(found)


@contextmanager
def span(name: str, headers: Mapping[str, str], about: Attributes) -> Iterator[NoteError]:
    with agent.BackgroundTask(agent.application(), name, "Celery") as transaction:
        if not about:  # it is apexq's own polling
            agent.ignore_transaction()
        elif transaction.enabled:
            transaction.accept_distributed_trace_headers(dict(headers), "Queue")
            transaction.add_custom_attributes(about.items())
        yield _note_error


def flush() -> None:
    """The agent's own hooks do that as a pool process ends."""


def _note_error(error: BaseException, is_final: bool) -> None:
    agent.notice_error((type(error), error, error.__traceback__), expected=not is_final)
