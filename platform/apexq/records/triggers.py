"""The records of triggers and their runs."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Any, Literal

MissReason = Literal["outage", "overlap", "memory", "pause", "restore"]


class TriggerState(StrEnum):
    """What a trigger is doing. Each member is also a string."""

    WAITING = "WAITING"
    """It waits for its next fire time."""
    EXECUTING = "EXECUTING"
    """One of its runs is open."""
    BLOCKED = "BLOCKED"
    """A fire time has come, and waits for the open run to end."""
    PAUSED = "PAUSED"
    """It is paused."""
    PAUSED_BLOCKED = "PAUSED_BLOCKED"
    """It is paused, and one of its runs is open."""
    COMPLETE = "COMPLETE"
    """It has no fire times left."""
    ERROR = "ERROR"
    """Its stored data is damaged. The record's `error` says how."""
    DELETED = "DELETED"
    """It was deleted."""

    @property
    def is_paused(self) -> bool:
        """True for `PAUSED` and `PAUSED_BLOCKED`."""
        return self in (TriggerState.PAUSED, TriggerState.PAUSED_BLOCKED)


@dataclass(frozen=True, kw_only=True)
class TriggerRecord:
    """A trigger as it was when you read it. It corresponds to Salesforce's CronTrigger."""

    id: str
    """The trigger's id."""
    name: str
    """Its name."""
    job_name: str
    """The name of the job that it submits."""
    args: dict[str, Any]
    """That job's fields, as plain JSON."""
    priority: int | None
    """The priority that it gives its jobs."""
    tenant: str | None
    """The tenant of its jobs."""
    tags: list[str]
    """The tags of its jobs."""
    cron_expression: str | None
    """Its cron expression, or `None` if it has another kind of timing."""
    description: str
    """Its timing in English."""
    zone: str
    """Its time zone."""
    state: TriggerState
    """What it is doing."""
    error: str | None
    """What is wrong, if its state is `ERROR`."""
    blocked_by: list[str]
    """The ids of up to 20 jobs that keep its run open."""
    waiting_runs: int
    """How many extra runs, such as those of a backfill, wait for the open run to end."""
    overlap: str
    """See the option `overlap`."""
    misfire: str
    """See the option `misfire`."""
    declared: bool
    """True if a decorator, the settings or Celery's `beat_schedule` declares it."""
    overridden: bool
    """True if it is declared with another timing than it has now."""
    next_fire_time: datetime | None
    """When it fires next, if that is known."""
    previous_fire_time: datetime | None
    """The last time for which it fired."""
    last_success_at: datetime | None
    """When the run of its latest fire time last ended ok."""
    times_triggered: int
    """How many times it has fired."""
    times_missed: int
    """How many fire times it has missed."""
    start_at: datetime | None
    """See the option `start_at`."""
    end_at: datetime | None
    """See the option `end_at`."""
    finish_within: timedelta | None
    """See the option `finish_within`."""
    trouble: "Run | None"
    """Its latest fire time, if that was missed or its run was not ok.

    A time that was skipped for overlap does not count if the trigger fires more than once an hour.
    """
    overdue_for: datetime | None
    """A fire time that has passed `finish_within` with no ok run."""


@dataclass(frozen=True, kw_only=True)
class Run:
    """One fire of a trigger, with all the jobs that it led to. It can also stand for missed
    times.
    """

    scheduled_for: datetime
    """The fire time."""
    job_id: str | None
    """The id of the job that was fired. It is `None` for missed times and a plain Celery task."""
    ended_at: datetime | None
    """When the last of its jobs ended."""
    ok: bool | None
    """True if all of its jobs were ok.

    It is `None` while the run is open. It stays `None` for a plain Celery task, whose outcome apexq
    does not learn.
    """
    missed: int
    """How many fire times in a row were missed. It is 0 for a real run."""
    failed_job_id: str | None = None
    """The id of the first of its jobs that is not ok."""
    missed_because: MissReason | None = None
    """Why the times were missed.

    `"outage"` means that no beat was running, or that Redis was down. `"restore"` means that they
    passed after the backup that was restored.
    """
    is_late: bool = False
    """True if it ended after the trigger's `finish_within`."""
