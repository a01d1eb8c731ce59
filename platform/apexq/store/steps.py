"""A worker's side of the store: claim a step, keep its lease, commit its outcome."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NotRequired, TypedDict

from apexq.records import JobType
from apexq.store.connection import Connection, Reply, log
from apexq.store.jobs import Call, JobSpec


class Policy(TypedDict, total=False):
    """How to treat a job's failure and its end. Recovery needs it, so it is stored with the job."""

    retries: int
    backoff: int
    handlers: list[JobSpec]
    finalizer: JobSpec


class Terms(TypedDict):
    """How a worker runs a step. One that does not know the job gives no type and no queue."""

    timeout: int
    type: NotRequired[JobType]
    queue: NotRequired[str]
    policy: NotRequired[Policy]


Burst = Literal["batch", "name"]


@dataclass(slots=True, kw_only=True)
class Claim:
    token: str
    serial: int
    timeout: int
    job_id: str
    step: str
    attempt: int
    fields: str
    counts: dict[str, str] = field(default_factory=dict)
    generation: int = 0
    records: str | None = None
    number_of_errors: int = 0
    scope: int | None = None
    concurrency: int | None = None
    depth: int = 1
    max_depth: int | None = None
    trigger_id: str | None = None
    scheduled_for: int | None = None
    zone: str | None = None
    # Only for a finalizer: its job, what ended that, and how many failed in a row before it.
    subject_id: str | None = None
    cause: Reply | None = None
    failures: int = 0


class Failure(TypedDict):
    type: str
    message: str
    traceback: NotRequired[str]


class Outcome(TypedDict, total=False):
    """See commit.lua for which keys go with which outcome."""

    outcome: Literal["success", "error", "later", "unfit"]
    calls: Sequence[Call]
    counts: dict[str, str]
    result: str
    fields: str
    chunks: int
    concurrency: int
    error: Failure
    final: bool
    delay: int


@dataclass(slots=True)
class Receipt:
    lease_was_lost: bool
    next_claim: Claim | None


class StepStore:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def claim(self, job_id: str, step: str, token: str, lease: int, terms: Terms) -> Claim | str:
        """The claim, or a word for why there is none."""
        reply = self._connection.transition(
            "claim", job_id=job_id, step=step, token=token, lease=lease, **terms
        )
        return Claim(token=token, **reply["claim"]) if "claim" in reply else str(reply["skipped"])

    def stage(self, claim: Claim, first: int, chunks: Sequence[str]) -> bool:
        """Store chunks, numbered from `first`. False if `start` should stop."""
        return "stop" not in self._connection.transition(
            "stage", token=claim.token, serial=claim.serial, first=first, chunks=chunks
        )

    def commit(
        self, claim: Claim, outcome: Outcome, lease: int, burst: Burst | None = None
    ) -> Receipt:
        reply = self._connection.transition(
            "commit", token=claim.token, serial=claim.serial, lease=lease, burst=burst, **outcome
        )
        next_claim = Claim(token=claim.token, **reply["claim"]) if "claim" in reply else None
        return Receipt(reply.get("lost", False), next_claim)

    def renew(
        self,
        worker: str,
        queues: Sequence[str],
        concurrency: int,
        tokens: Sequence[str],
        lease: int,
    ) -> tuple[list[str], bool]:
        """Returns the tokens whose processes must be killed, and whether a message waits."""
        about = {"queues": queues, "concurrency": concurrency, "lease": lease}
        reply = self._connection.transition(
            "renew",
            worker=worker,
            about=about,
            tokens=tokens,
            lease=lease,
            list_prefix=self._connection.address.list_prefix,
        )
        return list(reply["kill"]), reply["has_backlog"]

    def forfeit(self, tokens: Sequence[str]) -> None:
        """Give up the leases of tasks that have died."""
        self._recover(tokens=tokens)

    def recover_expired(self, lease: int) -> bool:
        """Take away one page of expired leases. True if there are more."""
        return self._recover(lease=lease)

    def _recover(self, **which: object) -> bool:
        reply = self._connection.transition("recover", **which)
        for step, _, job_id in (each.partition(":") for each in reply["recovered"]):
            log(logging.WARNING, "step.recovered", job_id=job_id, step=step)
        return bool(reply["more"])

    def take_message(self) -> tuple[str, str, str] | None:
        """Pop the oldest message as Celery would: the job's name, its id and the step."""
        message = self._connection.transition("take").get("message")
        return (message[0], message[1], message[2]) if message else None
