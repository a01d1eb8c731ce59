"""The app as a whole: its clock, limits, pauses, usage and health."""

import math
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from pydantic_core import from_json

from apexq.records import (
    Counts,
    Damage,
    Gauge,
    Health,
    InDoubt,
    LiveBeat,
    LiveWorker,
    QueueHealth,
    Quota,
    ThrottleHealth,
    Throughput,
    Usage,
)
from apexq.store.audit import entry
from apexq.store.connection import Connection, Reply
from apexq.times import HOUR, SECOND, optional_datetime, to_datetime


@dataclass(frozen=True)
class SharedLimits:
    """The published limits that Python enforces. One that is lifted is infinite."""

    daily_executions: float = math.inf
    batch_records: float = math.inf
    batch_bytes: float = math.inf
    job_bytes: float = math.inf
    transaction_calls: float = math.inf
    sub_hourly_cron: bool = True


class Overview:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._limits, self._limits_expire = SharedLimits(), -math.inf

    def now(self) -> int:
        return int(self._with_limits(self._connection.query("clock"))["now"])

    def limits(self) -> SharedLimits:
        """At most a second old, so that a submit needs only one round trip."""
        if time.monotonic() > self._limits_expire:
            self._with_limits(self._connection.query("clock", self._connection.seed))
        return self._limits

    def _with_limits(self, reply: Reply) -> Reply:
        known = reply["limits"].keys() & SharedLimits.__annotations__
        self._limits = SharedLimits(**{name: reply["limits"][name] for name in known})
        self._limits_expire = time.monotonic() + 1
        return reply

    def set_paused(self, queue: str, paused: bool) -> None:
        """The queue "*" stands for everything."""
        verb = "pause" if paused else "resume"
        audit = entry(verb, "app") if queue == "*" else entry(verb, "queue", queue)
        self._connection.transition("pause", queue=queue, paused=paused, audit=audit)

    def set_job_paused(self, name: str, is_known: bool, paused: bool) -> None:
        audit = entry("pause" if paused else "resume", "job_name", name)
        self._connection.transition(
            "pause", job=name, is_known=is_known, paused=paused, audit=audit
        )

    def usage(self, by_job: bool = True) -> Usage:
        reply = self._connection.query("usage")

        def figures(name: str) -> tuple[int, int | None]:
            return reply[name], reply["limits"].get(name)

        oldest = reply.get("oldest_charge")
        hours = range(oldest // HOUR * HOUR, reply["now"] + 1, HOUR) if oldest and by_job else ()
        by_hour = {
            to_datetime(hour): self._connection.query("charges", hour=hour, since=oldest)["by_job"]
            for hour in hours
        }
        totals = sum(map(Counter, by_hour.values()), Counter[str]())
        return Usage(
            Quota(
                *figures("daily_executions"),
                Counts(totals.most_common()),
                by_hour,
                _ranking(reply["by_tenant"]),
            ),
            Gauge(*figures("scheduled_jobs")),
            Gauge(*figures("active_batches")),
            Gauge(*figures("holding_batches")),
        )

    def throughput(self, now: int, period: int, count: int) -> list[Throughput]:
        times = [now - now % period + period * n for n in range(1 - count, 2)]
        totals = self._connection.query("throughput", times=times)["totals"]
        return [
            Throughput(
                to_datetime(time), *(max(b - a, 0) for a, b in zip(before, after, strict=True))
            )
            for time, before, after in zip(times, totals, totals[1:], strict=False)
        ]

    def damage(self) -> tuple[int, list[Damage]]:
        """How many reports there are, and the latest."""
        reply = self._connection.query("damage")
        flat = list(reply["reports"])
        return reply["total"], [
            Damage(problem=from_json(report)["problem"], found_at=to_datetime(int(at)))
            for report, at in zip(flat[::2], flat[1::2], strict=True)
        ]

    def forget_damage(self) -> None:
        while self._connection.transition("forget_damage")["more"]:
            pass

    def health(self, known_queues: Sequence[str]) -> Health:
        reply = self._connection.query("health")
        now, paused = reply["now"], reply["paused"]

        def queue_health(name: str) -> QueueHealth:
            queue = reply["queues"].get(name, {})
            return QueueHealth(
                waiting=sum(queue.get("by_job", {}).values()),
                startable=queue.get("startable", 0),
                running=queue.get("running", 0),
                oldest_seconds=max(now - queue.get("oldest", now), 0) / SECOND,
                paused=name in paused or "*" in paused,
            )

        queues = [*known_queues, *sorted({*reply["queues"], *paused} - {"*"})]
        outcomes = (key.partition(":") + (total,) for key, total in reply["outcomes"].items())  # noqa: RUF005
        by_job = (Counter(queue.get("by_job", {})) for queue in reply["queues"].values())
        return Health(
            now=to_datetime(now),
            paused="*" in paused,
            paused_jobs=sorted(reply["paused_jobs"]),
            paused_tenants=sorted(reply["paused_tenants"]),
            queues={name: queue_health(name) for name in queues},
            throttles={name: _throttle(each) for name, each in sorted(reply["throttles"].items())},
            waiting_by_job=Counts(sum(by_job, Counter[str]()).most_common()),
            waiting_by_tenant=Counts(
                Counter(dict(sorted(reply["tenants"].items()))).most_common(10)
            ),
            delayed=reply["delayed"],
            held_for_quota=reply["held_for_quota"],
            held_for_memory=reply["held_for_memory"],
            in_doubt=_in_doubt(reply),
            memory=Gauge(reply["memory_used"], reply["memory_max"] or None),
            history_cut_at=optional_datetime(reply.get("history_cut")),
            beats=_live_beats(reply),
            workers=_live_workers(reply),
            last_tick_at=optional_datetime(reply.get("last_tick")),
            outcomes={(name, outcome): int(total) for outcome, _, name, total in outcomes},
            fires=reply["fires"],
            last_lateness_seconds=reply["lateness"] / SECOND,
            total_lateness_seconds=reply["lateness_total"] / SECOND,
        )


def _in_doubt(health: Reply) -> InDoubt | None:
    if not (found := health.get("in_doubt")):
        return None
    return InDoubt(found["steps"], (health["now"] - found["since"]) / SECOND, found["database"])


def _ranking(names_and_scores: Sequence[str]) -> Counts:
    flat = list(names_and_scores)
    return Counts(zip(flat[::2], map(int, flat[1::2]), strict=True))


def _throttle(figures: Reply) -> ThrottleHealth:
    rule = figures["rule"]
    return ThrottleHealth(
        running=Gauge(figures["running"], rule.get("concurrency")),
        started=Gauge(figures["started"], rule.get("rate")),
        window_seconds=rule["window"] / SECOND if "window" in rule else None,
        closed_until=optional_datetime(figures.get("closed_until")),
        per_tenant=rule["per_tenant"],
        tenant=figures.get("tenant"),
    )


def _live_beats(health: Reply) -> list[LiveBeat]:
    return [
        LiveBeat(
            id=beat_id,
            seen_at=to_datetime(beat["seen"]),
            holds_lock=beat_id == health.get("lock_holder"),
            digest=beat["digest"],
            problem=beat.get("problem"),
        )
        for beat_id, beat in sorted(health["beats"].items())
    ]


def _live_workers(health: Reply) -> list[LiveWorker]:
    return [
        LiveWorker(
            name=name,
            seen_at=to_datetime(worker["seen"]),
            queues=list(worker["queues"]),
            concurrency=worker["concurrency"],
        )
        for name, worker in sorted(health["workers"].items())
    ]
