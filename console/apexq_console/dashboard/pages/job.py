"""One job, the jobs of a stage of its chain, and the records of one of its failed chunks."""

from contextlib import suppress
from typing import Any

from apexq import App, NotFound
from apexq.records import Standing
from apexq_console.dashboard.handler import Handler
from apexq_console.dashboard.pages import PAGE, one_page

_ERRORS, _RECORDS = 20, 200


class JobPage(Handler):
    tab = "jobs"

    async def get(self, job_id: str) -> None:
        def read(app: App) -> dict[str, Any]:
            job, trigger = app.jobs.get(job_id), None
            with suppress(NotFound):
                trigger = job.trigger_id and app.triggers.get(job.trigger_id)
            children, has_more_children = one_page(app.jobs.list(parent_id=job_id))
            errors, has_more = one_page(
                app.inspection.errors(job_id, self.number("errors")), _ERRORS
            )
            log = app.inspection.log(job_id, 0)
            return {
                "job": job,
                "trigger": trigger,
                "chain": app.inspection.chain(job_id),
                "log": log,
                "jobs": children,
                "has_more_children": has_more_children,
                "errors": errors,
                "retrying": app.inspection.last_failures(job_id),
                "pages": self.by_offset("errors", _ERRORS, has_more),
            }

        await self.show("job", read)


class StagePage(Handler):
    tab = "jobs"

    async def get(self, stage_id: str, standing: Standing) -> None:
        def read(app: App) -> dict[str, Any]:
            offset = self.number("offset")
            total, jobs = app.inspection.stage(stage_id, standing, offset, PAGE)
            return {
                "standing": standing,
                "total": total,
                "expired": min(total - offset, PAGE) - len(jobs),
                "jobs": jobs,
                "pages": self.by_offset("offset", PAGE, total > offset + PAGE),
            }

        await self.show("stage", read)


class RecordsPage(Handler):
    tab, is_live = "jobs", False

    async def get(self, job_id: str) -> None:
        def read(app: App) -> dict[str, Any]:
            error = app.inspection.failed_chunk(job_id, self.number("chunk"), self.number("error"))
            offset = self.number("offset")
            records, has_more = one_page((error.records or [])[offset:], _RECORDS)
            pages = self.by_offset("offset", _RECORDS, has_more)
            return {"error": error, "records": records, "offset": offset, "pages": pages}

        await self.show("records", read)
