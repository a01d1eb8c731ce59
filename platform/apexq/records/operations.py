"""The records of usage, health, tenants and the audit trail."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Literal, NamedTuple

from apexq.records.jobs import Counts

AuditKind = Literal["app", "queue", "job", "jobs", "job_name", "trigger", "tenant"]


class Throughput(NamedTuple):
    """How the jobs ended in the period that begins at `start`."""

    start: datetime
    ok: int
    failed: int
    aborted: int


@dataclass(frozen=True)
class Gauge:
    """`limit` is None if it has been lifted."""

    used: int
    limit: int | None


@dataclass(frozen=True)
class Quota(Gauge):
    """The steps that have started. `by_tenant` has the ten that used the most."""

    by_job: Counts = field(default_factory=Counts)
    by_hour: dict[datetime, dict[str, int]] = field(default_factory=dict)
    by_tenant: Counts = field(default_factory=Counts)


@dataclass(frozen=True, kw_only=True)
class TenantRecord:
    """A tenant's plan, and how it stands."""

    name: str
    weight: int
    daily_executions: int | None  # its own quota or the default one; None is unlimited
    throttles: dict[str, dict[str, int | str]]  # only its overrides
    paused: bool
    used: int  # executions in the last day
    waiting: int  # steps, counted as for a queue


@dataclass(frozen=True)
class Usage:
    daily_executions: Quota
    scheduled_jobs: Gauge
    active_batches: Gauge
    holding_batches: Gauge


@dataclass(frozen=True, kw_only=True)
class QueueHealth:
    """`waiting` counts ready steps, Holding jobs, and the chunks that batches have yet to open.

    `startable` and `oldest_seconds` are about the steps that lack only a worker.
    """

    waiting: int = 0
    startable: int = 0
    running: int = 0
    oldest_seconds: float = 0.0
    paused: bool = False


@dataclass(frozen=True, kw_only=True)
class ThrottleHealth:
    """Of a throttle per tenant, the figures are those of the fullest among the busiest tenants."""

    running: Gauge
    started: Gauge  # in the last window
    window_seconds: float | None
    closed_until: datetime | None
    per_tenant: bool
    tenant: str | None


@dataclass(frozen=True, kw_only=True)
class LiveBeat:
    id: str
    seen_at: datetime
    holds_lock: bool
    digest: str
    problem: str | None


@dataclass(frozen=True, kw_only=True)
class LiveWorker:
    name: str
    seen_at: datetime
    queues: list[str]
    concurrency: int


@dataclass(frozen=True, kw_only=True)
class Damage:
    """Something stored that could not be used, and was set aside."""

    problem: str
    found_at: datetime


@dataclass(frozen=True)
class InDoubt:
    """The steps that stopped during a commit to a database, until a beat has asked it."""

    steps: int
    oldest_seconds: float
    database: str  # that of the oldest


@dataclass(frozen=True, kw_only=True)
class Health:
    """`outcomes` counts ended jobs by name and outcome; lateness is that of fires."""

    now: datetime
    paused: bool
    paused_jobs: list[str]
    paused_tenants: list[str]  # about a hundred at most
    queues: dict[str, QueueHealth]
    throttles: dict[str, ThrottleHealth]
    waiting_by_job: Counts
    waiting_by_tenant: Counts  # the ten with the most
    delayed: int
    held_for_quota: int
    held_for_memory: int
    in_doubt: InDoubt | None
    memory: Gauge  # of Redis, in bytes
    history_cut_at: datetime | None  # when records last went before their time, to free memory
    beats: list[LiveBeat]
    workers: list[LiveWorker]
    last_tick_at: datetime | None
    outcomes: dict[tuple[str, str], int]
    fires: int
    last_lateness_seconds: float
    total_lateness_seconds: float

    @property
    def is_cutting_history(self) -> bool:
        return bool(self.history_cut_at and self.now - self.history_cut_at < timedelta(days=1))


@dataclass(frozen=True)
class AuditEntry:
    """One change by an operator. `target` is the id or name of what `kind` says."""

    at: datetime
    action: str
    kind: AuditKind
    target: str
    detail: str
    who: str
    source: str


@dataclass(frozen=True)
class OutboxHealth:
    """The jobs that have committed in your databases, and that Redis may not have yet."""

    waiting: int
    oldest_seconds: float
