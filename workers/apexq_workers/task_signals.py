"""Sends Celery's task signals for each step, as if it were a task with its job's name."""

import sys
import weakref
from contextvars import ContextVar
from types import TracebackType
from typing import Any

from billiard.einfo import ExceptionInfo
from celery import Task, signals, states
from celery.app.task import Context
from celery.exceptions import Retry
from pydantic_core import from_json

from apexq import App, StepTimeout
from apexq.jobs.definitions import Definition
from apexq.logs import EventLog
from apexq_workers.events import task_id_of
from apexq_workers.steps.scope import ABORTED
from apexq_workers.steps.step import Step

log = EventLog("apexq.worker")

_SIGNALS: tuple[Any, ...] = (
    *(signals.task_prerun, signals.task_postrun),
    *(signals.task_success, signals.task_retry, signals.task_failure, signals.task_revoked),
)
# Celery keeps a task's request by thread, but many steps can share a thread.
_request: ContextVar[Context] = ContextVar("apexq.request")


class JobTask(Task):  # type: ignore[type-arg]
    """What Celery's tools know a job as. It is never called."""

    typing = False

    @property
    def request(self) -> Context:
        return _request.get(None) or Context()

    def run(self) -> None:
        """Celery requires this method."""


def task_for(definition: Definition, **more: object) -> JobTask:
    members = {"name": definition.name, "max_retries": definition.retries, **more}
    task: JobTask = type("JobTask", (JobTask,), members)()
    return task


class TaskSignals:
    """A step calls `began` and `ended` in its own context, where a receiver may keep a span."""

    def __init__(self, app: App, hostname: str) -> None:
        self._celery, self._app_name, self._hostname = app.celery, app.name, hostname
        self._tasks: dict[str, JobTask] = {}

    def if_heard(self) -> "TaskSignals | None":
        """None if nobody listens, so that steps pay nothing."""
        entries = (entry for signal in _SIGNALS for _, entry in signal.receivers)
        receivers = (each() if isinstance(each, weakref.ref) else each for each in entries)
        return self if any(map(_is_for_steps, receivers)) else None

    def began(self, step: Step) -> None:
        claim, task = step.claim, self._task_for(step.definition)
        headers = from_json(claim.headers or "{}")
        request: Any = Context(
            # Celery makes each custom header an attribute too, and OpenTelemetry looks there.
            {name: value for name, value in headers.items() if not hasattr(Context, name)},
            id=task_id_of(claim),
            task=claim.name,
            args=(),
            kwargs=step.visible_fields(),
            headers=headers,
            retries=claim.attempt - 1,
            hostname=self._hostname,
            delivery_info={"exchange": "", "routing_key": f"{self._app_name}.{claim.queue}"},
            called_directly=False,
        )
        _request.set(request)
        _send(signals.task_prerun, task, task=task, **_call_in(request))

    def ended(self, step: Step) -> None:
        task, request = self._task_for(step.definition), _request.get()
        error = step.error and step.to_report(step.error)
        state: str
        if step.outcome["outcome"] == "success":
            read = step.secrets.result if step.secrets else from_json
            state, value = states.SUCCESS, read(step.outcome.get("result", "null"))
            _send(signals.task_success, task, result=value, runtime=step.seconds)
        elif isinstance(step.error, StepTimeout) and step.error.args == (ABORTED,):
            state, value = states.REVOKED, error
            how = {"terminated": True, "signum": None, "expired": False}
            _send(signals.task_revoked, task, request=request, **how)
        elif error and step.has_failed_for_good:
            state, value = states.FAILURE, error
            about = {"exception": error, "traceback": error.__traceback__, "einfo": _info(error)}
            _send(signals.task_failure, task, **about, **_call_in(request))
        else:
            state, value = states.RETRY, Retry("It will run again", error)  # type: ignore[arg-type]
            _send(
                signals.task_retry, task, request=request, reason=value, einfo=_info(value, error)
            )
        _send(signals.task_postrun, task, task=task, retval=value, state=state, **_call_in(request))

    def _task_for(self, definition: Definition) -> JobTask:
        """The registered one if there is one, since a receiver may have named it as its sender."""
        if (name := definition.name) not in self._tasks:
            task = self._celery.tasks.get(name)
            if not isinstance(task, JobTask):
                task = task_for(definition)
                task.bind(self._celery)
            self._tasks.setdefault(name, task)
        return self._tasks[name]


def _call_in(request: Any) -> dict[str, Any]:
    return {"task_id": request.id, "args": request.args, "kwargs": request.kwargs}


def _info(error: BaseException, cause: BaseException | None = None) -> Any:
    """billiard's class needs a traceback, which an exception that was never raised lacks."""
    traceback = (cause or error).__traceback__ or TracebackType(None, sys._getframe(), 0, 0)
    return ExceptionInfo((type(error), error, traceback))


def _is_for_steps(receiver: Any) -> bool:
    """Celery's own receivers would close Django's connections around every step."""
    module = getattr(receiver, "__module__", None) or ""
    return receiver is not None and not module.startswith("celery.fixups.")


def _send(signal: Any, sender: JobTask, /, **named: Any) -> None:
    for receiver in filter(
        _is_for_steps, signal._live_receivers(sender) if signal.receivers else ()
    ):
        try:
            receiver(signal=signal, sender=sender, **named)
        except Exception as error:  # as in Celery, a receiver that fails harms no task
            log.failure("signal.failed", error, signal=signal.name)
