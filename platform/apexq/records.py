"""What apexq knows about jobs, triggers and limits, under Salesforce's names."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Any, Literal, NamedTuple

HeldFor = Literal["quota", "slot", "chain", "overlap", "memory", "signal"]
Hindrance = Literal["pause", "job_pause", "tenant_pause", "tenant_quota", "throttle"]
MissReason = Literal["outage", "overlap", "memory", "pause", "restore"]
AuditKind = Literal["app", "queue", "job", "jobs", "job_name", "trigger", "tenant"]


class Counts(dict[str, int]):
    """Named counts. A name that was never counted reads 0."""

    def __missing__(self, name: str) -> int:
        return 0


class JobStatus(StrEnum):
    HOLDING = "Holding"
    QUEUED = "Queued"
    PREPARING = "Preparing"
    PROCESSING = "Processing"
    COMPLETED = "Completed"
    FAILED = "Failed"
    ABORTED = "Aborted"

    @property
    def is_final(self) -> bool:
        return self in (JobStatus.COMPLETED, JobStatus.FAILED, JobStatus.ABORTED)


class JobType(StrEnum):
    SCHEDULED = "ScheduledApex"
    BATCH = "BatchApex"
    QUEUEABLE = "Queueable"
    FUTURE = "Future"
    FINALIZER = "Finalizer"
    ERROR_HANDLER = "ErrorHandler"
    WAIT_FOR = "WaitFor"


class TriggerState(StrEnum):
    WAITING = "WAITING"
    EXECUTING = "EXECUTING"
    BLOCKED = "BLOCKED"
    PAUSED = "PAUSED"
    PAUSED_BLOCKED = "PAUSED_BLOCKED"
    COMPLETE = "COMPLETE"
    ERROR = "ERROR"
    DELETED = "DELETED"

    @property
    def is_paused(self) -> bool:
        return self in (TriggerState.PAUSED, TriggerState.PAUSED_BLOCKED)


@dataclass(frozen=True, kw_only=True)
class Wait:
    """Why none of a job's steps is running."""

    reason: HeldFor | Hindrance | Literal["delay", "worker", "turn"]
    limit: str | None = None  # the throttle or the signal, or who the rest of the quota is kept for
    opens_at: datetime | None = None  # when there is room again or the wait times out, if known
    position: int | None = None  # in the flex queue
    job_id: str | None = None  # one that it waits for, in its chain or its trigger's open run
    backlog: int = 0  # the ready steps of its queue
    needs_beat: bool = False  # only a beat can end this wait, and none is running


class Progress(NamedTuple):
    done: float
    total: float | None = None


@dataclass(frozen=True, kw_only=True)
class JobRecord:
    """Salesforce's AsyncApexJob. `args` and `result` are JSON values."""

    id: str
    name: str
    args: dict[str, Any]
    job_type: JobType
    queue: str
    priority: int
    tenant: str | None
    tags: list[str]
    headers: dict[str, str]
    status: JobStatus
    held_for: HeldFor | None
    wait: Wait | None
    is_running: bool  # a worker has one of its steps, as it may for a while after an abort
    can_retry: bool
    why_no_retry: str | None  # only of a job that ended and is not ok
    delayed_until: datetime | None
    expires_at: datetime | None
    extended_status: str | None
    error_type: str | None
    progress: Progress | None
    total_job_items: int
    job_items_processed: int
    number_of_errors: int
    attempts: int
    parent_job_id: str | None
    trigger_id: str | None
    scheduled_for: datetime | None
    created_at: datetime
    started_at: datetime | None
    completed_at: datetime | None
    counts: Counts
    result: Any

    @property
    def ended(self) -> bool:
        return self.completed_at is not None

    @property
    def ok(self) -> bool:
        return self.status is JobStatus.COMPLETED and self.number_of_errors == 0


Standing = Literal["waiting", "started", "not_ok", "skipped", "ok"]


@dataclass(frozen=True)
class StageMember:
    id: str
    name: str
    standing: Standing


@dataclass(frozen=True)
class Stage:
    """`counts` has its jobs by their standing, and `sample` the few that most need attention."""

    id: str
    counts: Counts
    sample: list[StageMember]
    is_own: bool


@dataclass(frozen=True)
class Chain:
    """The stages that are nearest to one job's own; none, if it is in no chain."""

    stages: list[Stage]
    has_earlier: bool
    has_later: bool


@dataclass(frozen=True, kw_only=True)
class JobError:
    """An error that no retry followed. `job` is the job's name; `records` are a chunk's."""

    job_id: str
    job: str
    phase: str
    chunk: int | None = None
    type: str
    type_path: str = ""  # such as "builtins.KeyError"; empty if no exception was raised
    message: str
    traceback: str = ""
    at: datetime
    records: list[Any] | None = None
    scheduled_for: datetime | None = None  # the fire time, for a ScheduleOverdue


@dataclass(frozen=True, kw_only=True)
class TriggerRecord:
    """Salesforce's CronTrigger. `description` is its timing in words."""

    id: str
    name: str
    job_name: str
    args: dict[str, Any]
    priority: int | None
    tenant: str | None
    tags: list[str]
    cron_expression: str | None
    description: str
    zone: str
    state: TriggerState
    error: str | None
    blocked_by: list[str]
    waiting_runs: int
    overlap: str
    misfire: str
    declared: bool
    overridden: bool  # it is declared with another timing
    next_fire_time: datetime | None
    previous_fire_time: datetime | None
    last_success_at: datetime | None
    times_triggered: int
    times_missed: int
    start_at: datetime | None
    end_at: datetime | None
    finish_within: timedelta | None
    trouble: "Run | None"  # its latest fire time, if that was missed or its run was not ok
    overdue_for: datetime | None  # a fire time that has passed `finish_within` with no ok run


@dataclass(frozen=True, kw_only=True)
class Run:
    """One fire of a trigger, with all that it started; or `missed` fire times in a row.

    `ok` is None while the run is open, and for a plain Celery task, whose outcome is not known.
    """

    scheduled_for: datetime
    job_id: str | None
    ended_at: datetime | None
    ok: bool | None
    missed: int
    failed_job_id: str | None = None  # the first of its jobs that is not ok
    missed_because: MissReason | None = None
    is_late: bool = False  # it ended after the trigger's `finish_within`


@dataclass(frozen=True, kw_only=True)
class FailureGroup:
    """The jobs of one name that ended with one type of error. `example` is a message."""

    name: str
    error_type: str
    count: int
    example: str
    latest_at: datetime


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
