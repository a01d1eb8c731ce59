"""The text that travels from a submit to its steps, and on to their children."""

import logging
from collections.abc import Callable, Mapping, Sequence

from pydantic_core import to_json

from apexq.errors import InvalidJob
from apexq.integrations.tracing import tracers
from apexq.jobs.kinds import Job, JobRef
from apexq.logs import EventLog

log = EventLog("apexq")

OnSubmit = Callable[[Job | JobRef, dict[str, str]], object]

_MOST_BYTES = 16 * 1024


def headers_for(
    job: Job | JobRef, inherited: Mapping[str, str], on_submit: Sequence[OnSubmit]
) -> str | None:
    """As JSON; or None if the store can take them from the parent, or there are none."""
    own = dict(inherited)
    for hook in on_submit:
        hook(job, own)
    stored, traced = stored_headers(own), dict(own)
    for tracer in tracers():
        tracer.inject(traced)
    if traced != own and len(with_traces := to_json(traced)) <= _MOST_BYTES:
        return with_traces.decode()
    if traced != own:
        log(logging.WARNING, "trace.dropped", why="Its baggage is too large.")
    return None if own == inherited else stored


def stored_headers(headers: dict[str, str]) -> str:
    for name, value in headers.items():
        if not (isinstance(name, str) and isinstance(value, str)):
            raise InvalidJob(
                f"on_submit set the header {name!r:.80} to a {type(value).__name__}; expected "
                f"text under a name that is text. Convert it with str()."
            )
    try:
        stored = to_json(headers)
    except ValueError as error:
        raise InvalidJob(f"The headers cannot be stored: {error}.") from None
    if len(stored) > _MOST_BYTES:
        raise InvalidJob(
            f"The headers take {len(stored):,} bytes; expected at most {_MOST_BYTES:,}. "
            f"Put larger values in the job's fields."
        )
    return stored.decode()
