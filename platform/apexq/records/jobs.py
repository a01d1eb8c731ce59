"""The records of jobs, their errors and their chains."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Any, Literal, NamedTuple

HeldFor = Literal["quota", "slot", "chain", "overlap", "memory", "signal"]


Hindrance = Literal["pause", "job_pause", "tenant_pause", "tenant_quota", "throttle"]


class Counts(dict[str, int]):
    """A dict of whole numbers by name. A name that was never counted reads as 0."""

    def __missing__(self, name: str) -> int:
        return 0


class JobStatus(StrEnum):
    """Where a job is in its life. Each member is also a string."""

    HOLDING = "Holding"
    """The job is held back, and its record's `held_for` says for what."""
    QUEUED = "Queued"
    """The job waits for a worker. A delay, a backoff, a pause or a throttle can keep it here."""
    PREPARING = "Preparing"
    """A batch's `start` is listing its records."""
    PROCESSING = "Processing"
    """A step is running, or a batch is working through its chunks."""
    COMPLETED = "Completed"
    """All of its steps have run. Some chunks of a batch may have failed, so check `ok`."""
    FAILED = "Failed"
    """A step other than a chunk has failed, and no retry follows."""
    ABORTED = "Aborted"
    """The job was aborted, it expired, or an earlier stage of its chain failed."""

    @property
    def is_final(self) -> bool:
        """True for Completed, Failed and Aborted."""
        return self in (JobStatus.COMPLETED, JobStatus.FAILED, JobStatus.ABORTED)


class JobType(StrEnum):
    """The kind of a job. Each member is also a string."""

    SCHEDULED = "ScheduledApex"
    """A `Schedulable`, or a function with `app.scheduled`."""
    BATCH = "BatchApex"
    """A `Batchable`."""
    QUEUEABLE = "Queueable"
    """A `Queueable`."""
    FUTURE = "Future"
    """A function with `app.future`."""
    FINALIZER = "Finalizer"
    """The call of another job's `finalize`."""
    ERROR_HANDLER = "ErrorHandler"
    """A function with `app.on_error`."""
    WAIT_FOR = "WaitFor"
    """A `WaitFor`."""


@dataclass(frozen=True, kw_only=True)
class Wait:
    """Why none of an open job's steps is running."""

    reason: HeldFor | Hindrance | Literal["delay", "worker", "turn"]
    """What the job waits for. With a reason that `held_for` can have, its status is Holding.

    - `"quota"`: room in the app's daily quota.
    - `"slot"`: a batch slot.
    - `"chain"`: the stage before it.
    - `"overlap"`: the end of its trigger's open run.
    - `"memory"`: free memory in Redis.
    - `"signal"`: its signal.
    - `"pause"`, `"job_pause"`, `"tenant_pause"`: the end of a pause of its queue, its name or its
      tenant.
    - `"tenant_quota"`: room in its tenant's daily quota.
    - `"throttle"`: a throttle.
    - `"delay"`: the end of a delay, or of the wait before a retry.
    - `"worker"`: a worker, because none reads its queue.
    - `"turn"`: its turn in the queue.
    """
    limit: str | None = None
    """The name of the throttle or the signal.

    For the quota, it says who the rest is kept for: `"kept_for_schedules"`, `"runs"` or
    `"batches"`.
    """
    opens_at: datetime | None = None
    """When the wait ends or times out, if that is known."""
    position: int | None = None
    """The batch's place in the flex queue."""
    job_id: str | None = None
    """A job that it waits for, in its chain or in its trigger's open run."""
    backlog: int = 0
    """How many steps are ready in its queue."""
    needs_beat: bool = False
    """True if only a beat can end this wait, and none is running."""


class Progress(NamedTuple):
    """What a step last reported with `ctx.progress`."""

    done: float
    """The amount that is done."""
    total: float | None = None
    """The whole amount, if the step gave one."""


@dataclass(frozen=True, kw_only=True)
class JobRecord:
    """A job as it was when you read it. It corresponds to Salesforce's AsyncApexJob."""

    id: str
    """The job's id."""
    name: str
    """The name of its class or function, unless it was given another."""
    args: dict[str, Any]
    """Its fields, as plain JSON."""
    job_type: JobType
    """Its kind."""
    queue: str
    """The queue in which its steps wait."""
    priority: int
    """From -100 to 100."""
    tenant: str | None
    """Whose job it is."""
    tags: list[str]
    """Its own tags, and those that it inherited."""
    headers: dict[str, str]
    """What the app's `on_submit` functions and any tracers added."""
    status: JobStatus
    """Where it is in its life."""
    held_for: HeldFor | None
    """What it waits for, if its status is Holding. `Wait` explains each value."""
    wait: Wait | None
    """Why none of its steps is running. It is `None` if one is, or if the job has ended."""
    is_running: bool
    """True if a worker has one of its steps. That can last for a while after an abort."""
    can_retry: bool
    """True if `app.jobs.retry` would accept it now."""
    why_no_retry: str | None
    """Why it cannot be retried, if it has ended and is not ok."""
    delayed_until: datetime | None
    """When its delay, or its wait before a retry, ends."""
    expires_at: datetime | None
    """When it will be aborted, if it has not started or is still being retried by then."""
    extended_status: str | None
    """What last went wrong, in words."""
    error_type: str | None
    """The name of its error's class. For a batch, it is that of the first failed chunk."""
    progress: Progress | None
    """What its step last reported."""
    total_job_items: int
    """How many chunks a batch has."""
    job_items_processed: int
    """How many of those chunks have ended. A failed chunk counts too."""
    number_of_errors: int
    """How many final errors it has. A batch has one for each failed chunk."""
    attempts: int
    """How many times its steps have started, in all."""
    parent_job_id: str | None
    """The id of the job that submitted it."""
    trigger_id: str | None
    """The id of the trigger that fired it or one of its ancestors."""
    scheduled_for: datetime | None
    """The time for which that trigger fired."""
    created_at: datetime
    """When it was submitted."""
    started_at: datetime | None
    """When its first step started."""
    completed_at: datetime | None
    """When it ended, in whatever way."""
    counts: Counts
    """The totals of `ctx.count`."""
    result: Any
    """What the function, `execute` or a batch's `finish` returned, as plain JSON.

    If pydantic cannot write the value within `limits.job_bytes`, the result is `None`. The job is
    still ok, and `extended_status` says why it has no result.
    """

    @property
    def ended(self) -> bool:
        """True if it is Completed, Failed or Aborted."""
        return self.completed_at is not None

    @property
    def ok(self) -> bool:
        """True if it is Completed with no errors."""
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
    """A final error of a job, which is one that no retry followed."""

    job_id: str
    """The job's id."""
    job: str
    """The job's name."""
    phase: str
    """The method that failed: `"start"`, `"execute"`, `"finish"` or `"finalize"`.

    It is `"abort"` when a finalizer is told of an abort, and `"schedule"` for an overdue run.
    """
    chunk: int | None = None
    """The number of the chunk that failed, counted from 1."""
    type: str
    """The name of the exception's class, or a word such as `"WorkerLost"` if none was raised."""
    type_path: str = ""
    """The class with its module, such as `"builtins.KeyError"`. It is empty if none was raised."""
    message: str
    """The exception's message, up to 2,000 characters."""
    traceback: str = ""
    """The last 16,000 characters of the traceback."""
    at: datetime
    """When it happened."""
    records: list[Any] | None = None
    """The failed chunk's records, as plain JSON. Only `app.jobs.errors` fills this in."""
    scheduled_for: datetime | None = None
    """For a `"ScheduleOverdue"`, the fire time that is overdue, in UTC."""


@dataclass(frozen=True, kw_only=True)
class FailureGroup:
    """The jobs of one name that ended with one type of error. `example` is a message."""

    name: str
    error_type: str
    count: int
    example: str
    latest_at: datetime
