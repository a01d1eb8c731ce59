"""`apexq doctor`: is this deployment sound?"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Literal

import click
from pydantic import ValidationError
from pydantic_core import to_json

from apexq import ApexqError, App, InvalidJob, JobType, upgrading
from apexq.client.inspection import StoredTrigger
from apexq.integrations.celery import is_broker_the_store, verify
from apexq.jobs.values import explain
from apexq.records import Health
from apexq.schedules.timings import AskedTiming, DelayTiming
from apexq.store.upkeep import HISTORY_CUT
from apexq.times import DAY, instant_ms
from apexq_console.commands.output import json_option, print_json, print_table
from apexq_console.loading import pass_true_app
from apexq_console.words import Tone, clock_time, limit_of, plural, trigger_note

Level = Literal["ok", "warning", "failed"]
_TONES: dict[Level, Tone] = {"ok": "success", "warning": "warning", "failed": "danger"}
_NEARLY = 0.8
_OUTBOX_SECONDS = 60


@dataclass(frozen=True)
class Finding:
    level: Level
    check: str
    message: str


@click.command()
@click.option(
    "--forget-damage", is_flag=True, help="First drop the reports of damage found so far."
)
@click.option(
    "--repair",
    is_flag=True,
    help="First rebuild every index from the records. No step starts meanwhile.",
)
@json_option
@pass_true_app
def doctor(app: App, forget_damage: bool, repair: bool, as_json: bool) -> None:
    """Check Redis, the broker, beats, workers, triggers and the quota.

    It exits 1 if a check fails. One check fails once a step has been in doubt for a minute.

    During --repair, no limit refuses a submit. A job whose unique key turns out to be taken is
    recorded as Aborted.
    """
    findings: list[Finding] = []
    if repair:
        upgrading.repair(app)
        findings.append(Finding("ok", "repair", "Every index was rebuilt from the records."))
    if forget_damage:
        app.inspection.forget_damage()
    try:
        findings.extend(_examine(app))  # keeps what was found before Redis failed
    except ApexqError as error:
        findings.append(Finding("failed", "redis", str(error)))
    if as_json:
        print_json(findings)
    else:
        rows = (((each.level, _TONES[each.level]), each.check, each.message) for each in findings)
        print_table(["", "", ""], rows)
    raise SystemExit(any(finding.level == "failed" for finding in findings))


def _examine(app: App) -> Iterator[Finding]:
    try:
        if app.is_adopting:
            verify(app.celery)
        declared = app.timetable.declarations(app.settings, app.config)
        throttles = plural(len(app.registry.rules(app.settings)), "throttle")
        yield Finding(
            "ok", "settings", f"{plural(len(declared), 'declared schedule')}, {throttles}."
        )
    except ApexqError as error:
        yield Finding("failed", "settings", str(error))
    yield from _outbox(app)
    yield from _broker(app)
    yield from _redis(app)
    health, triggers = app.health(), list(app.inspection.triggers())
    yield from _damage(app)
    yield from _beats(health)
    yield from _queues(app, health)
    yield from _held(health)
    yield from _triggers(app, triggers)
    yield from _runs(app)
    yield from _history(app, health, triggers)
    yield from _quota(app, triggers)


def _outbox(app: App) -> Iterator[Finding]:
    try:
        for database in app.databases.values():
            database.require_tables()
        outbox = app.outbox_health()
    except ApexqError as error:
        yield Finding("failed", "database", str(error))
        return
    except Exception as error:  # each database driver has its own
        yield Finding("failed", "outbox", f"It cannot be read: {error}")
        return
    if outbox and outbox.oldest_seconds > _OUTBOX_SECONDS:
        waiting = (
            f"{plural(outbox.waiting, 'job')} unsent, the oldest for {outbox.oldest_seconds:,.0f} s"
        )
        yield Finding(
            "failed", "outbox", f"{waiting}. A beat sends them: look for outbox.failed in its log."
        )
    elif outbox:
        yield Finding("ok", "outbox", f"{plural(outbox.waiting, 'job')} unsent.")


def _broker(app: App) -> Iterator[Finding]:
    if not app.is_adopting or is_broker_the_store(app, app.celery):
        return
    where = "Celery's broker"
    try:
        with app.celery.connection_for_write() as connection:
            where += f" at {connection.as_uri().partition('?')[0]}"
            connection.ensure_connection(max_retries=0)
    except Exception as error:  # each transport has its own
        yield Finding(
            "failed", "broker", f"{where} is unavailable: {error}. Jobs go on without it."
        )
    else:
        yield Finding("ok", "broker", f"{where} answers.")


def _redis(app: App) -> Iterator[Finding]:
    report, fsync = app.inspection.server(), app.inspection.fsync_policy()
    warnings = list(report.warnings)
    if report.has_aof and not report.replicas and fsync not in ("always", None):
        warnings.append(
            f"appendfsync is {fsync}, so a machine's crash can lose jobs; set it to always."
        )
    if not (max_memory := app.settings.limits.redis_bytes or report.max_memory):
        warnings.append(
            "It shows no maxmemory, so apexq cannot refuse work before memory runs out. "
            "Set that, or limits.redis_bytes."
        )
    elif report.used_memory > _NEARLY * max_memory:
        yield Finding("failed", "redis", "It is over 80% of maxmemory, so new work is refused.")
    unseen = (
        ""
        if fsync or not report.has_aof
        else " CONFIG is disabled, so check appendfsync with your provider."
    )
    yield Finding("ok", "redis", f"Version {report.version} at {app.address}.{unseen}")
    yield from (Finding("warning", "redis", warning) for warning in warnings)
    if app.inspection.are_replicas_missing():
        yield Finding(
            "failed",
            "replicas",
            "The primary has had a replica, and none confirms its writes now, so a failover would "
            "lose them. Bring one back. If you removed them on purpose, set confirm_replicas = 0.",
        )


def _damage(app: App) -> Iterator[Finding]:
    total, latest = app.inspection.damage()
    for damage in latest:
        yield Finding("failed", "damage", f"{clock_time(damage.found_at)}: {damage.problem}")
    if total:
        advice = "Once they are dealt with, run `apexq doctor --forget-damage`."
        yield Finding("failed", "damage", f"{plural(total, 'report')} in all. {advice}")


def _beats(health: Health) -> Iterator[Finding]:
    if not health.beats:
        yield Finding("failed", "beat", "None is running, so nothing fires or is recovered.")
    elif len(health.beats) == 1:
        yield Finding("warning", "beat", "Only one is running; a second would take over from it.")
    else:
        yield Finding("ok", "beat", f"{len(health.beats)} are running.")
    if len({beat.digest for beat in health.beats}) > 1:
        yield Finding(
            "warning", "beat", "They declare different things; none syncs until they agree."
        )
    for problem in {beat.problem for beat in health.beats if beat.problem}:
        yield Finding("failed", "beat", problem)


def _queues(app: App, health: Health) -> Iterator[Finding]:
    in_use = {job.queue for job in (*app.registry, *app.registry.error_handlers)}
    for name, queue in health.queues.items():
        workers = sum(name in worker.queues for worker in health.workers)
        if queue.paused:
            yield Finding("warning", f"queue {name}", "It is paused.")
        if workers:
            yield Finding(
                "ok", f"queue {name}", f"{plural(workers, 'worker')}, {queue.waiting:,} waiting."
            )
        elif name in in_use or queue.waiting:
            yield Finding(
                "failed", f"queue {name}", f"No worker reads it; {queue.waiting:,} waiting."
            )


def _held(health: Health) -> Iterator[Finding]:
    for name in health.paused_jobs:
        yield Finding(
            "warning", f"job {name}", f"It is paused; {health.waiting_by_job[name]:,} waiting."
        )
    for name in health.paused_tenants:
        yield Finding("warning", f"tenant {name}", "It is paused.")
    if (in_doubt := health.in_doubt) and in_doubt.oldest_seconds > _OUTBOX_SECONDS:
        yield Finding(
            "failed",
            "database",
            f"{plural(in_doubt.steps, 'step')} stopped during a commit to {in_doubt.database}, the "
            f"oldest {in_doubt.oldest_seconds:,.0f} s ago. A beat must reach that database, and "
            f"the transaction must have ended: look for step.in_doubt in the beats' logs.",
        )
    if held := health.held_for_memory:
        yield Finding(
            "warning", "redis", f"{held:,} steps and fires wait for it to have more memory."
        )


def _triggers(app: App, triggers: list[StoredTrigger]) -> Iterator[Finding]:
    misfits = [(each.record.name, why) for each in triggers if (why := _misfit(app, each))]
    yield from (Finding("failed", f"trigger {name}", why) for name, why in misfits[:20])
    yield Finding(
        "failed" if misfits else "ok",
        "triggers",
        f"{len(triggers) - len(misfits):,} of {len(triggers):,} fit the code.",
    )


def _runs(app: App) -> Iterator[Finding]:
    troubled, now = app.inspection.troubled_triggers(), app.now()
    for name in dict.fromkeys([*app.inspection.ended_in_failure()[:20], *troubled.names]):
        read = app.inspection.trigger(name)
        trigger, run = read.record, read.record.trouble
        message = trigger_note(trigger, now)
        if job_id := run and (run.failed_job_id or run.job_id):
            message += f" See `apexq show {job_id}`."
        if message and not trigger.error:
            is_grave = read.has_ended or trigger.overdue_for
            yield Finding("failed" if is_grave else "warning", f"trigger {name}", message)


def _history(app: App, health: Health, triggers: list[StoredTrigger]) -> Iterator[Finding]:
    if health.is_cutting_history:
        yield Finding("warning", "history", HISTORY_CUT)
    if all(each.record.declared for each in triggers) and not next(app.jobs.list(), None):
        yield Finding(
            "warning",
            "history",
            "This Redis holds no job of the app. If it should, check redis_url. Redis ignores a "
            "dump.rdb when appendonly is on, so load a backup with `apexq restore`.",
        )


def _misfit(app: App, trigger: StoredTrigger) -> str | None:
    record = trigger.record
    if record.error:
        return record.error
    if trigger.is_celery_task:
        return _entrys_misfit(app, record.name)
    try:
        definition = app.registry.named(record.job_name)
        definition.fields.load(to_json(record.args).decode())
    except InvalidJob as error:
        return str(error)
    except ValidationError as error:
        why = explain(error, definition.hidden_fields)
        return f"Its arguments no longer fit {record.job_name}. {why} Schedule it again."
    if trigger.queue not in (None, *app.registry.queues):
        return f"It uses the queue {trigger.queue!r}, which no job names now. Schedule it again."
    return None


def _entrys_misfit(app: App, name: str) -> str | None:
    """For an entry of beat_schedule whose task has become a job."""
    entry = app.celery.conf.beat_schedule.get(name, {})
    try:
        if definition := app.registry.get(entry.get("task", "")):
            definition.build(definition.fields_from_call(entry.get("args"), entry.get("kwargs")))
    except InvalidJob as error:
        return str(error)
    return None


def _quota(app: App, triggers: list[StoredTrigger]) -> Iterator[Finding]:
    quota = app.inspection.usage_totals().daily_executions
    limit = float("inf") if quota.limit is None else quota.limit
    now = instant_ms(app.now(), "now")
    cost = sum(
        fires * _cost_of_run(app, each)
        for each in triggers
        if not each.is_celery_task or app.registry.get(each.record.job_name)
        if (fires := _fires_in_a_day(each, now))
    )
    level: Level = "failed" if cost > limit else "warning" if cost > _NEARLY * limit else "ok"
    yield Finding(
        level,
        "quota",
        f"Schedules will cost about {cost:,} of {limit_of(quota)} in the next 24 hours.",
    )
    if quota.used > _NEARLY * limit:
        yield Finding("warning", "quota", f"{quota.used:,} are used; `apexq limits` shows by whom.")


def _fires_in_a_day(trigger: StoredTrigger, now: int) -> int:
    if trigger.timing is None or trigger.is_paused or isinstance(trigger.timing, AskedTiming):
        return 0
    first, last = max(trigger.next or now, now), min(now + DAY, trigger.end_at or now + DAY)
    if first > last:
        return 0
    if isinstance(trigger.timing, DelayTiming):
        return 1 + (last - first) // trigger.timing.gap
    return 1 + trigger.timing.since(first, last, keep=1)[0]


def _cost_of_run(app: App, trigger: StoredTrigger) -> int:
    """That of its last whole run, or else 1."""
    ended = (run for run in app.triggers.runs(trigger.record.id, 5) if run.job_id and run.ended_at)
    if (run := next(ended, None)) is None:
        return 1
    recent = islice(app.jobs.list(trigger_id=trigger.record.id, since=run.scheduled_for), 1000)
    costs = (
        job.total_job_items + 2 if job.job_type is JobType.BATCH else job.attempts
        for job in recent
        if job.scheduled_for == run.scheduled_for
    )
    return sum(costs) or 1
