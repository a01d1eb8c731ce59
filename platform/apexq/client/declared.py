"""Declared schedules: `@app.scheduled`, overridden and added to by the settings."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, cast

from pydantic import ValidationError
from pydantic_core import to_json

from apexq import names
from apexq.client import calls
from apexq.client.calls import Payload, Placement
from apexq.errors import ApexqError, DuplicateName, InvalidJob, InvalidSettings, did_you_mean
from apexq.jobs.definitions import Definition
from apexq.jobs.options import BatchOptions
from apexq.jobs.registry import Registry
from apexq.jobs.values import explain
from apexq.schedules.cron import Cron, Dialect
from apexq.schedules.timings import (
    FixedDelay,
    FixedRate,
    Timing,
    When,
    require_allowed,
    require_fire,
    timing_for,
)
from apexq.settings.schema import TIMING_KEYS, Misfire, Overlap, ScheduleEntry, Settings
from apexq.settings.sources import overlay
from apexq.store.jobs import ScheduleCall
from apexq.times import EPOCH, Duration

OFF = "-"


class ScheduledOptions(BatchOptions, total=False):
    cron: str
    """A cron expression, such as `"0 0 2 * * ?"`. The value `"-"` turns the schedule off."""
    fixed_rate: Duration
    """Fire at this interval, as a `FixedRate` does."""
    fixed_delay: Duration
    """Fire this long after each run has ended, as a `FixedDelay` does."""
    initial_delay: Duration
    """The wait before the first fire of a `fixed_rate` or a `fixed_delay`. The default is none."""
    every_minutes: int
    """Fire every so many minutes, counted from the Unix epoch. So 15 fires at :00, :15 and so
    on.
    """
    hourly: bool
    """True fires at the start of each hour."""
    hour_of_day: int
    """Fire each day at the start of this hour, from 0 to 23."""
    dialect: Dialect
    """How to read `cron`. The default is `"salesforce"`. Use `"unix"` for five fields."""
    zone: str
    """The time zone, such as `"Europe/Paris"`. The default is the setting `timezone`."""
    overlap: Overlap
    misfire: Misfire
    finish_within: Duration
    tenant: str | int
    tags: Sequence[str]
    enabled: bool
    """False turns the schedule off."""


def split_options(options: ScheduledOptions) -> tuple[dict[str, Any], BatchOptions]:
    """The options of the schedule, and those of its job. `name` is in neither."""
    for option in options.keys() - ScheduledOptions.__annotations__:
        hint = did_you_mean(option, ScheduledOptions.__annotations__)
        raise InvalidJob(f"@app.scheduled has no option {option!r}.{hint}")
    of_schedule = ScheduleEntry.model_fields.keys() - {"queue", "expires"}
    timing = {key: value for key, value in options.items() if key in of_schedule}
    of_job = {key: value for key, value in options.items() if key not in {*timing, "name"}}
    return timing, cast(BatchOptions, of_job)


@dataclass(frozen=True)
class Declaration:
    name: str
    timing: Timing
    job: Payload
    overlap: Overlap = "wait"
    misfire: Misfire = "once"
    is_celery_task: bool = False
    finish_within: Duration | None = None

    def as_call(self, now: int) -> ScheduleCall:
        return calls.schedule_call(
            self.name,
            self.timing,
            self.job,
            now,
            overlap=self.overlap,
            misfire=self.misfire,
            finish_within=self.finish_within,
        )


class Timetable:
    def __init__(self, registry: Registry, celerys_zone: Callable[[Settings], str | None]) -> None:
        self._registry, self._celerys_zone = registry, celerys_zone
        self._decorated: dict[str, dict[str, Any]] = {}

    def add(self, name: str, definition: Definition, options: dict[str, Any]) -> None:
        if names.label(name, "A schedule's name") in self._decorated:
            raise DuplicateName(
                f"A schedule named {name!r} is declared twice; rename one with name=."
            )
        try:
            _timing(ScheduleEntry.model_validate(options), "UTC")
            calls.finish_within_ms(options.get("finish_within"))
        except ValidationError as error:
            raise InvalidJob(f"@app.scheduled on {definition.name}: {explain(error)}") from None
        self._decorated[name] = {"job": definition.name, **options}

    def declarations(self, settings: Settings, source: object) -> list[Declaration]:
        """The schedules that are on. `source` is the settings' file, for errors to name."""
        configured = {
            name: entry.model_dump(exclude_unset=True) for name, entry in settings.schedules.items()
        }
        found = []
        for name, options in overlay(self._decorated, configured, depth=1).items():
            try:
                found.append(self._declare(name, ScheduleEntry.model_validate(options), settings))
            except ApexqError as error:
                where = f"{source} or the environment" if name in configured else "@app.scheduled"
                raise InvalidSettings(f"In {where}, schedules.{name}: {error}") from None
        enabled = [each for each in found if each and settings.schedules_enabled]
        limit = settings.limits.scheduled_jobs
        if limit is not None and len(enabled) > limit:
            raise InvalidSettings(
                f"{len(enabled):,} schedules are declared, and limits.scheduled_jobs is {limit:,}. "
                f"Raise that limit in {source}."
            )
        return enabled

    def _declare(self, name: str, entry: ScheduleEntry, settings: Settings) -> Declaration | None:
        if entry.job is None:
            raise InvalidSettings(
                "it names no job, and overrides no @app.scheduled of that name."
                + (did_you_mean(name, self._decorated) or ' Add job = "ItsName".')
            )
        job = calls.payload(self._registry, self._registry.named(entry.job).build(entry.args))
        # Only what was written is stored. A default such as a new UUID, or the order of a set,
        # would differ from beat to beat, and they would never agree.
        job.args = to_json(entry.args).decode()
        job = job.placed(cast(Placement, entry.model_dump(include={*Placement.__annotations__})))
        timing = _timing(entry, settings.timezone, self._celerys_zone(settings))
        if timing is None:
            return None
        require_allowed(timing, settings.limits.sub_hourly_cron)
        job.within(settings.limits.job_bytes or float("inf"))
        declaration = Declaration(
            name, timing, job, entry.overlap, entry.misfire, finish_within=entry.finish_within
        )
        # Judged from 1970, so that a date which has since passed does not stop a later deploy.
        require_fire(timing, declaration.as_call(now=0)["trigger"].get("next"), None)
        return declaration


def _timing(
    entry: ScheduleEntry, default_zone: str, celerys_zone: str | None = None
) -> Timing | None:
    """None if the entry is turned off."""
    if not entry.enabled or (entry.cron or "").strip() == OFF:
        return None
    given = [key for key in TIMING_KEYS if getattr(entry, key) is not None]
    given = [key for key in given if getattr(entry, key) is not False]
    if len(given) != 1:
        raise InvalidSettings(
            f"it has {' and '.join(given) or 'no timing'}; "
            f"expected exactly one of {', '.join(TIMING_KEYS)}."
        )
    if entry.initial_delay is not None and not given[0].startswith("fixed"):
        raise InvalidSettings("initial_delay goes only with fixed_rate or fixed_delay.")
    return timing_for(_when(entry), entry.zone, default_zone, celerys_zone)


def _when(entry: ScheduleEntry) -> When:
    if entry.cron is not None:
        return Cron(entry.cron, dialect=entry.dialect)
    if entry.fixed_rate is not None:
        return FixedRate(entry.fixed_rate, entry.initial_delay)
    if entry.fixed_delay is not None:
        return FixedDelay(entry.fixed_delay, entry.initial_delay)
    if entry.every_minutes is not None:
        return FixedRate(timedelta(minutes=entry.every_minutes), anchor=EPOCH)
    return Cron("@hourly" if entry.hourly else f"0 0 {entry.hour_of_day} * * ?")
