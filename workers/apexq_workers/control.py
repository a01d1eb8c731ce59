"""Celery's remote control knows no task by a step's id, so three of its commands are extended."""

import logging
import threading
import time
from contextlib import suppress
from typing import Any

from celery.utils.functional import maybe_list
from celery.worker import control

from apexq import App, NotFound
from apexq.logs import EventLog
from apexq.store.connection import patience
from apexq.store.jobs import AbortCall
from apexq_workers.events import job_id_of
from apexq_workers.heartbeat import Heartbeat
from apexq_workers.supervisor import TASK_NAME, RunningStep, Supervisor

log = EventLog("apexq.worker")

_PATIENCE_SECONDS = 60


class RemoteControl:
    """`active` lists steps. `revoke` aborts a step's job, and `terminate` also stops the step."""

    def __init__(self, app: App, supervisor: Supervisor, heartbeat: Heartbeat) -> None:
        self._app, self._supervisor, self._heartbeat = app, supervisor, heartbeat
        commands: Any = control.Panel.data
        self._celerys = dict(commands)
        commands.update(active=self._active, revoke=self._revoke, terminate=self._terminate)

    def _active(self, state: Any, **options: Any) -> list[dict[str, object]]:
        tasks = self._celerys["active"](state, **options)
        steps = [_as_task(step, state.hostname) for step in self._supervisor.running_steps()]
        return [task for task in tasks if task["type"] != TASK_NAME] + steps

    def _revoke(self, state: Any, task_id: Any, terminate: bool = False, **options: Any) -> Any:
        task_ids = list(maybe_list(task_id) or ())
        if steps := [each for each in task_ids if job_id_of(each)]:
            # Not on the consumer's thread, which must not wait for Redis.
            threading.Thread(target=self._abort, args=(steps, terminate), daemon=True).start()
        if tasks := [each for each in task_ids if not job_id_of(each)]:
            return self._celerys["revoke"](state, tasks, terminate, **options)
        return {"ok": f"aborting the jobs of {', '.join(steps)}"}

    def _terminate(self, state: Any, **options: Any) -> Any:
        return self._revoke(state, terminate=True, **options)

    def _abort(self, task_ids: list[str], stop: bool) -> None:
        for task_id in task_ids:
            job_id, reason = str(job_id_of(task_id)), "One of its steps was revoked."
            with patience(_PATIENCE_SECONDS), suppress(NotFound):
                abort = AbortCall(op="abort", id=job_id, reason=reason, stop=stop)
                self._app.store.jobs.submit([abort])
                log(logging.INFO, "step.revoked", job_id=job_id)
        self._heartbeat.beat_now()


def _as_task(step: RunningStep, hostname: str) -> dict[str, object]:
    """In the form of Celery's `Request.info`."""
    return {
        "id": step.task_id,
        "name": step.name,
        "type": step.name,
        "args": [],
        "kwargs": {},
        "hostname": hostname,
        "time_start": time.time() - (time.monotonic() - step.began),
        "acknowledged": True,
        "delivery_info": {},
        "worker_pid": step.pid,
    }
