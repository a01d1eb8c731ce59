"""The flex queue, and what is used of each limit."""

from typing import Any

from apexq import App
from apexq_console.dashboard.charts import GREY, quota_chart
from apexq_console.dashboard.handler import Handler
from apexq_console.dashboard.pages import PAGE, one_page


class FlexPage(Handler):
    tab = "flex"

    async def get(self) -> None:
        def read(app: App) -> dict[str, Any]:
            holding, has_more = one_page(app.inspection.flex_queue(self.number("offset")))
            return {
                "holding": holding,
                "jobs": app.inspection.slot_holders(),
                "slots": app.inspection.usage_totals().active_batches,
                "pages": self.by_offset("offset", PAGE, has_more),
            }

        await self.show("flex", read)


class LimitsPage(Handler):
    tab = "limits"

    async def get(self) -> None:
        def read(app: App) -> dict[str, Any]:
            usage, health = app.usage(), self.health
            # By name, since a row that moved with its figures could slip from under the pointer.
            names = {*usage.daily_executions.by_job, *health.waiting_by_job, *health.paused_jobs}
            chart = quota_chart(usage.daily_executions, health.now)
            return {"usage": usage, "chart": chart, "grey": GREY, "names": sorted(names)}

        await self.show("limits", read)
