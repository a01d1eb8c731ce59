"""Schedule a job, or change when a trigger fires."""

from contextlib import suppress
from functools import cache
from typing import Any, cast
from zoneinfo import available_timezones

from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_json

from apexq import (
    ApexqError,
    App,
    DuplicateName,
    FixedDelay,
    InvalidJob,
    InvalidState,
    Job,
    StoreUnavailable,
)
from apexq.client.inspection import StoredTrigger
from apexq.schedules.timings import When
from apexq.settings.schema import Misfire, Overlap
from apexq_console.dashboard.forms.fields import inputs_for
from apexq_console.dashboard.forms.timing import TimingForm
from apexq_console.dashboard.handler import Handler
from apexq_console.typed_values import build_job

_VALUES = TypeAdapter(dict[str, str])


class SchedulePage(Handler):
    """As it is filled in, the page fetches itself for the fire times."""

    tab, is_live = "triggers", False

    async def get(self, problem: str = "") -> None:
        def read(app: App) -> dict[str, Any]:
            trigger, form = self._trigger_and_form(app)
            jobs = () if trigger else sorted(app.registry, key=lambda job: job.name)
            return {
                "form": form,
                "trigger": trigger and trigger.record,
                "inputs": {job.name: inputs_for(job.model) for job in jobs},
                "zones": _zones(),
                "problem": problem,
                "opened": trigger and to_json(self._opened(trigger).values).decode(),
                "preview": self._preview(app, form, trigger),
            }

        await self.show("schedule", read)

    async def post(self) -> None:
        try:
            trigger_id, notice = await self.change(self._save)
        except StoreUnavailable:
            raise
        except ApexqError as error:
            self.set_status(400)
            await self.get(problem=str(error))
        else:
            self.return_to(self.link("trigger", trigger_id), notice)

    def _save(self, app: App) -> tuple[str, str]:
        trigger, form = self._trigger_and_form(app)
        if not trigger:
            return self._schedule(app, form), f"{form['name']} is scheduled."
        (when, zone, changes), record = form.edits_since(self._opened(trigger)), trigger.record
        app.triggers.reschedule(record.id, when, zone, **changes)
        is_same = app.inspection.trigger(record.id).revision == trigger.revision
        return record.id, f"{record.name} is {'unchanged' if is_same else 'rescheduled'}."

    def _schedule(self, app: App, form: TimingForm) -> str:
        when = cast(When, form.when)
        try:
            return app.schedule(
                form["name"],
                when,
                self._job(app, form["job"]),
                zone=form["zone"],
                start_at=form.bounds["start_at"],
                end_at=form.bounds["end_at"],
                overlap="wait" if isinstance(when, FixedDelay) else cast(Overlap, form["overlap"]),
                misfire=cast(Misfire, form["misfire"]),
                finish_within=form.finish_within,
                priority=_priority(form["priority"]),
                tenant=form["tenant"] or None,
                tags=[tag.strip() for tag in form["tags"].split(",") if tag.strip()],
            )
        except DuplicateName:
            raise DuplicateName(
                f"A schedule named {form['name']!r} already exists. Choose another name, or open "
                f"that one under Scheduled Jobs to reschedule or delete it."
            ) from None

    def _job(self, app: App, name: str) -> Job:
        """Fields that were left empty keep their defaults."""
        if self.text("fields_of") not in ("", name):
            raise InvalidJob(
                f"The fields shown were those of another job. Fill in those of {name}."
            )
        typed: dict[str, str | None] = {
            argument.removeprefix("field."): self.text(argument)
            for argument in self.request.arguments
            if argument.startswith("field.") and self.text(argument)
        }
        return build_job(
            app.registry.named(name), typed | dict.fromkeys(self.get_arguments("none"))
        )

    def _trigger_and_form(self, app: App) -> tuple[StoredTrigger | None, TimingForm]:
        typed = {name: self.text(name) for name in self.request.arguments}
        if typed.get("mode") == "weekly":
            typed["days"] = ",".join(self.get_arguments("days"))
        trigger = app.inspection.trigger(typed["trigger"]) if typed.get("trigger") else None
        if trigger and trigger.has_ended:
            raise InvalidState(f"{trigger.record.name} has ended or been replaced. Open it again.")
        opened = self._opened(trigger).values if trigger else {"zone": app.settings.timezone}
        return trigger, TimingForm({**opened, **typed})

    def _opened(self, trigger: StoredTrigger) -> TimingForm:
        """The form as it was first shown."""
        with suppress(ValidationError):
            return TimingForm(_VALUES.validate_json(self.text("opened")))
        return TimingForm.of(trigger)

    def _preview(self, app: App, form: TimingForm, trigger: StoredTrigger | None) -> dict[str, Any]:
        inspection = app.inspection
        try:
            if trigger:
                edits = form.edits_since(self._opened(trigger))
                timing, times = inspection.preview_reschedule(trigger, *edits)
            else:
                timing, times = inspection.preview(
                    cast(When, form.when), form["zone"], **form.bounds
                )
        except StoreUnavailable:
            raise
        except ApexqError as error:
            return {"error": str(error)}
        return {"timing": timing, "times": times}


def _priority(text: str) -> int | None:
    try:
        return int(text) if text else None
    except ValueError:
        raise InvalidJob(
            f"The priority is {text!r}; expected a whole number from -100 to 100."
        ) from None


@cache
def _zones() -> list[str]:
    return sorted(available_timezones())
