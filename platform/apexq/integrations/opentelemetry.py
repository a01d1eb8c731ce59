"""A step is a span of the trace that submitted its job."""

from collections.abc import Iterator, Mapping, MutableMapping
from contextlib import contextmanager
from functools import partial

from opentelemetry import context, trace

from apexq.integrations.tracing import Attributes, NoteError


def is_in_use() -> bool:
    """Other libraries import the API too. Only a program that traces sets a provider."""
    return trace._TRACER_PROVIDER is not None  # the public way reads the environment each time


def inject(headers: MutableMapping[str, str]) -> None:
    from opentelemetry import propagate  # slow to import, and `is_in_use` does without it

    propagate.inject(headers)


@contextmanager
def span(name: str, headers: Mapping[str, str], about: Attributes) -> Iterator[NoteError]:
    from opentelemetry import propagate

    # A step starts in an empty context. So if there is a span already, Celery's instrumentation has
    # made it for this step, on hearing the signal task_prerun.
    if (current := trace.get_current_span()).get_span_context().is_valid:
        current.set_attributes(about)
        yield partial(_note_error, current, True)
        return
    token = context.attach(propagate.extract(headers, context.Context()))
    try:
        start = trace.get_tracer("apexq").start_as_current_span
        with start(name, kind=trace.SpanKind.CONSUMER, attributes=about) as current:
            yield partial(_note_error, current, False)
    finally:
        context.detach(token)


def flush() -> None:
    if force_flush := getattr(trace.get_tracer_provider(), "force_flush", None):
        force_flush(5000)


def _note_error(
    current: trace.Span, is_celerys: bool, error: BaseException, is_final: bool
) -> None:
    kind = type(error)
    path = f"{kind.__module__}.{kind.__qualname__}".removeprefix("builtins.")
    current.set_attribute("error.type", path)
    if not (is_celerys and is_final):  # Celery's instrumentation records a final error itself
        current.record_exception(error)
        current.set_status(trace.StatusCode.ERROR, kind.__name__)
