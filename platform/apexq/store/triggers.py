"""Reading triggers and their runs, and an operator's changes to them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from apexq.errors import CronError
from apexq.jobs.values import json_of
from apexq.records import Run, TriggerRecord, TriggerState
from apexq.schedules.timings import CronTiming, DelayTiming, Timing, dump_timing, load_timing
from apexq.store.audit import Entry, entry
from apexq.store.connection import Connection, Reply, present
from apexq.times import MILLISECOND, format_duration, optional_datetime, to_datetime


@dataclass(frozen=True)
class StoredTrigger:
    """A trigger as it was read. `timing` is None if it is damaged."""

    record: TriggerRecord
    revision: int
    changed_at: int
    timing: Timing | None
    next: int | None
    start_at: int | None
    end_at: int | None
    policies: "Policies"  # with overlap as it was chosen, though a fixed delay waits
    is_paused: bool
    has_ended: bool
    is_celery_task: bool
    queue: str | None  # None unless it was taken from the job's definition


class Plan(NamedTuple):
    timing: Timing
    start_at: int | None
    end_at: int | None
    next: int | None  # None to keep the one that is planned


class Troubled(NamedTuple):
    """The names of the first few triggers that need attention, and how many there are."""

    failing: list[str]  # their latest fire time was missed, or its run was not ok
    overdue: list[str]  # by their finish_within
    late: list[str]  # by over a minute, or in error
    total_failing: int
    total_overdue: int
    total_late: int

    @property
    def names(self) -> list[str]:
        return sorted({*self.failing, *self.overdue, *self.late})


class Policies(NamedTuple):
    overlap: str = "wait"
    misfire: str = "once"
    finish_within: int | None = None

    @classmethod
    def of(cls, trigger: Reply) -> "Policies":
        return cls(**{name: trigger[name] for name in cls._fields if name in trigger})

    def for_store(self) -> dict[str, object]:
        """Most triggers have the defaults, so leaving those out saves Redis's memory."""
        defaults = self._field_defaults
        return {name: value for name, value in self._asdict().items() if value != defaults[name]}


class TriggerStore:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def get(self, id_or_name: str) -> StoredTrigger:
        return self.read(self._connection.query("trigger", trigger=id_or_name)["trigger"])

    def read(self, view: Reply) -> StoredTrigger:
        """Each trigger that is returned comes through here, where the console hides fields."""
        return _stored(view)

    def live(self, start: str | None = "") -> Iterator[StoredTrigger]:
        while start is not None:
            page = self._connection.query("trigger_list", start=start)
            yield from map(self.read, page["triggers"])
            start = page.get("start")

    def ended(self) -> Iterator[StoredTrigger]:
        """The latest to end come first."""
        offset: int | None = 0
        while offset is not None:
            page = self._connection.query("trigger_list", offset=offset)
            yield from map(self.read, page["triggers"])
            offset = page.get("offset")

    def names(self) -> Iterator[str]:
        page = [""]
        while page := self._connection.query("trigger_names", after=page[-1])["names"]:
            yield from page

    def troubled(self) -> Troubled:
        reply = self._connection.query("troubled")
        kinds = [reply[kind] for kind in ("failing", "overdue", "late")]
        names, totals = [sorted(each["names"]) for each in kinds], [each["total"] for each in kinds]
        return Troubled._make([*names, *totals])

    def ended_in_failure(self) -> Iterator[str]:
        page: Reply = {"offset": 0}
        while "offset" in page:
            page = self._connection.query("ended_failing", offset=page["offset"])
            yield from page["names"]

    def ended_names(self, only_running: bool = False) -> list[str]:
        return list(self._connection.query("ended_names", only_running=only_running)["names"])

    def declared_names(self) -> list[str]:
        return list(self._connection.query("declared")["names"])

    def runs(self, id_or_name: str, count: int) -> list[Run]:
        reply = self._connection.query("trigger", trigger=id_or_name, runs=count)
        read = _stored(reply["trigger"])
        return [_run(run, read.record.zone, read.policies.finish_within) for run in reply["runs"]]

    # The next four are false if the trigger has changed since it was read.

    def pause(self, trigger: StoredTrigger) -> bool:
        return self._amend(trigger, _audit("pause", trigger), paused=True)

    def resume(self, trigger: StoredTrigger, next_fire: int | None, passed: int | None) -> bool:
        restart = present(next=next_fire, passed=passed)
        return self._amend(trigger, _audit("resume", trigger), paused=False, restart=restart)

    def reschedule(self, trigger: StoredTrigger, plan: Plan | None, policies: Policies) -> bool:
        changes: dict[str, object] = {}
        if policies != trigger.policies:
            changes["policies"] = policies.for_store()
        if plan:
            timing, start_at, end_at, next_fire = plan
            gap = timing.gap if isinstance(timing, DelayTiming) else None
            stored = {"timing": dump_timing(timing), "zone": timing.zone}
            changes["plan"] = present(**stored, gap=gap, start_at=start_at, end_at=end_at)
            changes["restart"] = None if next_fire is None else {"next": next_fire}
        audit = _audit("reschedule", trigger, _differences(trigger, plan, policies))
        return not changes or self._amend(trigger, audit, **changes)

    def rewind(self, trigger: StoredTrigger, next_fire: int | None) -> bool:
        return self._amend(trigger, None, rewind=True, restart=present(next=next_fire))

    def run_now(
        self,
        trigger: StoredTrigger,
        request: str,
        times: Sequence[int] | None,
        is_backfill: bool = False,
    ) -> list[str]:
        ends = dict.fromkeys([times[0], times[-1]] if times else ())
        span = " to ".join(str(to_datetime(time, trigger.record.zone)) for time in ends)
        reply = self._connection.transition(
            "run_now",
            id=trigger.record.id,
            request=request,
            times=times,
            is_backfill=is_backfill,
            audit=_audit("backfill" if is_backfill else "run now", trigger, span),
        )
        return list(reply["ids"])

    def unrun(self, name: str, times: Sequence[int]) -> list[int]:
        return list(self._connection.query("unrun", name=name, times=times)["times"])

    def _amend(self, trigger: StoredTrigger, audit: Entry | None, **changes: object) -> bool:
        guard = {"id": trigger.record.id, "name": trigger.record.name, "revision": trigger.revision}
        reply = self._connection.transition("amend", **guard, **changes, audit=audit)
        return "changed" not in reply


def _audit(action: str, trigger: StoredTrigger, detail: str = "") -> Entry:
    return entry(action, "trigger", trigger.record.name, detail)


def _differences(trigger: StoredTrigger, plan: Plan | None, policies: Policies) -> str:
    def facts(timing: Timing | None, start: int | None, end: int | None, of: Policies) -> Reply:
        return of._asdict() | {
            "timing": timing and f"{timing.describe()} ({timing.zone})",
            "start_at": optional_datetime(start),
            "end_at": optional_datetime(end),
            "finish_within": of.finish_within and format_duration(of.finish_within),
        }

    planned = (trigger.timing, trigger.start_at, trigger.end_at)
    old, new = facts(*planned, trigger.policies), facts(*(plan[:3] if plan else planned), policies)
    changed = (name for name in new if new[name] != old[name])
    return "; ".join(f"{name}: {old[name] or 'none'} → {new[name] or 'none'}" for name in changed)


@lru_cache(maxsize=4096)
def _read_timing(stored: str) -> tuple[Timing | None, str]:
    try:
        timing = load_timing(stored)
        timing.first(0)
        to_datetime(0, timing.zone)
        return timing, timing.describe()
    except (ValueError, CronError):
        return None, "Its timing is damaged"


def _stored(view: Reply) -> StoredTrigger:
    trigger = view["record"]
    job = trigger.get("job", {})
    timing, description = _read_timing(view.get("timing", ""))
    zone = timing.zone if timing else "UTC"
    policies = Policies.of(trigger)
    within = policies.finish_within
    record = TriggerRecord(
        id=trigger["id"],
        name=trigger["name"],
        job_name=job.get("name", ""),
        args=json_of(view.get("args", "{}")),
        priority=job.get("priority"),
        tenant=job.get("tenant"),
        tags=list(job.get("tags", ())),
        cron_expression=timing.expression if isinstance(timing, CronTiming) else None,
        description=description,
        zone=zone,
        state=_state(trigger, is_running=bool(view["running"])),
        error=trigger.get("error"),
        blocked_by=sorted(view["running"]),
        waiting_runs=view["waiting"],
        overlap="wait" if "gap" in trigger else policies.overlap,
        misfire=policies.misfire,
        declared="declared" in trigger,
        overridden="declared_timing" in trigger,
        next_fire_time=optional_datetime(trigger.get("next"), zone),
        previous_fire_time=optional_datetime(trigger.get("previous"), zone),
        last_success_at=optional_datetime(view.get("succeeded"), zone),
        times_triggered=trigger.get("times_triggered", 0),
        times_missed=trigger.get("times_missed", 0),
        start_at=optional_datetime(trigger.get("start_at"), zone),
        end_at=optional_datetime(trigger.get("end_at"), zone),
        finish_within=within * MILLISECOND if within else None,
        trouble=_run(view["trouble"], zone, within) if "trouble" in view else None,
        overdue_for=optional_datetime(view.get("overdue"), zone),
    )
    return StoredTrigger(
        record=record,
        revision=trigger["revision"],
        changed_at=trigger.get("changed_at", 0),
        timing=timing,
        next=trigger.get("next"),
        start_at=trigger.get("start_at"),
        end_at=trigger.get("end_at"),
        policies=policies,
        is_paused="paused" in trigger,
        has_ended="ended" in trigger,
        is_celery_task="celery" in trigger,
        queue=None if job.get("by_ref") or job.get("has_own_queue") else job.get("queue"),
    )


def _state(trigger: Reply, is_running: bool) -> TriggerState:
    if trigger.get("final_state") == "COMPLETE" and is_running:
        return TriggerState.EXECUTING
    if "final_state" in trigger:
        return TriggerState(trigger["final_state"])
    if "error" in trigger:
        return TriggerState.ERROR
    if "paused" in trigger:
        return TriggerState.PAUSED_BLOCKED if is_running else TriggerState.PAUSED
    if "blocked" in trigger:
        return TriggerState.BLOCKED
    return TriggerState.EXECUTING if is_running else TriggerState.WAITING


def _run(run: Reply, zone: str, finish_within: int | None) -> Run:
    has_outcome = "not_ok" in run and ("ended" in run or "job_id" not in run)
    took = run.get("ended", 0) - run["scheduled_for"]
    return Run(
        scheduled_for=to_datetime(run["scheduled_for"], zone),
        job_id=run.get("job_id"),
        ended_at=optional_datetime(run.get("ended"), zone),
        ok=False if "missed" in run else run["not_ok"] == 0 if has_outcome else None,
        missed=run.get("missed", 0),
        failed_job_id=next(iter(run.get("culprits", ())), None),
        missed_because=run.get("reason"),
        is_late=finish_within is not None and took > finish_within,
    )
