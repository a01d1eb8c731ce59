"""The records of jobs, their errors and their chains."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Any, Literal, NamedTuple

HeldFor = Literal["quota", "slot", "chain", "overlap", "memory", "signal"]


Hindrance = Literal["pause", "job_pause", "tenant_pause", "tenant_quota", "throttle"]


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
class FailureGroup:
    """The jobs of one name that ended with one type of error. `example` is a message."""

    name: str
    error_type: str
    count: int
    example: str
    latest_at: datetime
