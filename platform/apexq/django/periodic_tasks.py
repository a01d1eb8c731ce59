"""Makes triggers of django-celery-beat's periodic tasks."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from django.apps import apps

from apexq.app import App
from apexq.client import calls
from apexq.errors import CronError, DuplicateName, InvalidJob, InvalidSettings, NotFound
from apexq.integrations.celery_schedules import cron_of
from apexq.records import JobType
from apexq.schedules.timings import FixedRate, OnceTiming, When, require_fire, timing_for
from apexq.times import instant_ms


@dataclass(frozen=True)
class Report:
    name: str
    needs_attention: bool  # it would no longer do as it did
    outcome: str


def import_all(app: App, is_dry_run: bool) -> Iterator[Report]:
    if not (app.is_adopting and apps.ready and apps.is_installed("django_celery_beat")):
        raise InvalidSettings(
            "Expected an App that adopts your Celery app, with App(celery=…), and Django settings "
            "that still have django_celery_beat among their INSTALLED_APPS."
        )
    app.celery.finalize()  # which runs the handlers that call add_periodic_task
    tasks = apps.get_model("django_celery_beat", "PeriodicTask")._default_manager
    for task in tasks.order_by("name"):
        try:
            yield Report(task.name, False, _import(app, task, is_dry_run))
        except (InvalidJob, CronError, DuplicateName, ValueError, TypeError) as error:
            is_declared = task.name in app.celery.conf.beat_schedule
            yield Report(task.name, task.enabled or is_declared, f"Not imported: {error}")


def _import(app: App, task: Any, is_dry_run: bool) -> str:
    if task.name in app.celery.conf.beat_schedule and not task.enabled:
        raise InvalidJob(
            "it is disabled here, but beat_schedule has it and would fire it. Remove it there."
        )
    if task.name in app.celery.conf.beat_schedule or task.task == "celery.backend_cleanup":
        return "Left out: the beat declares it from Celery's settings."
    zone = str(task.crontab.timezone if task.crontab else app.celery.conf.timezone or "UTC")
    timing, now = timing_for(_when(task), zone, zone), instant_ms(app.now(), "now")
    payload = calls.Payload(
        {"name": task.task, "type": JobType.QUEUEABLE, "queue": ""}, _entry(task)
    )
    call = calls.schedule_call(
        task.name,
        timing,
        payload,
        now,
        overlap="allow",
        misfire="once",
        start_at=task.start_time,
        end_at=task.expires,
    )
    trigger = call["trigger"]
    if task.interval and task.last_run_at:  # it keeps its pace
        trigger["next"] = max(instant_ms(task.last_run_at + _every(task), "its next run"), now)
    require_fire(timing, trigger.get("next"), trigger.get("end_at"))
    if task.one_off:
        trigger["end_at"] = trigger["next"]
    trigger["celery"] = True
    if not task.enabled:
        trigger["paused"] = True
    if _is_there(app, task):
        return "It was imported before."
    if not is_dry_run:
        app.store.jobs.submit([call])
    described = (OnceTiming(trigger["next"], zone) if task.one_off else timing).describe()
    return f"{described} ({zone}){'' if task.enabled else ', paused'}."


def _is_there(app: App, task: Any) -> bool:
    try:
        there = app.inspection.trigger(task.name)
    except NotFound:
        return False
    if not (there.is_celery_task and there.record.job_name == task.task) and not there.has_ended:
        raise DuplicateName("another trigger has its name. Rename one of the two.")
    return there.is_celery_task  # also one that has since been deleted, or has run its one time


def _when(task: Any) -> When:
    if task.crontab:
        return cron_of(task.crontab.schedule)
    if task.interval:
        return FixedRate(_every(task), None if task.start_time else _every(task))
    if task.clocked:
        when: When = task.clocked.clocked_time
        return when
    raise InvalidJob(
        "it has a solar schedule. Move it to Celery's beat_schedule, where it will fire."
    )


def _every(task: Any) -> timedelta:
    return timedelta(**{task.interval.period: task.interval.every})


def _entry(task: Any) -> str:
    """As the arguments of a ScheduleEntry."""
    names = ("queue", "exchange", "routing_key", "priority")
    options = {name: getattr(task, name) for name in names if getattr(task, name) not in (None, "")}
    if task.expire_seconds:
        options["expires"] = task.expire_seconds
    options["headers"] = {**json.loads(task.headers or "{}"), "periodic_task_name": task.name}
    arguments = {"args": json.loads(task.args or "[]"), "kwargs": json.loads(task.kwargs or "{}")}
    return json.dumps({"task": task.task, **arguments, "options": options})
