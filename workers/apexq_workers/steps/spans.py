"""A step's span in each tracer that the program uses. A tracer that fails harms no step."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager

from apexq.integrations.tracing import Tracer
from apexq.logs import EventLog
from apexq.store.connection import present
from apexq.store.turns import Claim
from apexq_workers.steps.failures import printable

log = EventLog("apexq.worker")


class Spans:
    def __init__(self, tracers: list[Tracer], claim: Claim, headers: Mapping[str, str]) -> None:
        self._tracers, self._open = tracers, ExitStack()
        known = present(
            job_id=claim.job_id, step=claim.label, attempt=claim.attempt, tenant=claim.tenant
        )
        about = {f"apexq.{name}": value for name, value in known.items()}
        for tracer in tracers:
            with _harming_nothing():
                self._open.enter_context(tracer.span(claim.name, headers, about))

    def close(self, error: BaseException | None, is_final: bool) -> None:
        for tracer in self._tracers:
            with _harming_nothing():
                if error is not None:
                    tracer.note_error(printable(error), is_final)
        with _harming_nothing():
            self._open.close()


@contextmanager
def _harming_nothing() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        log.failure("trace.failed", error)
