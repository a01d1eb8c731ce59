"""OpenTelemetry, Sentry and New Relic, for a program that uses them. No other imports them."""

import sys
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache
from importlib import import_module
from typing import Protocol, cast

STEP_LOGGER = "apexq.worker.step"

Attributes = Mapping[str, str | int]
# It takes the step's error, and whether no retry will follow.
NoteError = Callable[[BaseException, bool], None]


class Tracer(Protocol):
    """A module of this package.

    One that sends more of a step than its error also has `hide`, as sentry.py does.
    """

    def is_in_use(self) -> bool: ...
    def inject(self, headers: MutableMapping[str, str]) -> None: ...
    def span(
        self, name: str, headers: Mapping[str, str], about: Attributes
    ) -> AbstractContextManager[NoteError]: ...
    def flush(self) -> None:
        """Exports what is buffered."""


def tracers() -> list[Tracer]:
    found, modules = [], sys.modules
    if "opentelemetry.trace" in modules and _tracer("opentelemetry").is_in_use():
        found.append(_tracer("opentelemetry"))
    if "sentry_sdk" in modules and _tracer("sentry").is_in_use():
        found.append(_tracer("sentry"))
    if "newrelic.api.application" in modules and _tracer("newrelic").is_in_use():
        found.append(_tracer("newrelic"))
    return found


def flush(**_: object) -> None:
    """For a process that ends with `os._exit`, which skips the tracers' own exit handlers."""
    for tracer in tracers():
        tracer.flush()


@contextmanager
def unrecorded() -> Iterator[None]:
    """For apexq's own polling, each query of which would otherwise be a trace."""
    trace, span = "1" * 32, "1" * 16
    unsampled = {"traceparent": f"00-{trace}-{span}-00", "sentry-trace": f"{trace}-{span}-0"}
    with ExitStack() as spans:
        for tracer in tracers():
            spans.enter_context(tracer.span("apexq.poll", unsampled, {}))
        yield


@cache
def _tracer(name: str) -> Tracer:
    return cast(Tracer, import_module(f"{__package__}.{name}"))
