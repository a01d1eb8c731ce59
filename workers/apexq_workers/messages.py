"""A Celery message with a job's name submits that job."""

import hashlib
import logging
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from celery.app.task import Context
from celery.exceptions import InvalidTaskError
from celery.utils.log import get_logger
from celery.utils.time import maybe_iso8601, maybe_make_aware
from celery.worker import state
from pydantic_core import from_json, to_json

from apexq import App, InvalidJob, LimitExceeded, names
from apexq.client import calls
from apexq.client.headers import stored_headers
from apexq.jobs.definitions import Definition
from apexq.jobs.hidden import Secrets
from apexq.logs import EventLog
from apexq.store.jobs import EnqueueCall
from apexq_workers.relay import Relay
from apexq_workers.steps.failures import failure
from apexq_workers.steps.secrets import without
from apexq_workers.task_signals import JobTask, task_for

log = EventLog("apexq.worker")

_CELERYS_HEADERS = {"lang", "task", "meth", "argsrepr", "kwargsrepr", "compression", *dir(Context)}
_CELERYS_HEADERS |= {"group_index", "ignore_result", "stamps", "replaced_task_nesting"}
_MOST_BEYOND_PREFETCH = 10_000
_NEEDS_A_RESULT = (
    "Its Celery message is part of a chain or a chord, or has a link, and the next task would not "
    "wait for the job. Use app.chain, or keep this step a Celery task."
)


class JobMessages:
    """A message is acknowledged once its job is stored. The store skips a repeat, by its id."""

    def __init__(self, app: App, celery: Any, relay: Relay) -> None:
        self._app, self._celery, self._relay = app, celery, relay

    def register_tasks(self) -> None:
        for definition in self._app.registry:
            if definition.name not in self._celery.tasks:  # a Celery task keeps its messages
                self._celery.register_task(self._task_for(definition))

    def _task_for(self, definition: Definition) -> JobTask:
        def start_strategy(_: JobTask, app: Any, consumer: Any, **options: Any) -> Any:
            return partial(self._receive, definition, consumer)

        return task_for(definition, start_strategy=start_strategy)

    def _receive(
        self, definition: Definition, consumer: Any, message: Any, _: object, ack: Any, *__: object
    ) -> None:
        request, qos = _request_in(message), consumer.qos
        # While the store is down, these must not use up the prefetch of Celery's own tasks.
        extra = int(self._relay.waiting < _MOST_BEYOND_PREFETCH)
        qos.increment_eventually(extra)

        def settle() -> None:
            if request.id not in state.revoked:
                call, error = self._call_for(definition, request)
                self._app.store.jobs.submit([call], accepted=True)
                self._answer(request, call["id"], error)
            qos.decrement_eventually(extra)
            ack(get_logger(__name__), consumer.connection_errors)
            consumer.wake()

        self._relay.add(settle)

    def _call_for(
        self, definition: Definition, request: Any
    ) -> tuple[EnqueueCall, BaseException | None]:
        """If the message is bad, the job is stored all the same, as Failed."""
        job_id, limit = _job_id_for(request.id), self._app.store.overview.limits().job_bytes
        try:
            if request.callbacks or request.chain or request.chord:
                raise InvalidJob(_NEEDS_A_RESULT)
            job = definition.build(definition.fields_from_call(request.args, request.kwargs))
            payload = calls.payload(self._app.registry, job).within(limit)
            at, expires = self._time(request.eta), self._time(request.expires)
            call = calls.enqueue_call(payload, {"job_id": job_id, "at": at, "expires": expires})
        except Exception as error:  # a validator may raise anything
            payload = calls.Payload(definition.spec, _fields_to_show(definition, request, limit))
            call = calls.enqueue_call(payload, {"job_id": job_id})
            reported = _to_report(error, definition, payload.args)
            call["failure"] = failure(reported) | {"traceback": ""}
            return call, reported
        with suppress(ValueError):  # headers that are too large must not keep the job from running
            if headers := _custom(request.headers):
                call["headers"] = stored_headers(headers)
        return call, None

    def _answer(self, request: Any, job_id: str, error: BaseException | None) -> None:
        about = {"task_id": request.id, "job_id": job_id, "job": request.task}
        if error:
            log(logging.ERROR, "message.refused", **about, error=str(error))
        else:
            log(logging.INFO, "message.submitted", **about)
            if request.errbacks:
                advice = "It will not be called if the job fails. Use @app.on_error."
                log(logging.WARNING, "message.link_error_ignored", **about, advice=advice)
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


def _fields_to_show(definition: Definition, request: Any, limit: float) -> str:
    try:
        fields = definition.fields_from_call(request.args, request.kwargs)
    except InvalidJob:
        fields = {"args": request.args, "kwargs": request.kwargs}
    with suppress(ValueError, InvalidJob, LimitExceeded):
        text = to_json(fields, fallback=repr, inf_nan_mode="strings").decode()
        return calls.Payload(definition.spec, text).within(limit).args
    return '{"args":"too large to keep"}'


def _to_report(error: BaseException, definition: Definition, fields: str) -> BaseException:
    if not (hidden := definition.hidden_fields):
        return error
    return without(Secrets(hidden.names, hidden.texts_in(from_json(fields))), error)


def _custom(headers: Mapping[str, Any]) -> dict[str, str]:
    nested = headers.get("headers")  # where Datadog puts its own
    every = {**headers, **nested} if isinstance(nested, Mapping) else headers
    return {
        name: value if isinstance(value, str) else to_json(value, fallback=repr).decode()
        for name, value in every.items()
        if value is not None and name not in _CELERYS_HEADERS
    }
