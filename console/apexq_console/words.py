"""How records read to a person, in the terminal and in the browser alike."""

import json
from datetime import datetime, timedelta
from typing import Literal

from apexq import AuditEntry, JobRecord, JobStatus, Run, TenantRecord, TriggerRecord, TriggerState
from apexq.records import Gauge, Quota, Stage, Standing, ThrottleHealth
from apexq.store.search import Action, Tally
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
    "delay": "Its next step is due {until}.",
    "chain": "It waits for the stage before it in its chain.",
    "overlap": "It waits for its trigger's open run to end.",
    "slot": "It is number {position:,} in the flex queue, where it waits for a batch slot.",
    "quota": "It waits for room in the daily quota{frees}.",
    "memory": "It waits for Redis to have more free memory.",
    "job_pause": "The job {name} is paused.",
    "tenant_pause": "The tenant {tenant!r} is paused.",
    "tenant_quota": "It waits for room in the daily quota of the tenant {tenant!r}.",
    "signal": "It waits for the signal {limit!r}{times_out}.",
    "throttle": "It waits for the throttle {limit!r}, which opens {opens}.",
    "pause": "The queue {queue!r} is paused.",
    "worker": "No worker is running for the queue {queue!r}.",
    "turn": "It is one of {backlog:,} steps that wait in the queue {queue!r}.",
}
MARKS = {"success": "✓", "warning": "!", "danger": "✕", "info": "…", "secondary": "→"}
STANDINGS: dict[Standing, tuple[str, Tone]] = {
    "ok": ("ok", "success"),
    "not_ok": ("not ok", "danger"),
    "started": ("under way", "info"),
    "skipped": ("skipped", "warning"),
    "waiting": ("waiting", "secondary"),
}
_MISSED_BECAUSE = {
    "outage": "No beat was running, or Redis was down.",
    "overlap": "An earlier run was still open.",
    "memory": "Redis was too full.",
    "pause": "It was paused.",
    "restore": "A backup was restored, so it may have run already.",
    None: "",
}
_CHANGED = {
    "app": "everything",
    "jobs": "many jobs",
    "job_name": "all jobs named",
}
TENANT_FACTS = ("State", "Weight", "Used", "Waiting", "Throttles")
OVERLAPS = {"wait": "Wait for that run", "skip": "Skip this time", "allow": "Run alongside"}
MISFIRES = {
    "once": "Fire once",
    "skip": "Skip the missed times",
    "all": "Fire for each missed time",
}
NOTHING_TO = {
    "retry": "Nothing to retry: no job that matches has failed or been aborted.",
    "abort": "Nothing to abort: no job that matches is still open.",
}
_SHARES_OF_QUOTA = {
    "kept_for_schedules": " What is left is kept for schedules (limits.kept_for_schedules).",
    "runs": " What is left goes first to the runs of schedules.",
    "batches": " What is left goes first to the batches that are under way.",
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
    if run.job_id is None and run.ok is None:
        return "Sent to Celery", "secondary"
    if run.ok is None:
        return "Running", "info"
    if not run.ok:
        return "Not OK", "danger"
    return ("OK, but late", "warning") if run.is_late else ("OK", "success")


def why_missed(run: Run) -> str:
    return _MISSED_BECAUSE[run.missed_because]


def change(entry: AuditEntry) -> tuple[str, str]:
    """What was done, and its details."""
    verb = "Change the plan of" if entry.action == "plan" else entry.action.capitalize()
    if entry.action == "run now":
        verb = "Start"
    subject = _CHANGED.get(entry.kind, f"the {entry.kind}")
    return f"{verb} {subject} {entry.target}".rstrip(), entry.detail


def why_waiting(job: JobRecord, now: datetime) -> str | None:
    if (wait := job.wait) is None:
        return None
    sentence = _WAITS[wait.reason].format(
        name=job.name,
        queue=job.queue,
        tenant=job.tenant,
        times_out=f", and times out {since(wait.opens_at, now)}" * bool(wait.opens_at),
        backlog=wait.backlog,
        limit=wait.limit,
        position=wait.position or 0,
        frees=f", of which some next comes free {since(wait.opens_at, now)}" * bool(wait.opens_at),
        until=since(wait.opens_at, now),
        opens=since(wait.opens_at, now) or "when one of its running steps ends",
    )
    share = _SHARES_OF_QUOTA[wait.limit] if wait.reason == "quota" and wait.limit else ""
    return sentence + share + (" No beat is running to release it." if wait.needs_beat else "")


def tenant_facts(tenant: TenantRecord) -> dict[str, str]:
    quota = Gauge(tenant.used, tenant.daily_executions)
    is_used_up = quota.limit is not None and quota.used >= quota.limit
    overrides = "; ".join(
        f"{name}: {', '.join(f'{part} {limit}' for part, limit in override.items())}"
        for name, override in sorted(tenant.throttles.items())
    )
    facts = (
        "Paused" if tenant.paused else "Out of quota" if is_used_up else "Active",
        f"{tenant.weight:,}",
        f"{quota.used:,} of {limit_of(quota)}",
        plural(tenant.waiting, "step"),
        overrides or "The defaults",
    )
    return dict(zip(TENANT_FACTS, facts, strict=True))


def no_delay(job: JobRecord) -> str:
    return f"{job.name} ({job.id}) has no delay to end. It is {job.status}."


def signal_notice(name: str, is_first: bool) -> str:
    if is_first:
        return f"The signal {name!r} is sent."
    return f"The signal {name!r} had been sent already, and its first value stands."


def what_happened(job: JobRecord, now: datetime) -> str:
    """In one line, for a list."""
    return " ".join(filter(None, (job.extended_status, why_waiting(job, now)))) or (
        "It was aborted by a call or by hand." if job.status is JobStatus.ABORTED else ""
    )


def advice(job: JobRecord) -> str | None:
    if not job.ended or job.ok:
        return None
    if not job.can_retry:
        return job.why_no_retry
    if job.status is JobStatus.ABORTED:
        return "A retry lets it go on from where it was."
    return "Fix the cause, then retry it. Only what failed runs again."


def amount_done(job: JobRecord) -> tuple[float, float | None] | None:
    """Of a batch's chunks, or else as the job itself has said."""
    return (job.job_items_processed, job.total_job_items) if job.total_job_items else job.progress


def fraction(amounts: tuple[float, float | None] | None) -> str:
    return " / ".join(f"{each:,.12g}" for each in amounts or () if each is not None)


def trigger_note(trigger: TriggerRecord, now: datetime) -> str:
    """What is amiss with it, if anything is."""
    state, due = trigger.state, trigger.next_fire_time
    is_overdue = due and due < now - timedelta(minutes=1) and not state.is_paused
    notes = [trigger.error]
    if state is TriggerState.BLOCKED:
        cause = "its open run to end" if trigger.blocked_by else "Redis to have more free memory"
        notes.append(f"It was due {since(due, now)}, and waits for {cause}.")
    elif is_overdue and not trigger.error:
        notes.append(
            f"It was due {since(due, now)} and has not fired. Check that a beat is running."
        )
    if trigger.overdue_for and trigger.finish_within:
        within, time = roughly(trigger.finish_within), clock_time(trigger.overdue_for)
        notes.append(f"It is overdue: {time} had no OK run within {within}.")
        notes.append("It is paused." * state.is_paused)
    if run := trigger.trouble:
        notes.append(_trouble(run, has_ended=state is TriggerState.COMPLETE))
    if trigger.waiting_runs:
        notes.append(
            f"Waiting for the open run to end: {plural(trigger.waiting_runs, 'more run')}."
        )
    if trigger.overridden:
        notes.append("It was rescheduled by hand, which holds until its declaration changes.")
    return " ".join(filter(None, notes))


def _trouble(run: Run, has_ended: bool) -> str:
    time = clock_time(run.scheduled_for)
    if run.missed:
        last = " It will not fire again. Run it now, or delete it." * has_ended
        return f"It missed {time}. {why_missed(run)}".rstrip() + last
    if has_ended:
        return "Its last run failed, and it will not fire again. Retry that, or delete it."
    return f"Its run for {time} was not OK."


def resumed(trigger: TriggerRecord) -> str:
    if trigger.next_fire_time:
        return f"{trigger.name} is resumed, and next fires at {clock_time(trigger.next_fire_time)}."
    if trigger.trouble and trigger.trouble.missed_because == "pause":
        return f"{trigger.name} will not fire, since its time passed in the pause. Run it now."
    if trigger.state is TriggerState.COMPLETE:
        return f"{trigger.name} will not fire again, since it has no time left."
    return f"{trigger.name} is resumed."


def nothing_to_backfill(trigger: TriggerRecord, since: datetime, until: datetime) -> str:
    if trigger.start_at and until < trigger.start_at:
        return f"Nothing to run: the schedule starts only at {clock_time(trigger.start_at)}."
    if trigger.end_at and since > trigger.end_at:
        return f"Nothing to run: the schedule ended at {clock_time(trigger.end_at)}."
    return "Nothing to run: that range has no fire time, or each has an OK or open run."


def quota_by_tenant(quota: Quota) -> list[tuple[str | None, int]]:
    """The tenants that used the most, and then None for all other work."""
    rest = quota.used - sum(quota.by_tenant.values())
    return [*quota.by_tenant.items(), *([(None, rest)] if quota.by_tenant and rest > 0 else [])]


def bulk_question(action: Action, count: int, aborted: int) -> str:
    among = f", of which {aborted:,} had been aborted" if aborted else ""
    return f"{action.capitalize()} {plural(count, 'job')}{among}?"


def bulk_outcome(action: Action, tally: Tally) -> str:
    left = f" Some were left as they are. {tally.why}" if tally.why else ""
    return f"{'Retried' if action == 'retry' else 'Aborted'} {plural(tally.done, 'job')}.{left}"


def stage_jobs(stage: Stage) -> str:
    names = (
        ", ".join(dict.fromkeys(job.name for job in stage.sample)) or "Jobs whose records expired"
    )
    size = sum(stage.counts.values())
    return names if size == 1 else f"{size:,} jobs: {names}"


def stage_progress(stage: Stage) -> str:
    counts = ((stage.counts[standing], word) for standing, (word, _) in STANDINGS.items())
    return ", ".join(f"{count:,} {word}" for count, word in counts if count)


def lines_lost(count: int) -> str:
    return f"{plural(count, 'line')} could not be kept, since Redis was full."


def throttle_row(name: str, throttle: ThrottleHealth, now: datetime) -> list[str]:
    """Its name, what runs, what has started, and a note."""
    running, started = throttle.running, throttle.started
    window = format_duration(round((throttle.window_seconds or 0) * 1000))
    fullest = f"; the fullest is {throttle.tenant}" if throttle.tenant else ""
    notes = [
        f"Closed; opens {since(throttle.closed_until, now)}." if throttle.closed_until else "",
        f"Per tenant{fullest}." if throttle.per_tenant else "",
    ]
    return [
        name,
        f"{running.used:,} of {limit_of(running)}",
        f"{started.used:,} of {started.limit:,} in {window}" if started.limit else "unlimited",
        " ".join(filter(None, notes)),
    ]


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


def preview(value: object, longest: int | None = 2000) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return (
        text
        if longest is None or len(text) <= longest
        else f"{text[:longest]}… ({len(text):,} characters)"
    )
