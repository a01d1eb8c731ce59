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
    """How much of a limit is used."""

    used: int
    """The amount in use."""
    limit: int | None
    """The limit, or `None` if there is none."""


@dataclass(frozen=True)
class Quota(Gauge):
    """The use of the daily quota in the last 24 hours."""

    by_job: Counts = field(default_factory=Counts)
    """The executions of each job name."""
    by_hour: dict[datetime, dict[str, int]] = field(default_factory=dict)
    """The same for each hour, under the time at which that hour began."""
    by_tenant: Counts = field(default_factory=Counts)
    """The executions of the ten tenants that used the most."""


@dataclass(frozen=True, kw_only=True)
class TenantRecord:
    """A tenant's plan, and its use."""

    name: str
    """The tenant, as text."""
    weight: int
    """How many steps it starts in each of its turns."""
    daily_executions: int | None
    """Its own quota, or else the default one. `None` means unlimited."""
    throttles: dict[str, dict[str, int | str]]
    """The limits of throttles that its plan overrides."""
    paused: bool
    """True if it is paused."""
    used: int
    """Its executions in the last 24 hours."""
    waiting: int
    """Its backlog of steps, counted as for `QueueHealth`."""


@dataclass(frozen=True)
class Usage:
    """What `app.usage` returns. Each field is about the limit of the same name."""

    daily_executions: Quota
    """The steps that have started in the last 24 hours."""
    scheduled_jobs: Gauge
    """The live triggers."""
    active_batches: Gauge
    """The batches that hold a slot."""
    holding_batches: Gauge
    """The batches that wait for a slot."""


@dataclass(frozen=True, kw_only=True)
class QueueHealth:
    """The backlog of one queue."""

    waiting: int = 0
    """Its ready steps, its Holding jobs, and the chunks that its batches have yet to start."""
    startable: int = 0
    """The steps that lack only a worker."""
    running: int = 0
    """The steps that are running."""
    oldest_seconds: float = 0.0
    """How long the oldest startable step has waited."""
    paused: bool = False
    """True if this queue is paused, or everything is."""


@dataclass(frozen=True, kw_only=True)
class ThrottleHealth:
    """The use of one throttle."""

    running: Gauge
    """The steps that are running, and its `concurrency`."""
    started: Gauge
    """The steps that started in the last window, and how many its `rate` allows."""
    window_seconds: float | None
    """The length of that window, or `None` if it has no rate."""
    closed_until: datetime | None
    """When it opens again, if a `Retry` has closed it."""
    per_tenant: bool
    """True if each tenant has its own allowance."""
    tenant: str | None
    """Whose figures these are, in that case. It is the fullest among the busiest tenants."""


@dataclass(frozen=True, kw_only=True)
class LiveBeat:
    """A beat that is running."""

    id: str
    """Its id."""
    seen_at: datetime
    """When it last checked in."""
    holds_lock: bool
    """True for the one beat that is active."""
    digest: str
    """A hash of its schedules, limits and throttles. Beats that agree have the same one."""
    problem: str | None
    """What is wrong with it, such as a bad edit of the settings file."""


@dataclass(frozen=True, kw_only=True)
class LiveWorker:
    """A worker that is running."""

    name: str
    """Its name in Celery."""
    seen_at: datetime
    """When it last checked in."""
    queues: list[str]
    """The queues that it reads."""
    concurrency: int
    """How many steps it can run at once."""


@dataclass(frozen=True, kw_only=True)
class Damage:
    """Something stored that could not be used, and was set aside."""

    problem: str
    found_at: datetime


@dataclass(frozen=True)
class InDoubt:
    """The steps that stopped during a database commit, whose outcome a beat has yet to learn."""

    steps: int
    """How many there are."""
    oldest_seconds: float
    """How long the oldest has been in doubt."""
    database: str
    """The name of the oldest one's database."""


@dataclass(frozen=True, kw_only=True)
class Health:
    """What `app.health` returns."""

    now: datetime
    """The time on Redis's clock."""
    paused: bool
    """True if everything is paused."""
    paused_jobs: list[str]
    """The job names that are paused."""
    paused_tenants: list[str]
    """The tenants that are paused, up to about a hundred."""
    queues: dict[str, QueueHealth]
    """Each queue, by name."""
    throttles: dict[str, ThrottleHealth]
    """Each throttle, by name."""
    waiting_by_job: Counts
    """The backlog of each job name."""
    waiting_by_tenant: Counts
    """The backlog of the ten tenants that have the largest."""
    delayed: int
    """How many steps wait for a delay or a backoff to end."""
    held_for_quota: int
    """How many steps wait for room in the daily quota."""
    held_for_memory: int
    """How many steps wait for memory in Redis."""
    in_doubt: InDoubt | None
    """The steps that are in doubt, or `None` if there are none."""
    memory: Gauge
    """Redis's memory, in bytes."""
    history_cut_at: datetime | None
    """When records were last deleted early to free memory."""
    beats: list[LiveBeat]
    """The beats that are running."""
    workers: list[LiveWorker]
    """The workers that are running."""
    last_tick_at: datetime | None
    """When the active beat last checked in."""
    outcomes: dict[tuple[str, str], int]
    """How many jobs have ended, by name and outcome.

    The outcome is `"Completed"`, `"CompletedWithErrors"`, `"Failed"` or `"Aborted"`. If no worker
    knows a name, its totals move to `"(unknown)"` soon after its last job has been deleted.
    """
    fires: int
    """How many times triggers have fired."""
    last_lateness_seconds: float
    """How late the last fire was."""
    total_lateness_seconds: float
    """How late all those fires were, added up."""

    @property
    def is_cutting_history(self) -> bool:
        """True if records were deleted early in the last day."""
        return bool(self.history_cut_at and self.now - self.history_cut_at < timedelta(days=1))


@dataclass(frozen=True)
class AuditEntry:
    """One change that an operator made."""

    at: datetime
    """When it was made."""
    action: str
    """What was done, such as `"pause"` or `"retry"`."""
    kind: AuditKind
    """What it was done to.

    `"job"` is one job, `"jobs"` is many at once, and `"job_name"` is all jobs of one name.
    """
    target: str
    """The id or name of that thing."""
    detail: str
    """More about the change, in words."""
    who: str
    """Who made it. See `acting_as`."""
    source: str
    """Where it came from, such as the dashboard or the command."""


@dataclass(frozen=True)
class OutboxHealth:
    """The jobs that have committed in your databases, and that Redis may not have yet."""

    waiting: int
    oldest_seconds: float
