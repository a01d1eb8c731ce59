import builtins
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from itertools import chain
from typing import TypedDict, Unpack, get_args

from apexq import names
from apexq.client.calls import finish_within_ms, require_known
from apexq.client.lookup import Lookup
from apexq.errors import CronError, InvalidState
from apexq.records import Run, TriggerRecord, TriggerState
from apexq.schedules import backfill
from apexq.schedules.timings import (
    CronTiming,
    OnceTiming,
    Timing,
    When,
    first_after_now,
    plan_first_fire,
    require_fire,
    timing_for,
)
from apexq.settings.schema import Misfire, Overlap
from apexq.store import Store
from apexq.store.triggers import Plan, Policies, StoredTrigger
from apexq.times import Duration, find_zone, optional_ms, to_datetime


class Changes(TypedDict, total=False):
    start_at: datetime | None
    end_at: datetime | None
    overlap: Overlap
    misfire: Misfire
    finish_within: Duration | None


class Triggers:
    """Each method takes a trigger's id or its name."""

    def __init__(self, store: Callable[[], Store], lookup: Lookup) -> None:
        self._store, self._lookup = store, lookup

    def get(self, trigger: str) -> TriggerRecord:
        return self._read(trigger).record

    def runs(self, trigger: str, count: int = 100) -> list[Run]:
        """The latest runs under the trigger's name, from the latest fire time back."""
        return self._store().triggers.runs(self._lookup.trigger(trigger), count)

    def pause(self, trigger: str) -> None:
        """Stop firing until resumed. An open run goes on."""
        while not (read := self._read_live(trigger)).is_paused:
            if self._store().triggers.pause(read):
                return

    def resume(self, trigger: str) -> None:
        """Fire again from the next time on. The times that passed meanwhile do not run."""
        store = self._store()
        while (
            read := self._read_live(trigger)
        ).is_paused or read.record.state is TriggerState.ERROR:
            next_fire = first_after_now(_timing_of(read), read.next, store.overview.now())
            passed = read.next if isinstance(read.timing, OnceTiming) and not next_fire else None
            if store.triggers.resume(read, next_fire, passed):
                return

    def reschedule(
        self,
        trigger: str,
        when: When | None = None,
        zone: str | None = None,
        **changes: Unpack[Changes],
    ) -> None:
        """Change when it fires. Whatever is not named stays as it is, its zone and a pause too."""
        require_known(changes, Changes.__annotations__)
        while True:
            read = self._read_live(trigger)
            policies = _policies(read.policies, changes)
            if read.is_celery_task and policies.finish_within:
                raise InvalidState(
                    f"{read.record.name!r} is an entry of beat_schedule, whose outcome apexq does "
                    f"not learn. For finish_within, declare it with @app.scheduled."
                )
            plan = plan_for(self._store(), read, when, zone, changes)
            if self._store().triggers.reschedule(read, plan, policies):
                return

    def run_now(self, trigger: str, scheduled_for: datetime | None = None) -> str:
        """Start an extra run, perhaps for a past time, and return its job's id.

        Unless the trigger allows overlap, the job is held until the open run has ended.
        """
        store, read = self._store(), self._read_runnable(trigger)
        time = optional_ms(scheduled_for, "scheduled_for")
        if time and time > store.overview.now():
            raise CronError(f"scheduled_for is {scheduled_for}; expected a time that has passed.")
        times = None if time is None else [time]
        return store.triggers.run_now(read, names.new_id("run"), times)[0]

    def backfill(self, name: str, since: datetime, until: datetime) -> builtins.list[str]:
        """Run each fire time in that range which has no ok or open run, oldest first.

        Returns the ids of their jobs. A repeat adds nothing.
        """
        read = self._read_runnable(name)
        if not (times := self._fire_times(read, since, until)):
            return []
        request = names.new_id("run")
        return self._store().triggers.run_now(read, request, times, is_backfill=True)

    def backfill_times(
        self, name: str, since: datetime, until: datetime
    ) -> builtins.list[datetime]:
        """The times that `backfill` would run."""
        read = self._read_runnable(name)
        times = self._fire_times(read, since, until)
        unrun = self._store().triggers.unrun(read.record.name, times) if times else []
        return [to_datetime(time, read.record.zone) for time in unrun]

    def list(self, include_ended: bool = False) -> Iterator[TriggerRecord]:
        """The live triggers by name, read as you go; then, if asked, the ended ones."""
        triggers = self._store().triggers
        ended = triggers.ended() if include_ended else ()
        return (trigger.record for trigger in chain(triggers.live(), ended))

    def _read(self, trigger: str) -> StoredTrigger:
        return self._store().triggers.get(self._lookup.trigger(trigger))

    def _read_runnable(self, trigger: str) -> StoredTrigger:
        read = self._read(trigger)
        if read.is_celery_task:
            raise InvalidState(f"{read.record.name!r} is a plain Celery task; use `celery call`.")
        return read

    def _fire_times(self, read: StoredTrigger, since: datetime, until: datetime) -> Sequence[int]:
        first, last = backfill.checked_range(since, until, self._store().overview.now())
        first, last = max(first, read.start_at or 0), min(last, read.end_at or last)
        known_fire = read.next or optional_ms(read.record.previous_fire_time, "Its last fire")
        return backfill.fire_times(_timing_of(read), first, last, known_fire)

    def _read_live(self, trigger: str) -> StoredTrigger:
        read = self._read(trigger)
        if read.has_ended:
            raise InvalidState(f"The trigger {read.record.name!r} has ended; schedule it again.")
        return read


def plan_for(
    store: Store, read: StoredTrigger, when: When | None, zone: str | None, changes: Changes
) -> Plan | None:
    """None if it is the one that the trigger has."""
    if when is None:
        find_zone(zone := zone or read.record.zone)
        timing = replace(_timing_of(read), zone=zone)
    else:
        timing = timing_for(when, zone, read.record.zone)
    start_at = optional_ms(changes.get("start_at", read.record.start_at), "start_at")
    end_at = optional_ms(changes.get("end_at", read.record.end_at), "end_at")
    now, sub_hourly = store.overview.now(), store.overview.limits().sub_hourly_cron
    # Only a cron's times depend on its zone.
    as_before = timing if isinstance(timing, CronTiming) else replace(timing, zone=read.record.zone)
    if (as_before, start_at) != (read.timing, read.start_at) or read.record.error:
        next_fire = plan_first_fire(timing, now, start_at, end_at, sub_hourly, is_reschedule=True)
        return Plan(timing, start_at, end_at, next_fire)
    if (timing, end_at) == (read.timing, read.end_at):
        return None
    require_fire(timing, read.next or now, end_at)
    return Plan(timing, start_at, end_at, None)


def _policies(before: Policies, changes: Changes) -> Policies:
    return Policies(
        names.one_of(changes.get("overlap", before.overlap), "overlap", get_args(Overlap)),
        names.one_of(changes.get("misfire", before.misfire), "misfire", get_args(Misfire)),
        finish_within_ms(changes["finish_within"])
        if "finish_within" in changes
        else before.finish_within,
    )


def _timing_of(read: StoredTrigger) -> Timing:
    if read.timing is None:
        raise InvalidState(f"The timing of {read.record.name!r} is damaged; reschedule it.")
    return read.timing
