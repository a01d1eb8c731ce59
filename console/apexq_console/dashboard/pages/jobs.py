"""Searching for jobs, and acting on all that are found."""

from datetime import datetime, time
from typing import Any, cast

from apexq import App, CronError, InvalidJob, JobStatus, NotFound
from apexq.client.search import Filters, Search
from apexq.store.search import Action, Moment
from apexq.times import to_datetime
from apexq_console import words
from apexq_console.dashboard.handler import Handler
from apexq_console.dashboard.pages import PAGE
from apexq_console.typed_values import past_moment

NOT_OK = "not-ok"
LABELS = {
    "tag": "Tag",
    "tenant": "Tenant",
    "name": "Job",
    "status": "Status",
    "queue": "Queue",
    "error_type": "Error",
    "since": "Created from",
    "until": "Created until",
    "trigger": "Trigger",
    "trigger_id": "Trigger",
    "parent_id": "Parent",
}
_STATUSES = {NOT_OK: "Ended, not OK", **{each.value: each.value for each in JobStatus}}
_FREE_TEXT = ("tenant", "trigger")  # which may begin or end with a space
_SEARCH_SECONDS = 0.12


class _Filtered(Handler):
    tab = "jobs"

    @property
    def filters(self) -> dict[str, str]:
        typed = {name: self.text(name) for name in LABELS if self.text(name).strip()}
        return {name: text if name in _FREE_TEXT else text.strip() for name, text in typed.items()}

    def search(self, app: App, now: datetime) -> Search:
        chosen: dict[str, Any] = self.filters
        if chosen.get("status") == NOT_OK:
            chosen |= {"status": None, "ok": False}
        for name, edge in (("since", time.min), ("until", time.max)):
            if name in chosen:
                chosen[name] = past_moment(
                    chosen[name], LABELS[name], app.settings.timezone, now, edge
                )
        return app.inspection.search(cast(Filters, chosen))


class JobsPage(_Filtered):
    async def get(self) -> None:
        await self.show("jobs", self._read)

    def _read(self, app: App) -> dict[str, Any]:
        names = {job.name for job in app.registry}.union(app.inspection.job_names())
        choices = {
            "status": _STATUSES,
            "name": {name: name for name in sorted(names)},
            "queue": {name: name for name in self.health.queues},
        }
        form: dict[str, Any] = {"filters": self.filters, "labels": LABELS, "choices": choices}
        wants_failures = self.filters in ({"status": NOT_OK}, {"status": JobStatus.FAILED})
        form["groups"] = app.inspection.failures()[1] if wants_failures else []
        nothing: dict[str, Any] = {"jobs": [], "pages": {}, "onward": None, "problem": None}
        try:
            return form | nothing | self._found(app)
        except (CronError, InvalidJob, NotFound) as error:
            return form | nothing | {"problem": str(error)}

    def _found(self, app: App) -> dict[str, Any]:
        if job_id := self.text("id").strip():
            return {"jobs": [app.jobs.get(job_id)]}
        search, above, below = (
            self.search(app, self.health.now),
            self.number("above"),
            self.number("below"),
        )
        found, rest = (search.below(below) if below else search).page(PAGE, _SEARCH_SECONDS, above)
        newer, older = (rest, above + 1) if above else (below and below - 1, rest)
        pages = {
            "Newest": (above or below) and self.with_query(above=None, below=None),
            "Newer": newer and self.with_query(above=newer, below=None),
            "Older": older and self.with_query(above=None, below=older),
        }
        return {
            "jobs": [found[order] for order in sorted(found, reverse=True)],
            "pages": {label: link for label, link in pages.items() if link},
            # No index has a queue's jobs, for one, so its first match may take many requests.
            "onward": rest and pages["Newer" if above else "Older"],
        }


class BulkPage(_Filtered):
    """It shows the count, and then acts only on the jobs that it counted."""

    is_live, patience = False, None

    async def get(self, action: Action) -> None:
        def read(app: App) -> dict[str, Any]:
            moment = app.inspection.moment()
            search = self._search_as_of(app, action, moment)
            count, aborted = search.count(), search.among([JobStatus.ABORTED]).count()
            return {
                "action": action,
                "count": count,
                "question": words.bulk_question(action, count, aborted),
                "moment": moment,
                "filters": self.filters,
                "labels": LABELS,
                "statuses": _STATUSES,
                "jobs": list(search.page(5, _SEARCH_SECONDS).by_order.values()),
            }

        await self.show("bulk", read)

    async def post(self, action: Action) -> None:
        moment = Moment(
            self.number("next_order"), self.number("time"), self.number("has_later") > 0
        )
        tally = await self.change(
            lambda app: self._search_as_of(app, action, moment).act_and_tally(action)
        )
        notice, back = words.bulk_outcome(action, tally), self.link("jobs", **self.filters)
        self.return_to(back, notice, "warning" if tally.why else "success")

    def _search_as_of(self, app: App, action: Action, moment: Moment) -> Search:
        return self.search(app, to_datetime(moment.time)).for_action(action, moment)
