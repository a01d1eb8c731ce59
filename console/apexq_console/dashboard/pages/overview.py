"""Is all well?"""

from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from apexq import App, Usage
from apexq.records import Health
from apexq.store.upkeep import HISTORY_CUT
from apexq.times import HOUR, MINUTE
from apexq_console import words
from apexq_console.dashboard.charts import throughput_charts
from apexq_console.dashboard.handler import Handler
from apexq_console.dashboard.pages.triggers import with_runs

_LONG_WAIT = timedelta(minutes=5)


class OverviewPage(Handler):
    tab = "overview"

    async def get(self) -> None:
        await self.show("overview", self._read)

    def _read(self, app: App) -> dict[str, Any]:
        health, inspection = self.health, app.inspection
        usage, troubled = inspection.usage_totals(), inspection.troubled_triggers()
        total_groups, groups = inspection.failures()
        concerns = list(_concerns(health, usage, inspection.damage()[0]))
        names = troubled.names
        hour, day = (
            inspection.throughput(health.now, MINUTE, 60),
            inspection.throughput(health.now, HOUR, 24),
        )
        has_failures = any(health.now - each.latest_at < timedelta(days=1) for each in groups)
        return {
            "is_well": not (concerns or names or has_failures or _has_banner(health)),
            "concerns": concerns,
            "troubled": troubled,
            "triggers": with_runs(app, names),
            "groups": groups,
            "total_groups": total_groups,
            "quota": usage.daily_executions,
            "charts": [
                *zip(throughput_charts(hour, "hour"), throughput_charts(day, "day"), strict=True)
            ],
        }


class Start(Handler):
    def get(self) -> None:
        self.redirect(self.link("overview"))


def _has_banner(health: Health) -> bool:
    paused_queues = [queue for queue in health.queues.values() if queue.paused]
    is_paused = paused_queues or health.paused_jobs or health.paused_tenants
    return bool(is_paused or not health.beats or any(beat.problem for beat in health.beats))


def _concerns(health: Health, usage: Usage, damaged: int) -> Iterator[str]:
    for name, queue in health.queues.items():
        waited, steps = timedelta(seconds=queue.oldest_seconds), words.plural(queue.waiting, "step")
        if queue.waiting and not any(name in worker.queues for worker in health.workers):
            yield f"No worker reads the queue {name}, which has {steps}. Start one."
        elif waited > _LONG_WAIT:
            yield f"The queue {name} is {words.roughly(waited)} behind, with {steps}. Add workers."
    quota = usage.daily_executions
    if health.held_for_quota:
        held = words.plural(health.held_for_quota, "step")
        yield f"The daily quota holds back {held}. Wait for it, or raise limits.daily_executions."
    elif quota.limit and quota.used >= 0.8 * quota.limit:
        yield f"{quota.used / quota.limit:.0%} of the daily quota is used. Limits shows by whom."
    if health.held_for_memory:
        yield "Redis is nearly full, so some work waits. Purge ended jobs, or give it more memory."
    if health.is_cutting_history:
        yield HISTORY_CUT
    if damaged:
        yield "Some stored data was found damaged. `apexq doctor` says what, and what to do."
