"""The buttons. Each names its target and the state that it wants, and gets a notice back."""

import re
from collections.abc import Callable
from functools import partial

from tornado import web

from apexq import ApexqError, App, InvalidState, StoreUnavailable
from apexq_console import words
from apexq_console.dashboard.handler import Handler
from apexq_console.typed_values import past_range, signal_value


def _abort(app: App, job_id: str, _: str, stop: bool = False) -> str:
    app.abort(job_id, stop=stop)
    job = app.jobs.get(job_id)
    notice = f"{job.name} ({job.id}) is {words.job_outcome(job)[0]}."
    if stop and job.is_running:
        notice += " Its running step will be stopped within a few seconds."
    return notice


def _retry(app: App, job_id: str, _: str) -> str:
    app.jobs.retry(job_id)
    return f"{app.jobs.get(job_id).name} ({job_id}) will run again."


def _end_delay(app: App, job_id: str, _: str) -> str:
    if not app.jobs.run_now(job_id):
        raise InvalidState(words.no_delay(app.jobs.get(job_id)))
    return f"{app.jobs.get(job_id).name} ({job_id}) is due now."


def _signal(app: App, name: str, value: str) -> str:
    if not app.signal(name, signal_value(value)):
        raise InvalidState(words.signal_notice(name, False))
    return words.signal_notice(name, True)


def _pause(app: App, trigger_id: str, _: str) -> str:
    app.triggers.pause(trigger_id)
    return f"{app.triggers.get(trigger_id).name} is paused. An open run goes on."


def _resume(app: App, trigger_id: str, _: str) -> str:
    app.triggers.resume(trigger_id)
    return words.resumed(app.triggers.get(trigger_id))


def _run_now(app: App, trigger_id: str, _: str) -> str:
    is_held = app.jobs.get(app.triggers.run_now(trigger_id)).held_for == "overlap"
    when = "once its open run has ended" if is_held else "now"
    return f"{app.triggers.get(trigger_id).name} runs {when}."


def _backfill(app: App, trigger_id: str, span: str) -> str:
    since, _, until = span.partition(" ")
    ids = app.triggers.backfill(trigger_id, *past_range(since, until, "UTC", app.now()))
    return f"{app.triggers.get(trigger_id).name} has {words.plural(len(ids), 'run')} to catch up."


def _delete(app: App, trigger_id: str, _: str) -> str:
    app.abort(trigger_id)
    if (latest := app.triggers.get(app.triggers.get(trigger_id).name)).id != trigger_id:
        raise InvalidState(
            f"{latest.name} had just been replaced, so it still fires. Delete it again."
        )
    return f"{latest.name} is deleted."


def _move(where: str, app: App, job_id: str, other: str) -> str:
    getattr(app.flex_queue, f"move_{where}")(job_id, *filter(None, [other]))
    job = app.jobs.get(job_id)
    return f"{job.name} ({job.id}): {words.why_waiting(job, app.now()) or 'It has started.'}"


def _switch_queue(verb: str, app: App, queue: str, _: str) -> str:
    getattr(app, verb)(queue or None)
    return f"The queue {queue} is {verb}d." if queue else f"Everything is {verb}d."


def _switch(verb: str, kind: str, app: App, name: str, _: str) -> str:
    getattr(app, verb)(**{kind: name})
    return f"The {kind} {name} is {verb}d."


# Each takes the app, its target and perhaps a second one.
_ACTIONS: dict[str, Callable[[App, str, str], str]] = {
    "abort": _abort,
    "stop": partial(_abort, stop=True),
    "retry": _retry,
    "end-delay": _end_delay,
    "signal": _signal,
    "pause": _pause,
    "resume": _resume,
    "run-now": _run_now,
    "backfill": _backfill,
    "delete": _delete,
    "to-front": partial(_move, "to_front"),
    "to-end": partial(_move, "to_end"),
    "before": partial(_move, "before"),
    "after": partial(_move, "after"),
    "pause-queue": partial(_switch_queue, "pause"),
    "resume-queue": partial(_switch_queue, "resume"),
    "pause-job": partial(_switch, "pause", "job"),
    "resume-job": partial(_switch, "resume", "job"),
    "pause-tenant": partial(_switch, "pause", "tenant"),
    "resume-tenant": partial(_switch, "resume", "tenant"),
}


class Action(Handler):
    async def post(self) -> None:
        if not (call := _ACTIONS.get(self.text("action"))):
            raise web.HTTPError(400, "Unknown action")
        target, other, back = self.text("target"), self.text("other"), self.text("back")
        if not re.fullmatch(r"/\w[!-~]*", back, re.ASCII):  # only ever a path on this server
            back = self.link("triggers")
        try:
            self.return_to(back, await self.change(lambda app: call(app, target, other)))
        except StoreUnavailable:
            raise  # its page says that the outcome is unknown
        except ApexqError as error:
            self.return_to(back, str(error), "danger")
