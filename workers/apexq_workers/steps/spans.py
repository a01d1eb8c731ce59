"""A step's span in each tracer that the program uses. A tracer that fails harms no step."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager

from apexq.integrations.tracing import NoteError, Tracer
from apexq.logs import EventLog
from apexq.store.connection import present
from apexq.store.turns import Claim
from apexq_workers.steps.secrets import StepSecrets

log = EventLog("apexq.worker")


class Spans:
    def __init__(
        self,
        tracers: list[Tracer],
        app_name: str,
        claim: Claim,
        headers: Mapping[str, str],
        secrets: StepSecrets | None,
    ) -> None:
        self._open, self._error_notes = ExitStack(), list[NoteError]()
        known = present(
            job_id=claim.job_id, step=claim.label, attempt=claim.attempt, tenant=claim.tenant
        )
        about = {f"apexq.{name}": value for name, value in known.items()} | {
            "messaging.system": "apexq",
            "messaging.operation.name": "process",
            "messaging.operation.type": "process",
            "messaging.destination.name": f"{app_name}.{claim.queue}",
            "messaging.message.id": claim.job_id,
        }
        for tracer in tracers:
            with _harming_nothing():
                span = tracer.span(claim.name, headers, about)
                self._error_notes.append(self._open.enter_context(span))
                if secrets and (hide := getattr(tracer, "hide", None)):
                    hide(secrets.now)

    def close(self, error: BaseException | None, is_final: bool) -> None:
        for note_error in self._error_notes:
            with _harming_nothing():
                if error is not None:
                    note_error(error, is_final)
        with _harming_nothing():
            self._open.close()


@contextmanager
def _harming_nothing() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        log.failure("trace.failed", error)
