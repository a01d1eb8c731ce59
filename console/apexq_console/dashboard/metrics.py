"""apexq's metrics, after Flower's own on /metrics. They are read from Redis at each scrape."""

import hmac
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from itertools import islice

from flower.views import monitor
from prometheus_client import generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    Metric,
    SummaryMetricFamily,
)
from prometheus_client.registry import Collector
from tornado import web

from apexq import ApexqError, App, NotFound, TriggerRecord, WaitFor
from apexq.records import Health
from apexq_console.dashboard.handler import off_the_loop

# Producers can invent trigger and queue names without end, and each is a time series.
MAX_LABELS = 200
_UNKNOWN = "(unknown)"  # the label for all the names that are not this app's jobs
_OUTCOMES = {
    "Completed": "ok",
    "CompletedWithErrors": "errors",
    "Failed": "failed",
    "Aborted": "aborted",
}


class Metrics(monitor.Metrics):  # type: ignore[misc]
    def prepare(self) -> None:
        """It takes what the pages take, or the token, since Prometheus cannot sign in by OAuth."""
        token = (self.application.options.metrics_token or "").strip()
        # Tornado has decoded the header as Latin-1.
        sent = self.request.headers.get("Authorization", "").encode("latin-1")
        has_token = token and hmac.compare_digest(sent, f"Bearer {token}".encode())
        if not (has_token or self.current_user):
            raise web.HTTPError(401)

    async def get(self) -> None:
        try:
            families = [_gauge("store_up", "Redis answered.", 1), *await off_the_loop(self, _read)]
        except ApexqError:
            families = [_gauge("store_up", "Redis answered.", 0)]
        families += await off_the_loop(self, _outbox)
        await super().get()
        self.write(generate_latest(_Collected(families)))


class _Collected(Collector):
    def __init__(self, families: list[Metric]) -> None:
        self._families = families

    def collect(self) -> list[Metric]:
        return self._families


def _read(app: App) -> list[Metric]:
    health = app.health()
    in_doubt = health.in_doubt.oldest_seconds if health.in_doubt else 0
    return [
        _gauge("in_doubt_oldest_seconds", "The longest that a step has been in doubt.", in_doubt),
        *_limits(app, health),
        *_queues(health),
        *_throttles(health),
        *_beats(health),
        _outcomes(app, health),
        *_triggers(app),
        *_troubled(app),
    ]


def _outbox(app: App) -> list[Metric]:
    try:
        outbox = app.outbox_health()
    except Exception:  # each database driver has its own
        return [_gauge("outbox_up", "Your databases answered.", 0)]
    if not outbox:
        return []
    return [
        _gauge("outbox_up", "Your databases answered.", 1),
        _gauge("outbox_waiting", "Committed jobs that Redis may not have.", outbox.waiting),
        _gauge("outbox_oldest_seconds", "The age of the oldest of them.", outbox.oldest_seconds),
    ]


def _gauge(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(f"apexq_{name}", meaning, value=value)


def _labelled(name: str, meaning: str, label: str, values: Iterable[tuple[str, float]]) -> Metric:
    family = GaugeMetricFamily(f"apexq_{name}", meaning, labels=[label])
    for labelled, value in values:
        family.add_metric([labelled], value)
    return family


def _timestamp(moment: datetime | None) -> float:
    return moment.timestamp() if moment else 0


def _limits(app: App, health: Health) -> Iterator[Metric]:
    usage = app.inspection.usage_totals()
    for name, gauge in (vars(usage) | {"quota": usage.daily_executions}).items():
        if name != "daily_executions":
            limit = float("inf") if gauge.limit is None else gauge.limit
            yield _gauge(f"{name}_used", "What is used of this limit.", gauge.used)
            yield _gauge(f"{name}_limit", "The limit.", limit)
    yield _gauge("steps_held", "Steps that wait for quota.", health.held_for_quota)
    yield _gauge("held_for_memory", "Steps and fires that wait for it.", health.held_for_memory)
    yield _gauge("redis_memory_used_bytes", "What counts towards maxmemory.", health.memory.used)
    yield _gauge("redis_memory_limit_bytes", "That limit.", health.memory.limit or float("inf"))
    by_tenant = usage.daily_executions.by_tenant.items()
    yield _labelled("tenant_quota_used", "Of the ten that used the most.", "tenant", by_tenant)
    yield _gauge("steps_delayed", "Steps that wait for their time.", health.delayed)


def _queues(health: Health) -> Iterator[Metric]:
    queues = list(islice(health.queues.items(), MAX_LABELS))
    for name, meaning in {
        "waiting": "Ready steps, Holding jobs and the chunks of batches.",
        "startable": "Those of them that lack only a worker.",
        "running": "Steps that hold a lease.",
        "oldest_seconds": "How long the oldest startable step has waited.",
        "paused": "1 if the queue is paused.",
    }.items():
        values = ((queue, getattr(figures, name)) for queue, figures in queues)
        yield _labelled(f"queue_{name}", meaning, "queue", values)
    workers = ((name, sum(name in each.queues for each in health.workers)) for name, _ in queues)
    yield _labelled("queue_workers", "Live workers that read the queue.", "queue", workers)
    paused = ((name, 1) for name in health.paused_jobs[:MAX_LABELS])
    yield _labelled("job_paused", "1 for each job that is paused.", "name", paused)
    by_tenant = health.waiting_by_tenant.items()
    yield _labelled("tenant_waiting", "Of the ten with the most steps.", "tenant", by_tenant)


def _throttles(health: Health) -> Iterator[Metric]:
    throttles = list(islice(health.throttles.items(), MAX_LABELS))
    for name, meaning in {"running": "Steps that run.", "started": "Starts in its window."}.items():
        gauges = [(throttle, getattr(figures, name)) for throttle, figures in throttles]
        used = ((throttle, gauge.used) for throttle, gauge in gauges)
        limits = ((throttle, gauge.limit or float("inf")) for throttle, gauge in gauges)
        yield _labelled(f"throttle_{name}", meaning, "throttle", used)
        yield _labelled(f"throttle_{name}_limit", "The limit.", "throttle", limits)
    closed = ((name, figures.closed_until is not None) for name, figures in throttles)
    yield _labelled("throttle_closed", "1 if a Retry has closed it.", "throttle", closed)


def _beats(health: Health) -> Iterator[Metric]:
    last_tick = _timestamp(health.last_tick_at)
    yield _gauge("beats", "Live beats.", len(health.beats))
    yield _gauge("beat_last_tick_timestamp_seconds", "The lock holder's last tick.", last_tick)
    yield SummaryMetricFamily(
        "apexq_fire_lateness_seconds",
        "From a fire time to its job's creation.",
        count_value=health.fires,
        sum_value=health.total_lateness_seconds,
    )
    yield _gauge(
        "last_fire_lateness_seconds", "That of the last fire.", health.last_lateness_seconds
    )


def _outcomes(app: App, health: Health) -> Metric:
    # From zero, or Prometheus would not see a job's first failure as a rise.
    known = {job.name for job in app.registry.everything} | {WaitFor.__name__, _UNKNOWN}
    totals = Counter({(name, outcome): 0 for name in known for outcome in _OUTCOMES.values()})
    for (name, outcome), total in health.outcomes.items():
        totals[name if name in known else _UNKNOWN, _OUTCOMES[outcome]] += total
    family = CounterMetricFamily("apexq_jobs_ended", "Ended jobs.", labels=["name", "outcome"])
    for labels, total in sorted(totals.items()):
        family.add_metric(labels, total)
    return family


def _troubled(app: App) -> Iterator[Metric]:
    troubled = app.inspection.troubled_triggers()
    yield _gauge(
        "triggers_failing", "Their last time failed or was missed.", troubled.total_failing
    )
    yield _gauge("triggers_late", "They are over a minute late to fire.", troubled.total_late)
    yield _gauge("triggers_overdue", "They have passed finish_within.", troubled.total_overdue)
    overdue = ((name, 1) for name in troubled.overdue)
    yield _labelled("trigger_overdue", "1 for each of the latest twenty.", "trigger", overdue)


def _triggers(app: App) -> Iterator[Metric]:
    """The first triggers by name, and the first declared ones."""
    triggers = {each.name: each for each in islice(app.triggers.list(), MAX_LABELS)}
    for name in set(app.inspection.declared_names(MAX_LABELS)) - triggers.keys():
        with suppress(NotFound):
            triggers[name] = app.triggers.get(name)
    active: list[TriggerRecord] = [each for each in triggers.values() if not each.state.is_paused]
    for name, field, shown in [
        ("last_success", "last_success_at", triggers.values()),
        ("last_fire", "previous_fire_time", active),
        ("next_fire", "next_fire_time", [each for each in active if each.next_fire_time]),
    ]:
        meaning = f"The trigger's {name.replace('_', ' ')}, or 0."
        values = ((each.name, _timestamp(getattr(each, field))) for each in shown)
        yield _labelled(f"trigger_{name}_timestamp_seconds", meaning, "trigger", values)
