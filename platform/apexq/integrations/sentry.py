"""A step is a span of the trace that submitted its job, and its final error is one event.

Sentry's own Celery integration wraps the call of a task, which cannot hold a coroutine's step.
"""

from collections.abc import Callable, Iterator, Mapping, MutableMapping
from contextlib import contextmanager
from typing import Any

import sentry_sdk
from sentry_sdk.integrations.logging import ignore_logger
from sentry_sdk.scope import add_global_event_processor
from sentry_sdk.utils import event_from_exception

from apexq.integrations.tracing import STEP_LOGGER, Attributes, NoteError
from apexq.jobs.hidden import Secrets

_sdk: Any = sentry_sdk  # its versions 2 and 3 differ
_BAGGAGE = "sentry-baggage"  # OpenTelemetry has the plain name
_OWN_PACKAGES = {"apexq", "apexq_workers", "apexq_beat", "apexq_console", "apexq_testkit"}


def is_in_use() -> bool:
    return hasattr(_sdk, "is_initialized") and bool(_sdk.is_initialized())


def inject(headers: MutableMapping[str, str]) -> None:
    for name, value in (("sentry-trace", _sdk.get_traceparent()), (_BAGGAGE, _sdk.get_baggage())):
        if value:
            headers[name] = value


@contextmanager
def span(name: str, headers: Mapping[str, str], about: Attributes) -> Iterator[NoteError]:
    incoming = {"sentry-trace": headers.get("sentry-trace"), "baggage": headers.get(_BAGGAGE)}
    incoming = {key: value for key, value in incoming.items() if value}
    with _sdk.isolation_scope() as scope:
        scope.clear_breadcrumbs()
        scope.set_tags({key: about[key] for key in about if key.startswith("apexq.")})
        if hasattr(_sdk, "start_transaction"):
            scope.set_new_propagation_context()
            started = _sdk.start_transaction(
                _sdk.continue_trace(incoming, "queue.process", name, "task")
            )
        else:
            _sdk.continue_trace(incoming) if incoming else _sdk.new_trace()
            started = _sdk.start_span(
                name=name, attributes={"sentry.op": "queue.process", **about}, parent_span=None
            )
        with started:
            yield _note_error


def hide(secrets_now: Callable[[], Secrets]) -> None:
    """Until the step's span ends. The variables of a job's own frames hold its fields too."""

    def scrub(event: Any, _: object) -> Any:
        secrets = secrets_now()
        for frame in _frames(event):
            if "vars" in frame:
                frame["vars"] = secrets.scrub(frame["vars"])
        for exception in event.get("exception", {}).get("values", ()):
            exception["value"] = secrets.scrub(exception.get("value"))
        for part in event.keys() & {"message", "logentry", "extra", "breadcrumbs"}:
            event[part] = secrets.scrub(event[part])
        return event

    _sdk.get_isolation_scope().add_event_processor(scrub)


def flush() -> None:
    _sdk.flush()


def _note_error(error: BaseException, is_final: bool) -> None:
    if hasattr(current := _sdk.get_current_span(), "set_status"):
        current.set_status("internal_error")
    elif current:
        current.status = "error"
    if is_final:
        event, hint = event_from_exception(error, mechanism={"type": "apexq", "handled": False})
        _sdk.capture_event(event, hint=hint)


def _drop_own_variables(event: Any, _: object) -> Any:
    """apexq's frames hold fields, headers and records, as do those of redis-py that it calls."""
    frames = [(frame, frame.get("module") or "") for frame in _frames(event)]
    has_store = any(module.startswith("apexq.store.") for _, module in frames)
    for frame, module in frames:
        package = module.partition(".")[0]
        if package in _OWN_PACKAGES or (has_store and package == "redis"):
            frame.pop("vars", None)
    return event


def _frames(event: Any) -> Iterator[dict[str, Any]]:
    listed = (
        each for key in ("exception", "threads") for each in event.get(key, {}).get("values", ())
    )
    for holder in (event, *listed):
        if isinstance(stack := holder.get("stacktrace"), dict):  # not if it was too long to send
            yield from stack.get("frames", ())


ignore_logger(STEP_LOGGER)  # or each failed attempt would be an event
add_global_event_processor(_drop_own_variables)
