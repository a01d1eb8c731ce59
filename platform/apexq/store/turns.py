"""A worker's side of the store: publish definitions, exchange steps, and keep leases."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Literal, NamedTuple, NotRequired, TypedDict

from apexq.jobs.registry import Published
from apexq.store.connection import Connection, Reply, log
from apexq.store.jobs import Call, Seen


@dataclass(slots=True)
class Claim:
    """All that a worker needs to run one step."""

    job_id: str
    name: str
    kind: Literal["execute", "start", "chunk", "finish", "finalize"]
    fields: str
    queue: str = ""
    attempt: int = 1
    chunk: int | None = None
    records: str | None = None
    generation: int = 0
    has_counts: bool = False
    losses: int = 0  # how many workers it has lost, if it may have killed the last
    number_of_errors: int = 0
    scope: int | None = None
    concurrency: int | None = None
    tenant: str | None = None
    headers: str | None = None
    retried: int = 0
    depth: int = 1
    max_depth: int | None = None
    trigger_id: str | None = None
    scheduled_for: int | None = None
    zone: str | None = None
    failures: int = 0  # how many in a row led to this job
    stage: str | None = None
    checkpoint: str | None = None
    seen: Seen | None = None  # what its success will change, for the checks of its calls
    # Only for a finalizer: its job, and what ended that.
    subject_id: str | None = None
    cause: Reply | None = None

    step_id: str = field(init=False)
    label: str = field(init=False)  # what tells this step from its job's others

    def __post_init__(self) -> None:
        self.step_id = f"{self.chunk}/{self.job_id}" if self.chunk else self.job_id
        self.label = str(self.chunk or self.kind)


class Failure(TypedDict):
    type: str
    type_path: NotRequired[str]
    message: str
    traceback: NotRequired[str]


class StepNotes(TypedDict):
    """`logged` counts all the lines of this attempt, of which `lines` has the last."""

    attempt: int
    logged: int
    lines: Sequence[str]
    progress: NotRequired[Sequence[float]]


OutcomeKind = Literal[
    "success", "error", "later", "no_room", "put_back", "handed_back", "start_over", "unstarted"
]


class Outcome(TypedDict, total=False):
    """See core/exchanges.lua for which keys go with which outcome."""

    step: str
    outcome: OutcomeKind
    calls: Sequence[Call]
    counts: dict[str, str]
    result: str
    handed_on: str
    remark: str
    fields: str
    chunks: int
    concurrency: int
    error: Failure
    final: bool
    delay: int
    close: str
    room: int
    size: int
    notes: StepNotes
    receipt: str
    last_fields: str


class Effects(TypedDict):
    """Those of a checkpoint; see core/checkpoints.lua."""

    attempt: int
    serial: int
    checkpoint: str
    calls: NotRequired[Sequence[Call]]
    counts: NotRequired[dict[str, str]]
    fields: NotRequired[str]
    chunks: NotRequired[int]


class Exchange(TypedDict):
    """What a worker commits under one lease, and how many more steps it would like on it."""

    token: str
    serial: int  # how many exchanges it has made under this token
    outcomes: list[Outcome]
    take: int


class ExchangeReply(NamedTuple):
    claims: list[Claim]
    dropped: Sequence[str]  # the ids of steps whose job was aborted while they ran
    is_lost: bool  # the lease was taken away, so nothing was recorded
    is_gone: bool  # there is no such lease, as when an exchange that ended it was sent twice
    store_born: str | None  # changes if Redis loses its data

    def ends_lease(self, store_born: str | None) -> bool:
        """True if the lease was lost. `store_born` is from its last exchange, if it has had one."""
        return self.is_lost or store_born not in (None, self.store_born)


class WorkerReport(TypedDict):
    queues: Sequence[str]
    concurrency: int


class Renewal(NamedTuple):
    lost: list[str]  # the tokens whose lease was taken away
    stopping: Mapping[str, str]  # by id, the generation of each job whose steps are to stop
    has_backlog: bool

    def asks_to_stop(self, job_id: str, generation: int) -> bool:
        return self.stopping.get(job_id) == str(generation)


def counts_as_text(counts: Mapping[str, int]) -> dict[str, str]:
    """Lua's numbers would round them."""
    return {name: str(int(amount)) for name, amount in list(counts.items())}


class TurnStore:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def publish(self, definitions: Published) -> None:
        digest, text = definitions
        self._connection.transition("publish", digest=digest, definitions=text)

    def exchange(
        self,
        token: str,
        serial: int,
        queue: str,
        definitions: Published,
        lease: int,
        outcomes: Sequence[Outcome],
        take: int,
        quick: Collection[str] = (),
    ) -> ExchangeReply:
        """It takes over one step only of jobs that have `burst=True`, or are named in `quick`."""
        more = {"quick": dict.fromkeys(quick, True)} if quick else {}
        while "unpublished" in (
            reply := self._connection.transition(
                "exchange",
                token=token,
                serial=serial,
                queue=queue,
                definitions=definitions.digest,
                lease=lease,
                outcomes=outcomes,
                take=take,
                **more,
            )
        ):
            self.publish(definitions)
        return self._parsed(queue, reply, reply.get("attachments"))

    def exchange_wide(
        self,
        queue: str,
        definitions: Published,
        lease: int,
        exchanges: Sequence[Exchange],
        wake: bool,
    ) -> tuple[list[ExchangeReply], bool]:
        """Returns a reply for each exchange, and whether it got fewer steps than it asked for."""
        args = {"queue": queue, "definitions": definitions.digest, "lease": lease, "wake": wake}
        send = partial(self._connection.transition, "exchange_wide", exchanges=exchanges, **args)
        while "unpublished" in (reply := send()):
            self.publish(definitions)
        replies = [self._parsed(queue, each, reply.get("attachments")) for each in reply["replies"]]
        return replies, reply["is_short"]

    # The next three raise InvalidState if the step is to stop, and LimitExceeded if Redis is full.

    def add_chunks(self, token: str, claim: Claim, first: int, chunks: Sequence[str]) -> None:
        """They are numbered from `first`."""
        self._for_step("add_chunks", token, claim, first=first, attachments=chunks)

    def prepare(
        self, token: str, claim: Claim, receipt: str, database: str, effects: Outcome | Effects
    ) -> None:
        """Stores what is to take effect if the transaction with this receipt commits."""
        self._for_step("prepare", token, claim, receipt=receipt, database=database, effects=effects)

    def checkpoint(self, token: str, claim: Claim, effects: Effects, receipt: str | None) -> None:
        self._for_step("checkpoint", token, claim, effects=effects, receipt=receipt)

    def note(self, token: str, claim: Claim, notes: StepNotes) -> None:
        self._for_step("note", token, claim, notes=notes)

    def renew(
        self,
        worker: str,
        about: WorkerReport,
        definitions: Published,
        tokens: Sequence[str],
        lease: int,
    ) -> Renewal:
        reply = self._connection.transition(
            "renew",
            worker=worker,
            about={**about, "silence": lease // 2},
            tokens=tokens,
            lease=lease,
            definitions=definitions.digest,
        )
        if reply["unpublished"]:
            self.publish(definitions)
        return Renewal(list(reply["lost"]), reply["stopping"], reply["has_backlog"])

    def forfeit(self, tokens: Sequence[str], outcomes: Mapping[str, Outcome] | None = None) -> None:
        """Give up the leases of dead processes. `outcomes` says, by token, why any was killed."""
        self._recover(tokens=tokens, outcomes=outcomes)

    def set_alone(self, token: str, is_alone: bool) -> None:
        """Whether a lease's step is all that its worker runs, and so to blame if that dies."""
        self._connection.transition("isolate", token=token, is_alone=is_alone)

    def recover_expired(self, lease: int) -> bool:
        """Take away one page of expired leases. True if there are more."""
        return self._recover(lease=lease)

    def next_queue(self) -> str | None:
        """The queue whose next step has waited longest, if any has one that may start."""
        return self._connection.query("next_queue").get("queue")

    def _parsed(
        self, queue: str, reply: Reply, attachments: Sequence[bytes] | None
    ) -> ExchangeReply:
        described = reply.get("claims", ())
        if attachments:
            for claim in described:
                for part in ("fields", "records"):
                    if type(claim.get(part)) is int:
                        claim[part] = attachments[claim[part] - 1].decode()
        claims = [Claim(**claim, queue=queue) for claim in described]
        dropped = reply.get("dropped", ())
        return ExchangeReply(
            claims, dropped, "lost" in reply, "gone" in reply, self._connection.born
        )

    def _for_step(self, name: str, token: str, claim: Claim, **args: object) -> None:
        step = {"token": token, "step": claim.step_id, "attempt": claim.attempt}
        self._connection.transition(name, **step, **args)

    def _recover(self, **which: object) -> bool:
        reply = self._connection.transition("recover", **which)
        for chunk, _, job_id in (each.rpartition("/") for each in reply["recovered"]):
            log(logging.WARNING, "step.recovered", job_id=job_id, chunk=int(chunk or 0) or None)
        return bool(reply["more"])
