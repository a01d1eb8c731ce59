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
    """Options of a trigger that can be changed later."""

    start_at: datetime | None
    """The earliest time at which the trigger may fire. It is inclusive."""
    end_at: datetime | None
    """The latest time at which the trigger may fire. It is inclusive."""
    overlap: Overlap
    """What to do if a fire time comes while the trigger's last run is still open.

    - `"wait"`, the default, fires once when that run ends. A `FixedDelay` allows only this.
    - `"skip"` skips the fire time.
    - `"allow"` starts another run beside the first.
    """
    misfire: Misfire
    """What to do about the fire times that passed while no beat was running.

    - `"once"`, the default, fires once for the latest of them.
    - `"skip"` skips them, unless the latest is at most a minute old.
    - `"all"` fires for each of the latest 100, oldest first.
    """
    finish_within: Duration | None
    """Tell the error handlers if a fire time has no ok run this long afterwards.

    They get a `JobError` of the type `"ScheduleOverdue"`, whose `scheduled_for` is the fire time.
    Its `job_id` is a job of the run, or the trigger's id if there was no run. A slow run is not
    stopped.

    A deadline that passes during an outage is reported afterwards. Times that were missed in a row
    may share one report. A change to this option applies from the next fire time, and `None`
    removes the deadline.
    """


class Triggers:
    """The calls of `app.triggers`."""

    def __init__(self, store: Callable[[], Store], lookup: Lookup) -> None:
        self._store, self._lookup = store, lookup

    def get(self, trigger: str) -> TriggerRecord:
        """Return a trigger's `TriggerRecord`.

        Args:
            trigger: Its id or name.

        Raises:
            NotFound: There is no such trigger.
        """
        return self._read(trigger).record

    def runs(self, trigger: str, count: int = 100) -> list[Run]:
        """Return the latest runs under a trigger's name, with the latest fire time first.

        Each is a `Run`. The last 100 are kept, including the times that were missed. Retrying a
        failed job can make its run ok.

        Args:
            trigger: Its id or name.
            count: The most runs to return.

        Raises:
            InvalidJob: `count` is not a whole number, 0 or more.
            NotFound: There is no such trigger.
        """
        count = names.whole_number(count, "count", 0)
        return self._store().triggers.runs(self._lookup.trigger(trigger), count)

    def pause(self, trigger: str) -> None:
        """Keep a trigger from firing until it is resumed. An open run goes on.

        Args:
            trigger: Its id or name.

        Raises:
            NotFound: There is no such trigger.
            InvalidState: The trigger has ended.
        """
        while not (read := self._read_live(trigger)).is_paused:
            if self._store().triggers.pause(read):
                return

    def resume(self, trigger: str) -> None:
        """Let a paused trigger fire again, from its next time on.

        The times that passed during the pause do not run. Use `app.triggers.backfill` for those.

        Args:
            trigger: Its id or name.

        Raises:
            NotFound: There is no such trigger.
            InvalidState: The trigger has ended, or its stored timing is damaged.
        """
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
        """Change a trigger's timing or options.

        Whatever you do not name stays as it is, including its zone and a pause.

        Args:
            trigger: Its id or name.
            when: A new timing, as for `app.schedule`.
            zone: A new time zone.
            **changes: New options.

        Raises:
            NotFound: There is no such trigger.
            CronError: The timing or the zone is not valid, or the trigger would never fire.
            InvalidJob: An option is not valid.
            InvalidState: The trigger has ended. It is also raised if you give `finish_within` to a
                trigger that sends a plain Celery task.
        """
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
        """Start an extra run of a trigger.

        The new job waits for any open run to end, unless the trigger allows overlap.

        Args:
            trigger: Its id or name.
            scheduled_for: A past time to run for, which the job finds in `ctx.scheduled_for`.

        Returns:
            The job's id.

        Raises:
            NotFound: There is no such trigger.
            CronError: `scheduled_for` is in the future.
            InvalidState: The trigger was deleted, or it sends a plain Celery task.
        """
        store, read = self._store(), self._read_runnable(trigger)
        time = optional_ms(scheduled_for, "scheduled_for")
        if time and time > store.overview.now():
            raise CronError(f"scheduled_for is {scheduled_for}; expected a time that has passed.")
        times = None if time is None else [time]
        return store.triggers.run_now(read, names.new_id("run"), times)[0]

    def backfill(self, name: str, since: datetime, until: datetime) -> builtins.list[str]:
        """Run a trigger for each past fire time that has no ok or open run.

        The times are those of the trigger's present timing, within its `start_at` and `end_at`.
        They run oldest first, even if the trigger is paused. Unless it allows overlap, they run one
        at a time and ahead of its next fire.

        The call is safe to repeat. It acts at once, even in a step.

        Args:
            name: The trigger's id or name.
            since: The start of the range, inclusive.
            until: The end of the range, inclusive.

        Returns:
            The ids of the new jobs.

        Raises:
            NotFound: There is no such trigger.
            CronError: The range is backwards or ends in the future, or the timing is a
                `FixedDelay`.
            LimitExceeded: The range has over 1,000 fire times, or their arguments take over 16 MiB.
            InvalidState: The trigger no longer remembers which runs were ok that long ago. It is
                also raised if the trigger was deleted, or sends a plain Celery task.
        """
        read = self._read_runnable(name)
        if not (times := self._fire_times(read, since, until)):
            return []
        request = names.new_id("run")
        return self._store().triggers.run_now(read, request, times, is_backfill=True)

    def backfill_times(
        self, name: str, since: datetime, until: datetime
    ) -> builtins.list[datetime]:
        """Return the times that `app.triggers.backfill` would run, without running them.

        It checks the trigger and the range as that call does.

        Args:
            name: The trigger's id or name.
            since: The start of the range, inclusive.
            until: The end of the range, inclusive.
        """
        read = self._read_runnable(name)
        times = self._fire_times(read, since, until)
        unrun = self._store().triggers.unrun(read.record.name, times) if times else []
        return [to_datetime(time, read.record.zone) for time in unrun]

    def list(self, include_ended: bool = False) -> Iterator[TriggerRecord]:
        """Iterate over the live triggers, in the order of their names.

        Args:
            include_ended: True adds the triggers that have ended, after the live ones.
        """
        triggers = self._store().triggers
        ended = triggers.ended() if include_ended else ()
        return (trigger.record for trigger in chain(triggers.live(), ended))

    def _read(self, trigger: str) -> StoredTrigger:
        return self._store().triggers.get(self._lookup.trigger(trigger))

    def _read_runnable(self, trigger: str) -> StoredTrigger:
        read = self._read(trigger)
        if read.is_celery_task:
            raise InvalidState(
                f"{read.record.name!r} only sends a Celery message, so it has no runs to add to. "
                f"Send one with `celery call`. If the task is now a job, move its entry from "
                f"beat_schedule to apexq's own schedules."
            )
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
