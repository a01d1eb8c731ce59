"""How records read to a person, in the terminal and in the browser alike."""

import json
from datetime import datetime, timedelta
from typing import Literal

from apexq import JobRecord, JobStatus, Run, TriggerState
from apexq.records import Gauge
from apexq.times import MILLISECOND, format_duration

# Named as in Bootstrap.
Tone = Literal["success", "warning", "danger", "info", "secondary"]

_JOB_TONES: dict[JobStatus, Tone] = {
    JobStatus.PREPARING: "info",
    JobStatus.PROCESSING: "info",
    JobStatus.COMPLETED: "success",
    JobStatus.FAILED: "danger",
}
_TRIGGER_TONES: dict[TriggerState, Tone] = {
    TriggerState.EXECUTING: "info",
    TriggerState.BLOCKED: "warning",
    TriggerState.PAUSED: "warning",
    TriggerState.PAUSED_BLOCKED: "warning",
    TriggerState.ERROR: "danger",
}
_WAITS = {
    "delay": "It is due {due}.",
    "chain": "It waits for the job before it in its chain.",
    "overlap": "It waits for its trigger's open run to end.",
    "slot": "It waits in the flex queue for a batch slot.",
    "quota": "It waits for room in the daily quota.",
    "pause": "The queue {queue!r} is paused.",
    "worker": "No worker is running for the queue {queue!r}.",
    "turn": "It is one of {backlog:,} steps that wait in the queue {queue!r}.",
}


def job_outcome(job: JobRecord) -> tuple[str, Tone]:
    if job.status is JobStatus.COMPLETED and not job.ok:
        return f"Completed with {plural(job.number_of_errors, 'error')}", "danger"
    return job.status.value, _JOB_TONES.get(job.status, "secondary")


def trigger_state(state: TriggerState) -> tuple[str, Tone]:
    return state.value, _TRIGGER_TONES.get(state, "secondary")


def run_outcome(run: Run) -> tuple[str, Tone]:
    if run.missed:
        return f"Missed {plural(run.missed, 'time')}", "warning"
    if run.job_id is None:
        return "Sent to Celery", "secondary"
    if run.ok is None:
        return "Running", "info"
    return ("OK", "success") if run.ok else ("Not OK", "danger")


def why_waiting(job: JobRecord, now: datetime) -> str | None:
    if job.wait is None:
        return None
    facts = {"due": since(job.delayed_until, now), "queue": job.queue, "backlog": job.wait.backlog}
    no_beat = " No beat is running to release it." if job.wait.needs_beat else ""
    return _WAITS[job.wait.reason].format(**facts) + no_beat


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def limit_of(gauge: Gauge) -> str:
    return "unlimited" if gauge.limit is None else f"{gauge.limit:,}"


def clock_time(moment: datetime | None) -> str:
    return f"{moment:%Y-%m-%d %H:%M:%S %Z}" if moment else ""


def roughly(length: timedelta) -> str:
    """As exact as a glance needs: '3h5m'."""
    milliseconds = abs(length) // MILLISECOND
    units = ((86_400_000, 3_600_000), (600_000, 60_000), (1000, 1000), (0, 1))
    unit = next(unit for least, unit in units if milliseconds >= least)
    return format_duration(milliseconds // unit * unit)


def since(moment: datetime | None, now: datetime) -> str:
    if moment is None:
        return ""
    if abs(moment - now) < timedelta(seconds=1):
        return "now"
    return f"in {roughly(moment - now)}" if moment > now else f"{roughly(moment - now)} ago"


def took(job: JobRecord, now: datetime) -> str:
    return roughly((job.completed_at or now) - job.started_at) if job.started_at else ""


def preview(value: object, longest: int = 2000) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= longest else f"{text[:longest]}… ({len(text):,} characters)"
