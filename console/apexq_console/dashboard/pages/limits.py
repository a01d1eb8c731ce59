"""The flex queue, and what is used of each limit."""

from itertools import islice
from typing import Any

from apexq import App
from apexq_console.dashboard.charts import GREY, quota_chart
from apexq_console.dashboard.handler import Handler
from apexq_console.dashboard.pages import PAGE


class FlexPage(Handler):
    tab = "flex"

    async def get(self) -> None:
        def read(app: App) -> dict[str, Any]:
            # A row at either end of the page moves past its neighbour on the next page.
            offset = self.number("offset")
            above = list(islice(app.inspection.flex_queue(offset - 1), 1)) if offset else []
            holding = list(islice(app.inspection.flex_queue(offset), PAGE + 1))
            ids = [above[0].id if above else None, *(job.id for job in holding), None]
            return {
                "holding": list(zip(ids, holding[:PAGE], ids[2:], strict=False)),
                "jobs": app.inspection.slot_holders(),
                "slots": app.inspection.usage_totals().active_batches,
                "pages": self.by_offset("offset", PAGE, len(holding) > PAGE),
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
