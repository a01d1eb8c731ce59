"""The list of triggers, and one trigger."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from apexq import App, CronError, InvalidState, LimitExceeded, NotFound, Run, TriggerRecord
from apexq_console import words
from apexq_console.dashboard.handler import Handler
from apexq_console.dashboard.pages import PAGE
from apexq_console.typed_values import past_range

_RUNS_IN_STRIP, _CHANGES = 10, 10


def with_runs(app: App, names: Iterable[str]) -> list[tuple[TriggerRecord, list[Run]]]:
    found = []
    for name in names:
        with suppress(NotFound):
            found.append((app.triggers.get(name), app.triggers.runs(name, _RUNS_IN_STRIP)))
    return found


class TriggersPage(Handler):
    tab = "triggers"

    async def get(self) -> None:
        await self.show("triggers", self._read)

    def _read(self, app: App) -> dict[str, Any]:
        search, offset = self.text("q").strip(), self.number("offset")
        names = [name for name in self._names(app) if search.casefold() in name.casefold()]
        return {
            "triggers": with_runs(app, names[offset : offset + PAGE]),
            "search": search,
            "pages": self.by_offset("offset", PAGE, len(names) > offset + PAGE),
        }

    def _names(self, app: App) -> list[str]:
        if self.text("ended"):
            return app.inspection.ended_trigger_names()
        live = sorted(app.inspection.trigger_names(), key=str.casefold)
        return [*app.inspection.ended_of_note(), *live]


class TriggerPage(Handler):
    """It follows a trigger that is replaced to its successor."""

    tab = "triggers"

    async def get(self, id_or_name: str) -> None:
        def read(app: App) -> dict[str, Any]:
            trigger = app.triggers.get(app.triggers.get(id_or_name).name)
            backfill = self.text("since") and self._backfill(app, trigger)
            return {
                "trigger": trigger,
                "runs": app.triggers.runs(trigger.id),
                "backfill": backfill,
                "entries": app.audit(_CHANGES, kind="trigger", target=trigger.name),
            }

        await self.show("trigger", read)

    def _backfill(self, app: App, trigger: TriggerRecord) -> dict[str, Any]:
        try:
            span = past_range(self.text("since"), self.text("until"), trigger.zone, self.health.now)
            times = app.triggers.backfill_times(trigger.id, *span)
            return {"times": times, "nothing": words.nothing_to_backfill(trigger, *span)}
        except (CronError, InvalidState, LimitExceeded) as error:
            return {"error": str(error)}
