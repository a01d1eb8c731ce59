"""Shows each step to Flower, and any other monitor, as if it were a Celery task of its own."""

import logging
import threading
import time
from collections import deque
from collections.abc import Mapping
from typing import Any

from celery.worker import state
from celery.worker.consumer.events import Events

from apexq import App
from apexq.jobs.values import result_json
from apexq.logs import EventLog
from apexq.store.turns import Claim
from apexq_workers.steps.step import Step
from apexq_workers.ticker import Ticker
from apexq_workers.verdicts import Verdict

log = EventLog("apexq.worker")

_EVENTS_PER_MESSAGE = 300
_MOST_WAITING = 100_000  # beyond that, the oldest events are dropped


def task_id_of(claim: Claim) -> str:
    """New for each attempt. No job's id has a tilde."""
    return f"{claim.job_id}~{claim.label}~{claim.generation}.{claim.attempt}"


def job_id_of(task_id: str) -> str | None:
    """None for one of Celery's own tasks."""
    parts = task_id.split("~")
    return parts[0] if len(parts) == 3 else None


def generation_of(task_id: str) -> int:
    return int(task_id.rpartition("~")[2].partition(".")[0])


def are_enabled(worker: Any) -> bool:
    """Whether the worker sends task events now. Flower switches them on by remote control."""
    switch = _switch_of(worker)
    return bool(switch.enabled and "task" in (switch.groups or ["task"]))


def enable(worker: Any) -> None:
    """As that remote command does."""
    switch = _switch_of(worker)
    switch.groups = switch.groups and {*switch.groups, "task"}


def _switch_of(worker: Any) -> Any:
    """Steps can start before Celery's dispatcher exists. Its bootstep then has its settings."""
    return worker.consumer.event_dispatcher or worker.consumer.blueprint.steps[Events.name]


def count_for_stats(steps_by_name: Mapping[str, int]) -> None:
    """Adds steps to the totals that `inspect stats` and the worker's heartbeats show."""
    state.total_count.update(steps_by_name)
    state.all_total_count[0] += sum(steps_by_name.values())


class StepEvents:
    """A thread sends them in groups, so a broker that is slow or down holds up no step."""

    def __init__(self, app: App, hostname: str) -> None:
        self._app, self._hostname = app, hostname
        self._waiting: deque[tuple[str, dict[str, object]]] = deque(maxlen=_MOST_WAITING)
        self._ticker, self._sending = Ticker("apexq-events", 0.05), threading.Lock()
        self._dispatcher: Any = None
        self._begun: set[str] = set()

    def began(self, claim: Claim) -> None:
        task_id, queue = task_id_of(claim), f"{self._app.name}.{claim.queue}"
        self._begun.add(task_id)
        about = {"name": claim.name, "args": f"{claim.job_id} {claim.label}", "kwargs": "{}"}
        route = {"queue": queue, "exchange": "", "routing_key": queue}
        self.send("task-received", task_id, **about, **route, retries=claim.attempt - 1)
        self.send("task-started", task_id)

    def ended(self, step: Step, verdict: Verdict) -> None:
        """It sends nothing for a step whose beginning was not sent."""
        if not self._begun or (task_id := task_id_of(step.claim)) not in self._begun:
            return
        self._begun.discard(task_id)
        outcome = step.outcome
        if verdict == "success":
            result = outcome.get("result", "null")
            if step.secrets:
                result = result_json(step.secrets.result(result))
            self.send("task-succeeded", task_id, result=result[:1024], runtime=step.seconds)
        elif verdict == "error":
            error = outcome["error"]
            kind = "task-failed" if step.has_failed_for_good else "task-retried"
            summary = f"{error['type']}({error['message']!r})"
            self.send(kind, task_id, exception=summary, traceback=error["traceback"])
        elif verdict in ("lost", "dropped"):
            self.send("task-revoked", task_id)
        else:
            self.send("task-retried", task_id, exception="Retry()")

    def send(self, kind: str, task_id: str, **fields: object) -> None:
        self._waiting.append((kind, {"uuid": task_id, "timestamp": time.time(), **fields}))
        self._ticker.add(self._flush)

    def close(self, **_: object) -> None:
        """Gives the last events a moment to go out, before the process ends."""
        if self._waiting or self._sending.locked():
            last = threading.Thread(target=self._flush, daemon=True)
            last.start()
            last.join(2)

    def _flush(self) -> None:
        self._ticker.discard(self._flush)
        with self._sending:
            while count := min(len(self._waiting), _EVENTS_PER_MESSAGE):
                events = [self._waiting.popleft() for _ in range(count)]
                # The first failure may be that of a connection from before the broker restarted.
                if self._publish(events) and (error := self._publish(events)):
                    log(logging.WARNING, "events.dropped", error=str(error))
                    self._waiting.clear()

    def _publish(self, events: list[tuple[str, dict[str, object]]]) -> Exception | None:
        try:
            self._dispatcher = self._dispatcher or self._connect()
            for kind, fields in events:
                self._dispatcher.send(kind, **fields)
            self._dispatcher.flush()
        except Exception as error:  # each transport has its own
            dispatcher, self._dispatcher = self._dispatcher, None
            if dispatcher:
                dispatcher.connection.collect()
            return error
        return None

    def _connect(self) -> Any:
        celery: Any = self._app.celery
        return celery.events.Dispatcher(
            celery.connection_for_write().ensure_connection(max_retries=0),
            hostname=self._hostname,
            buffer_group=["task"],
            buffer_limit=_EVENTS_PER_MESSAGE + 1,
            buffer_while_offline=False,
        )
