"""Shows each step to Flower, and any other monitor, as if it were a Celery task of its own."""

import logging
import threading
from typing import Any

from celery import Celery

from apexq.logs import EventLog
from apexq.store.turns import Claim
from apexq_workers.steps.step import Step
from apexq_workers.verdicts import Verdict

log = EventLog("apexq.worker")

_EVENTS_PER_MESSAGE = 300


def task_id_of(claim: Claim) -> str:
    """New for each attempt. No job's id has a tilde."""
    return f"{claim.job_id}~{claim.label}~{claim.generation}.{claim.attempt}"


def job_id_of(task_id: str) -> str | None:
    """None for one of Celery's own tasks."""
    parts = task_id.split("~")
    return parts[0] if len(parts) == 3 else None


def generation_of(task_id: str) -> int:
    return int(task_id.rpartition("~")[2].partition(".")[0])


def are_enabled(dispatcher: Any) -> bool:
    """Whether the worker sends task events now. Flower switches them on by remote control."""
    return bool(dispatcher and dispatcher.enabled and "task" in (dispatcher.groups or ["task"]))


class StepEvents:
    """They go out in groups, when there are many or on `flush`. A failure to send harms no step."""

    def __init__(self, celery: Celery, hostname: str) -> None:
        self._celery, self._hostname = celery, hostname
        self._dispatcher: Any = None
        self._lock = threading.Lock()
        self._begun: set[str] = set()

    def began(self, claim: Claim) -> None:
        task_id = task_id_of(claim)
        self._begun.add(task_id)
        about = {"name": claim.name, "args": f"{claim.job_id} {claim.label}", "kwargs": "{}"}
        self.send("task-received", task_id, **about, retries=claim.attempt - 1)
        self.send("task-started", task_id)

    def ended(self, step: Step, verdict: Verdict) -> None:
        """It sends nothing for a step whose beginning was not sent."""
        if not self._begun or (task_id := task_id_of(step.claim)) not in self._begun:
            return
        self._begun.discard(task_id)
        outcome = step.outcome
        if verdict == "success":
            result = outcome.get("result", "null")[:1024]
            self.send("task-succeeded", task_id, result=result, runtime=step.seconds)
        elif verdict == "error":
            error = outcome["error"]
            summary = f"{error['type']}({error['message']!r})"
            self.send("task-failed", task_id, exception=summary, traceback=error["traceback"])
        elif verdict in ("lost", "dropped"):
            self.send("task-revoked", task_id)
        else:
            self.send("task-retried", task_id, exception="Retry()")

    def send(self, kind: str, task_id: str, **fields: object) -> None:
        with self._lock:
            try:
                self._dispatcher = self._dispatcher or self._connect()
                self._dispatcher.send(kind, uuid=task_id, **fields)
            except Exception as error:
                self._give_up(error)

    def flush(self) -> None:
        with self._lock:
            try:
                if self._dispatcher:
                    self._dispatcher.flush()
            except Exception as error:
                self._give_up(error)

    def _connect(self) -> Any:
        return self._celery.events.Dispatcher(
            self._celery.connection_for_write(),
            hostname=self._hostname,
            buffer_group=["task"],
            buffer_limit=_EVENTS_PER_MESSAGE,
            buffer_while_offline=False,
        )

    def _give_up(self, error: Exception) -> None:
        log(logging.WARNING, "events.dropped", error=str(error))
        dispatcher, self._dispatcher = self._dispatcher, None
        if dispatcher:
            dispatcher.connection.collect()
