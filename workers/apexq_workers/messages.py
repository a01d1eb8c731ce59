"""A Celery message with a job's name submits that job."""

import hashlib
import logging
import math
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, NamedTuple

from celery.app.task import Context
from celery.exceptions import InvalidTaskError
from celery.utils.log import get_logger
from celery.utils.time import maybe_iso8601, maybe_make_aware
from celery.worker import state
from pydantic_core import to_json

from apexq import App, InvalidJob, LimitExceeded, names
from apexq.client import calls
from apexq.client.headers import stored_headers
from apexq.jobs.definitions import Definition
from apexq.logs import EventLog
from apexq.store.connection import patience
from apexq.store.jobs import EnqueueCall
from apexq_workers.steps.failures import failure
from apexq_workers.task_signals import JobTask

log = EventLog("apexq.worker")

_CELERYS_HEADERS = {"lang", "task", "meth", "argsrepr", "kwargsrepr", "compression", *dir(Context)}
_NEEDS_A_RESULT = (
    "Its Celery message is part of a chain or a chord, or has a link, and the next task would not "
    "wait for the job. Use app.chain, or keep this step a Celery task."
)


class _Received(NamedTuple):
    definition: Definition
    request: Any  # a Context
    acknowledge: Callable[[], None]


class JobMessages(threading.Thread):
    """A message is acknowledged once its job is stored. The store skips a repeat, by its id."""

    def __init__(self, app: App, worker: Any) -> None:
        super().__init__(name="apexq-messages", daemon=True)
        self._app, self._celery = app, worker.app
        self._inbox: SimpleQueue[_Received] = SimpleQueue()
        for definition in app.registry:
            if definition.name not in self._celery.tasks:  # a Celery task keeps its messages
                self._celery.register_task(self._task_for(definition))

    def _task_for(self, definition: Definition) -> JobTask:
        def start_strategy(_: JobTask, app: Any, consumer: Any, **options: Any) -> Any:
            def receive(message: Any, body: object, ack: Any, *_: object) -> None:
                request, qos = _request_in(message), consumer.qos

                def acknowledge() -> None:
                    qos.decrement_eventually()
                    ack(get_logger(__name__), consumer.connection_errors)
                    consumer.wake()

                # While the store is down, these must not use up the prefetch of Celery's own tasks.
                qos.increment_eventually()
                self._inbox.put(_Received(definition, request, acknowledge))

            return receive

        members = {"name": definition.name, "start_strategy": start_strategy}
        task: JobTask = type("JobTask", (JobTask,), members)()
        return task

    def run(self) -> None:
        with patience(math.inf):
            while True:
                received = self._inbox.get()
                while not self._try_to_settle(received):
                    time.sleep(1)

    def _try_to_settle(self, received: _Received) -> bool:
        request = received.request
        try:
            if request.id not in state.revoked:
                call, error = self._call_for(received.definition, request)
                self._app.store.jobs.submit([call], accepted=True)
                self._answer(request, call["id"], error)
            received.acknowledge()
        except Exception as error:  # such as a full Redis; this thread must outlive anything
            log.failure("message.deferred", error, task_id=request.id)
            return False
        return True

    def _call_for(
        self, definition: Definition, request: Any
    ) -> tuple[EnqueueCall, Exception | None]:
        """If the message is bad, the job is stored all the same, as Failed."""
        job_id, limit = _job_id_for(request.id), self._app.store.overview.limits().job_bytes
        try:
            if request.callbacks or request.chain or request.chord:
                raise InvalidJob(_NEEDS_A_RESULT)
            job = definition.build(_fields_in(definition, request))
            payload = calls.payload(self._app.registry, job).within(limit)
            at, expires = self._time(request.eta), self._time(request.expires)
            call = calls.enqueue_call(payload, {"job_id": job_id, "at": at, "expires": expires})
        except Exception as error:  # a validator may raise anything
            payload = calls.Payload(definition.spec, _fields_to_show(definition, request, limit))
            call = calls.enqueue_call(payload, {"job_id": job_id})
            call["failure"] = failure(error) | {"traceback": ""}
            return call, error
        with suppress(InvalidJob):  # headers that are too large must not keep the job from running
            if headers := _custom(request.headers):
                call["headers"] = stored_headers(headers)
        return call, None

    def _answer(self, request: Any, job_id: str, error: Exception | None) -> None:
        about = {"task_id": request.id, "job_id": job_id, "job": request.task}
        if error:
            log(logging.ERROR, "message.refused", **about, error=str(error))
        else:
            log(logging.INFO, "message.submitted", **about)
        try:
            if error:
                self._celery.backend.mark_as_failure(request.id, error, request=request)
            elif not request.ignore_result:
                self._celery.backend.mark_as_done(request.id, job_id, request=request)
        except Exception as failed:  # each backend has its own errors
            log.failure("message.unanswered", failed, task_id=request.id)

    def _time(self, text: str | None) -> Any:
        return text and maybe_make_aware(maybe_iso8601(text), self._celery.timezone)  # type: ignore[arg-type]


def _request_in(message: Any) -> Any:
    """It reads both versions of Celery's protocol. Celery logs and rejects what raises here."""
    body, headers = message.decode(), message.headers or {}
    try:
        if isinstance(body, Mapping):
            facts, headers = dict(body), {**headers, **(body.get("headers") or {})}
        else:
            args, kwargs, links = body
            facts = {**headers, **(links or {}), "args": args, "kwargs": kwargs}
        facts["id"] = str(facts["id"])
    except (KeyError, TypeError, ValueError) as error:
        raise InvalidTaskError(f"It is not in Celery's protocol: {error!r}") from None
    known = {name: value for name, value in facts.items() if name in _CELERYS_HEADERS}
    replies = {name: message.properties.get(name) for name in ("reply_to", "correlation_id")}
    return Context(known | replies | {"headers": headers, "delivery_info": message.delivery_info})


def _job_id_for(task_id: str) -> str:
    with suppress(InvalidJob):
        return names.job_id(task_id)
    return "job_" + hashlib.sha256(task_id.encode(errors="replace")).hexdigest()[:20]


def _fields_in(definition: Definition, request: Any) -> dict[str, Any]:
    """Positional arguments fill the job's fields in order."""
    args, kwargs = request.args or (), request.kwargs or {}
    if not (isinstance(args, list | tuple) and isinstance(kwargs, Mapping)):
        raise InvalidJob("Its Celery message needs a list as args, and a mapping as kwargs.")
    fields = [field.alias or name for name, field in definition.model.model_fields.items()]
    if len(args) > len(fields):
        raise InvalidJob(
            f"Its Celery message has {len(args)} positional arguments, and {definition.name} takes "
            f"{len(fields)}: {', '.join(fields) or 'none'}."
        )
    by_position = dict(zip(fields, args, strict=False))
    if twice := by_position.keys() & kwargs:
        raise InvalidJob(f"Its Celery message gives {min(twice)} both by position and by name.")
    return {**by_position, **kwargs}


def _fields_to_show(definition: Definition, request: Any, limit: float) -> str:
    try:
        fields = _fields_in(definition, request)
    except InvalidJob:
        fields = {"args": request.args, "kwargs": request.kwargs}
    with suppress(ValueError, InvalidJob, LimitExceeded):
        text = to_json(fields, fallback=repr, inf_nan_mode="strings").decode()
        return calls.Payload(definition.spec, text).within(limit).args
    return '{"args":"too large to keep"}'


def _custom(headers: Mapping[str, Any]) -> dict[str, str]:
    nested = headers.get("headers")  # where Datadog puts its own
    every = {**headers, **nested} if isinstance(nested, Mapping) else headers
    return {
        name: value
        for name, value in every.items()
        if isinstance(value, str) and name not in _CELERYS_HEADERS
    }
