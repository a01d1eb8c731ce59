"""What a worker does with a message: claim the step, run it, commit it, and perhaps burst on."""

import logging
import math
import time
from collections.abc import Callable

from apexq import App
from apexq.client.calls import spec_of
from apexq.jobs.registry import Definition
from apexq.logs import EventLog
from apexq.store.connection import patience
from apexq.store.steps import Burst, Claim, Outcome, Policy, Terms
from apexq.times import MINUTE
from apexq_workers.step import Step

log = EventLog("apexq.worker")

# Long enough to spread Celery's cost per message thin, and short enough not to delay a shutdown.
BURST_SECONDS = 0.25


def run_step(app: App, name: str, claim: Claim) -> tuple[Outcome, BaseException | None]:
    step = Step(app, name, claim)
    return step.run(), step.error


def run_message(
    app: App,
    name: str,
    job_id: str,
    step_name: str,
    token: str,
    burst_seconds: float,
    run: Callable[[App, str, Claim], tuple[Outcome, BaseException | None]] = run_step,
) -> tuple[str, BaseException | None]:
    """Returns a word for what happened, and the exception if a step failed."""
    store, lease = app.store.steps, app.settings.lease
    definition = app.registry.get(name)
    burst: Burst | None = "batch" if step_name.isdigit() else None
    burst = "name" if definition and definition.burst else burst
    burst_ends = time.monotonic() + burst_seconds
    # An outage must not fail a step that is healthy, so everything here waits for Redis.
    with patience(math.inf):
        claim = store.claim(job_id, step_name, token, lease, terms_for(app, definition, step_name))
        if not isinstance(claim, Claim):
            return claim, None
        while True:
            outcome, error = run(app, name, claim)
            is_in_time = time.monotonic() < burst_ends
            receipt = store.commit(claim, outcome, lease, burst if is_in_time else None)
            word = "lost" if receipt.lease_was_lost else outcome["outcome"]
            _log(name, claim, word, outcome)
            if receipt.next_claim is None:
                return word, error
            claim = receipt.next_claim


def terms_for(app: App, definition: Definition | None, step_name: str) -> Terms:
    terms, policy = Terms(timeout=MINUTE), Policy()
    if app.registry.error_handlers:
        policy["handlers"] = [spec_of(handler) for handler in app.registry.error_handlers]
    if definition:
        timeout = definition.start_timeout if step_name == "start" else definition.timeout
        terms = Terms(timeout=timeout, type=definition.job_type, queue=definition.queue)
        if definition.retries:
            policy |= {"retries": definition.retries, "backoff": definition.backoff}
        if definition.finalizer:
            policy["finalizer"] = spec_of(definition.finalizer)
    if policy:
        terms["policy"] = policy
    return terms


_EVENTS = {
    "success": (logging.DEBUG, "step.succeeded"),
    "later": (logging.INFO, "step.postponed"),
    "unfit": (logging.WARNING, "step.put_back"),
    "lost": (logging.WARNING, "step.lease_lost"),
    "error": (logging.ERROR, "step.failed"),
}


def _log(name: str, claim: Claim, word: str, outcome: Outcome) -> None:
    level, event = _EVENTS[word]
    error = outcome.get("error")
    cause = {"error": f"{error['type']}: {error['message']}"} if error else {}
    log(
        level, event, job_id=claim.job_id, job=name, step=claim.step, attempt=claim.attempt, **cause
    )
