"""`Harness(replay=True)`: runs a step twice, as if its worker had died at the worst moment."""

from collections import Counter
from dataclasses import replace

from apexq import ApexqError, App
from apexq.jobs.context import Interruption
from apexq.jobs.values import json_of
from apexq.store.jobs import Call, job_name_of
from apexq.store.turns import Claim, Outcome
from apexq_workers.steps.commits import Commits
from apexq_workers.steps.failures import failure
from apexq_workers.steps.host import Host
from apexq_workers.steps.scope import StepScope
from apexq_workers.steps.step import Step


class NotRepeatable(ApexqError):
    """With `replay=True`, a step's second run did not submit what its first run had.

    After a real crash, only the second run's submits would count. It is also raised if a batch's
    `start` yields a `Checkpoint`, but never reads `ctx.resume_from`.
    """


class Replayed(Interruption):
    """Ends the first run just before its commit, since a step that has committed never reruns."""

    outcome: Outcome


def run_twice(app: App, host: Host[StepScope], token: str, claim: Claim) -> Step:
    """Returns the run whose outcome counts."""
    first = _FirstRun(app, host, token, claim)
    first.run()
    rolled_back = first.error.outcome if isinstance(first.error, Replayed) else None
    if first.outcome["outcome"] != "success" and not rolled_back:
        return first
    second = Step(app, host, token, replace(claim, attempt=claim.attempt + 1))
    second.run()
    if second.outcome["outcome"] == "start_over":
        _fail(second, f"{claim.name}.start yields a Checkpoint, but never reads ctx.resume_from.")
    elif second.outcome["outcome"] == "success":
        # The rows that were rolled back may have had other ids, which a child's fields would show.
        outcomes = rolled_back or first.outcome, second.outcome
        before, after = (_submits(each, with_fields=not rolled_back) for each in outcomes)
        if before != after:
            _fail(
                second,
                f"{claim.name} submitted {_listed(before - after)} at first, and then "
                f"{_listed(after - before)} in its place. Only a step's last run counts, so it "
                f"must submit the same even if it finds its work done.",
            )
    return second


class _DyingCommits(Commits):
    def success(self) -> Outcome:
        death = Replayed()
        death.outcome = super().success()
        raise death


class _FirstRun(Step):
    commits_class = _DyingCommits


def _fail(step: Step, why: str) -> None:
    step.error = NotRepeatable(why)
    # If this run has committed a transaction, a success is all that it can be.
    if "receipt" not in step.outcome:
        step.outcome = {"outcome": "error", "error": failure(step.error), "final": True}


def _submits(outcome: Outcome, with_fields: bool) -> Counter[str]:
    """Without their ids, which are new each time."""
    calls = outcome.get("calls", ())
    own_ids = {call["id"] for call in calls if call["op"] != "abort"}
    return Counter(_describe(call, own_ids, with_fields) for call in calls)


def _describe(call: Call, own_ids: set[str], with_fields: bool) -> str:
    if call["op"] == "abort":
        return f"an abort of {'a new job' if call['id'] in own_ids else call['id']}"
    name = f"the signal {call['name']!r}" if call["op"] == "signal" else job_name_of(call)
    return f"{name}({json_of(call['args'])})" if with_fields else name


def _listed(submits: Counter[str]) -> str:
    return ", ".join(submits.elements())[:300] or "nothing"
