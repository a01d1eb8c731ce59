"""The records of triggers and their runs."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Any, Literal

MissReason = Literal["outage", "overlap", "memory", "pause", "restore"]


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
