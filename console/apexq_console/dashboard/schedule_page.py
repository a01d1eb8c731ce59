"""Schedule a job, or give a trigger a new timing."""

from functools import cache
from typing import Any, cast
from zoneinfo import available_timezones

from apexq import ApexqError, App, StoreUnavailable
from apexq.client.inspection import StoredTrigger
from apexq.schedules.timings import (
    CronTiming,
    DelayTiming,
    RateTiming,
)
from apexq.settings.schema import Overlap
from apexq.times import UNITS
from apexq_console.dashboard.handler import Handler, off_the_loop
from apexq_console.dashboard.schedule_form import Form, inputs_for
from apexq_console.typed_values import build_job

WEEK = ["MON", "TUE", "WED", "THU", "FRI", "SAT", "SUN"]


class SchedulePage(Handler):
    """As it is filled in, the page fetches itself, for the job's inputs and the fire times."""

    tab = "triggers"

    async def get(self, problem: str = "") -> None:
        def read(app: App) -> dict[str, Any]:
            trigger = self._trigger(app)
            form = self._form(app, trigger)
            jobs = {job.name: job for job in sorted(app.registry, key=lambda job: job.name)}
            job = jobs.get(form["job"]) or next(iter(jobs.values()), None)
            return {
                "form": form,
                "trigger": trigger and trigger.record,
                "job_names": list(jobs),
                "job": job,
                "inputs": inputs_for(job) if job else [],
                "zones": _zones(),
                "problem": problem,
                "preview": _preview(app, form, trigger),
            }

        await self.show("schedule", read)

    async def post(self) -> None:
        try:
            trigger_id = await off_the_loop(self, self._save)
        except StoreUnavailable:
            raise
        except ApexqError as error:
            self.set_status(400)
            await self.get(problem=str(error))
        else:
            self.return_to(self.link("trigger", trigger_id), "Scheduled.")

    def _save(self, app: App) -> str:
        trigger = self._trigger(app)
        form = self._form(app, trigger)
        if trigger:
            app.triggers.reschedule(trigger.record.id, form.when, form["zone"])
            return trigger.record.id
        return app.schedule(
            form["name"],
            form.when,
            build_job(app.registry.named(form["job"]), form.fields),
            zone=form["zone"],
            start_at=form.start_at,
            end_at=form.end_at,
            overlap=cast(Overlap, form["overlap"]),
            priority=form.priority,
            tenant=form["tenant"] or None,
        )

    def _trigger(self, app: App) -> StoredTrigger | None:
        return app.inspection.trigger(self.text("trigger")) if self.text("trigger") else None

    def _form(self, app: App, trigger: StoredTrigger | None) -> Form:
        typed = {name: self.text(name) for name in self.request.arguments}
        if "mode" in typed:
            return Form(typed, self.get_arguments("days"))
        present = _present_timing(trigger) if trigger else {}
        return Form({"zone": app.settings.timezone, **present, **typed}, WEEK[:5])


def _present_timing(trigger: StoredTrigger) -> dict[str, str]:
    timing, zone = trigger.timing, {"zone": trigger.record.zone}
    if isinstance(timing, CronTiming):
        return zone | {"mode": "cron", "cron": timing.expression, "dialect": timing.dialect}
    if isinstance(timing, RateTiming | DelayTiming):
        length = timing.every if isinstance(timing, RateTiming) else timing.gap
        unit = next((unit for unit in ("d", "h", "m") if length % UNITS[unit] == 0), "s")
        amount = f"{length / UNITS[unit]:.15g}"
        return zone | {"mode": "interval", "counting": timing.kind, "amount": amount, "unit": unit}
    return zone


def _preview(app: App, form: Form, trigger: StoredTrigger | None) -> dict[str, Any]:
    try:
        bounds = trigger.record if trigger else form
        timing, times = app.inspection.preview(
            form.when, form["zone"], bounds.start_at, bounds.end_at, is_reschedule=bool(trigger)
        )
    except StoreUnavailable:
        raise
    except ApexqError as error:
        return {"error": str(error)}
    return {"timing": timing, "times": times}


@cache
def _zones() -> list[str]:
    return sorted(available_timezones())
