"""A step is a span of the trace that submitted its job."""

from collections.abc import Iterator, Mapping, MutableMapping
from contextlib import contextmanager

from opentelemetry import context, propagate, trace


def is_in_use() -> bool:
    """Other libraries import the API too. Only a program that traces sets a provider."""
    return trace._TRACER_PROVIDER is not None  # the public way reads the environment each time


def inject(headers: MutableMapping[str, str]) -> None:
    propagate.inject(headers)


@contextmanager
def span(name: str, headers: Mapping[str, str], about: Mapping[str, str | int]) -> Iterator[None]:
    token = context.attach(propagate.extract(headers, context.Context()))
    try:
        tracer = trace.get_tracer("apexq")
        with tracer.start_as_current_span(name, kind=trace.SpanKind.CONSUMER, attributes=about):
            yield
    finally:
        context.detach(token)


def flush() -> None:
    if force_flush := getattr(trace.get_tracer_provider(), "force_flush", None):
        force_flush(5000)


def note_error(error: BaseException, is_final: bool) -> None:
    current = trace.get_current_span()
    current.record_exception(error)
    current.set_status(trace.StatusCode.ERROR, type(error).__name__)
