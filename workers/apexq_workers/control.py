"""Extends Celery's remote control, so that it takes a step for a task."""

import logging
import time
from contextlib import suppress
from functools import partial
from typing import Any

from celery.utils.functional import maybe_list
from celery.worker import control, state
from celery.worker import heartbeat as celerys_heartbeat

from apexq import App, InvalidJob, NotFound, names
from apexq.logs import EventLog
from apexq.store.audit import acting_as, entry
from apexq.store.jobs import AbortCall
from apexq_workers.events import job_id_of
from apexq_workers.heartbeat import Heartbeat
from apexq_workers.relay import Relay
from apexq_workers.supervisor import RunningStep, Supervisor

log = EventLog("apexq.worker")


class RemoteControl:
    """A command may name a step by its task id, or by its job's id."""

    def __init__(
        self, app: App, supervisor: Supervisor, heartbeat: Heartbeat, relay: Relay
    ) -> None:
        self._relay = relay
        self._app, self._supervisor, self._heartbeat = app, supervisor, heartbeat
        commands: Any = control.Panel.data
        self._celerys = dict(commands)
        commands.update(
            active=self._active,
            query_task=self._query_task,
            revoke=self._revoke,
            terminate=self._terminate,
        )
        # Monitors show the length of this global of Celery's as a worker's active tasks. So this
        # object takes its place, and adds the steps in `__len__`.
        vars(celerys_heartbeat)["active_requests"] = self

    def __len__(self) -> int:
        return len(state.active_requests) + len(self._supervisor.running_steps())

    def _active(self, worker: Any, **options: Any) -> list[dict[str, object]]:
        steps = [self._as_task(step, worker) for step in self._supervisor.running_steps()]
        return [*self._celerys["active"](worker, **options), *steps]

    def _query_task(self, worker: Any, ids: Any, **options: Any) -> dict[str, object]:
        found: dict[str, object] = self._celerys["query_task"](worker, ids, **options)
        wanted = set(maybe_list(ids) or ())
        for step in self._supervisor.running_steps():
            for each in wanted & {step.task_id, job_id_of(step.task_id)}:
                found[each] = "active", self._as_task(step, worker)
        return found

    def _revoke(self, worker: Any, task_id: Any, terminate: bool = False, **options: Any) -> Any:
        """Only the store knows whether an id is a job's, so Celery is told of those too."""
        task_ids = list(map(str, maybe_list(task_id) or ()))
        reply = {"ok": f"aborting the jobs of {', '.join(task_ids)}"}
        if others := [each for each in task_ids if not job_id_of(each)]:
            reply = self._celerys["revoke"](worker, others, terminate, **options)
        for each in task_ids:
            self._relay.add(partial(self._abort, job_id_of(each) or each, terminate))
        return reply

    def _terminate(self, worker: Any, **options: Any) -> Any:
        return self._revoke(worker, terminate=True, **options)

    def _abort(self, job_id: str, stop: bool) -> None:
        reason = "It was revoked through Celery."
        with suppress(InvalidJob, NotFound):
            abort = AbortCall(op="abort", id=names.job_id(job_id), reason=reason, stop=stop)
            with acting_as("unknown", "Celery's revoke"):
                abort["audit"] = entry("abort", "job", job_id, "and stop" if stop else "")
            self._app.store.jobs.submit([abort])
            log(logging.INFO, "step.revoked", job_id=job_id)
            self._heartbeat.beat_now()

    def _as_task(self, step: RunningStep, worker: Any) -> dict[str, object]:
        """In the form of Celery's `Request.info`."""
        return {
            "id": step.task_id,
            "name": step.name,
            "type": step.name,
            "args": [],
            "kwargs": {},
            "hostname": worker.hostname,
            "time_start": time.time() - (time.monotonic() - step.began),
            "acknowledged": True,
            "delivery_info": {"exchange": "", "routing_key": f"{self._app.name}.{step.queue}"},
            "worker_pid": step.pid,
        }
