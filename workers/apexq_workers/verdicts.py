"""What became of a step's outcome once the store had answered, and the log line that says so."""

import logging
from typing import Literal

from apexq.integrations.tracing import STEP_LOGGER
from apexq.logs import EventLog
from apexq.store.turns import ExchangeReply, OutcomeKind
from apexq_workers.steps.step import Step

log = EventLog(STEP_LOGGER)

# The outcome that the store recorded, or why it recorded none.
Verdict = OutcomeKind | Literal["lost", "dropped"]

_LOGGED = {
    "success": (logging.INFO, "step.succeeded"),
    "later": (logging.INFO, "step.postponed"),
    "handed_back": (logging.INFO, "step.handed_back"),
    "dropped": (logging.INFO, "step.aborted"),
    "no_room": (logging.WARNING, "step.waits_for_memory"),
    "put_back": (logging.WARNING, "step.put_back"),
    "start_over": (logging.WARNING, "step.starts_over"),
    "lost": (logging.WARNING, "step.lease_lost"),
    "error": (logging.ERROR, "step.failed"),
    "unstarted": (logging.DEBUG, "step.unstarted"),
}


def verdict_on(step: Step, reply: ExchangeReply) -> Verdict:
    """For a lease that has not been lost."""
    return "dropped" if step.claim.step_id in reply.dropped else step.outcome["outcome"]


def log_verdict(step: Step, verdict: Verdict, with_traceback: bool = True) -> None:
    level, event = _LOGGED[verdict]
    if log.is_enabled_for(level):
        claim, error = step.claim, step.outcome.get("error")
        about = {"job_id": claim.job_id, "job": claim.name, "step": claim.label}
        cause = {"error": f"{error['type']}: {error['message']}"} if error else {}
        is_traced = verdict == "error" and with_traceback
        trace = step.to_report(step.error) if is_traced and step.error else None
        log.with_trace(level, event, {**about, "attempt": claim.attempt, **cause}, trace)
