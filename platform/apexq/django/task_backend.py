"""A backend for `django.tasks`, which needs Django 6.0. Each task is a job, named by its path."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from inspect import iscoroutinefunction
from traceback import format_exception
from typing import Any, ClassVar

from asgiref.sync import sync_to_async
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db import connections
from django.tasks import DEFAULT_TASK_QUEUE_NAME, TaskContext, TaskResult, TaskResultStatus
from django.tasks.backends.base import BaseTaskBackend
from django.tasks.base import TaskError
from django.tasks.exceptions import InvalidTask, TaskResultDoesNotExist
from django.tasks.signals import task_enqueued, task_finished, task_started
from django.utils import timezone
from django.utils.json import normalize_json
from django.utils.module_loading import import_string
from pydantic import create_model

from apexq import App, Context, InvalidJob, JobRecord, JobStatus, NotFound, Queueable, Retry
from apexq.client.calls import EnqueueOptions
from apexq.databases import outbox
from apexq.databases.adapter import OUTBOX
from apexq.django.adapter import AliasTables, aliases
from apexq.django.on_commit import enqueue_on_commit
from apexq.jobs.values import json_of

_DEFAULT_QUEUE = "queueable"
_NO_CLASS = "django.tasks.exceptions.TaskException"  # for an abort or a lost worker


class Backend(BaseTaskBackend):
    """A backend for `django.tasks`, which needs Django 6.0 or later.

    Name it as `"apexq.django.tasks.Backend"` in the setting `TASKS`. Its `OPTIONS` has these keys:

    - `"app"` is the dotted path of your `App`.
    - `"job"` is optional. It has options of `app.job` for every task.

    Each task runs as a job, whose name is the task's path. Django's queue `"default"` is apexq's
    `"queueable"`. A task waits as Holding if the quota is used up.

    A task's result has only its final error. Its `last_attempted_at` is the time of the first
    attempt.
    """

    supports_defer = supports_async_task = supports_get_result = supports_priority = True

    @property
    def app(self) -> App:
        path = self.options.get("app")
        if not isinstance(app := isinstance(path, str) and import_string(path), App):
            raise ImproperlyConfigured(
                f'TASKS[{self.alias!r}]["OPTIONS"]["app"] is {path!r}; expected the dotted path of '
                f'your apexq App, such as "proj.celery.app".'
            )
        return app

    def validate_task(self, task: Any) -> None:
        """Django calls this as each task is defined, so workers know their tasks by then too."""
        super().validate_task(task)
        if not self.app.registry.get(task.module_path):
            base = _AsyncTaskCall if iscoroutinefunction(task.func) else _TaskCall
            job = create_model(task.name, __base__=base, __module__=task.func.__module__)
            job.task, job.__doc__ = task, task.func.__doc__
            options = {"name": task.module_path, "queue": _queue(task.queue_name)}
            try:
                self.app.job(**self.options.get("job", {}) | options)(job)
            except InvalidJob as error:
                raise InvalidTask(str(error)) from None
            self.app.registry.more_queues.update(map(_queue, self.queues))

    def enqueue(self, task: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        self.validate_task(task)
        app, result = self.app, self._result(task, "", args, kwargs)
        job = app.registry.named(task.module_path).build(
            {"args": result.args, "kwargs": result.kwargs}
        )
        options = EnqueueOptions(queue=_queue(task.queue_name), priority=int(task.priority))
        if run_after := task.run_after:
            options["at"] = run_after if run_after.tzinfo else timezone.make_aware(run_after)
        if alias := _alias_in_a_transaction():
            job_id = enqueue_on_commit(app, job, using=alias, **options)
        else:
            options["on_quota"] = "hold"  # as the outbox does
            job_id = app.enqueue(job, **options)
        result = replace(result, id=job_id, enqueued_at=timezone.now())
        task_enqueued.send(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> Any:
        # Redis is asked again at the end, in case the row was sent between the first two looks.
        for look in (self._result_in_redis, self._result_in_outbox, self._result_in_redis):
            with suppress(NotFound, InvalidJob):
                if result := look(result_id):
                    return result
        raise TaskResultDoesNotExist(result_id)

    def _result_in_redis(self, result_id: str) -> Any:
        job = self.app.jobs.get(result_id)
        if not (task := self._task_named(job.name, job.queue, job.priority)):
            return None
        errors = [
            TaskError(exception_class_path=each.type_path or _NO_CLASS, traceback=each.traceback)
            for each in (self.app.jobs.errors(job.id) if job.number_of_errors else ())
        ]
        if job.status is JobStatus.ABORTED:
            why = job.extended_status or "The job was aborted."
            errors.append(TaskError(exception_class_path=_NO_CLASS, traceback=why))
        result = replace(
            self._result(task, job.id, **job.args),
            status=_status(job),
            enqueued_at=_as_django_would(job.created_at),
            started_at=_as_django_would(job.started_at),
            last_attempted_at=_as_django_would(job.started_at),
            finished_at=_as_django_would(job.completed_at),
            errors=errors,
            worker_ids=[self.app.name] * job.attempts,  # Django counts the attempts by these
        )
        object.__setattr__(result, "_return_value", job.result)
        return result

    def _result_in_outbox(self, result_id: str) -> Any:
        for alias in aliases():
            rows = AliasTables(self.app.name, alias).rows(OUTBOX)
            for row in rows.filter(call__contains=f'"id":"{result_id}"'):
                call: Any = outbox.calls_in(row.call)[0]
                spec = call["job"]
                if task := self._task_named(spec["name"], spec["queue"], spec.get("priority", 0)):
                    result = self._result(task, result_id, **json_of(call["args"]))
                    return replace(result, enqueued_at=row.created_at)
        return None

    def _task_named(self, name: str, queue: str, priority: int) -> Any:
        definition = self.app.registry.get(name)
        if not (definition and issubclass(definition.model, _TaskCall)):
            return None
        task = definition.model.task
        queues = {_queue(each): each for each in (*self.queues, DEFAULT_TASK_QUEUE_NAME)}
        return task.using(queue_name=queues.get(queue, queue), priority=priority)

    def _result(self, task: Any, job_id: str, args: Any, kwargs: Any) -> Any:
        return TaskResult(
            task=task,
            id=job_id,
            status=TaskResultStatus.READY,
            enqueued_at=None,
            started_at=None,
            last_attempted_at=None,
            finished_at=None,
            args=args,
            kwargs=kwargs,
            backend=self.alias,
            errors=[],
            worker_ids=[],
        )


class _TaskCall(Queueable):
    task: ClassVar[Any]
    args: list[Any]
    kwargs: dict[str, Any]

    def execute(self, ctx: Context) -> object:
        result = self._begin(ctx)
        try:
            value = normalize_json(self._call(result))
        except Exception as error:
            _report_failure(result, error)
            raise
        return _finish(result, value)

    def _begin(self, ctx: Context) -> Any:
        backend = self.task.get_backend()
        result = backend.get_result(ctx.job_id)
        task_started.send(type(backend), task_result=result)
        return result

    def _call(self, result: Any) -> Any:
        context: list[Any] = [TaskContext(task_result=result)] if self.task.takes_context else []
        return self.task.func(*context, *self.args, **self.kwargs)


class _AsyncTaskCall(_TaskCall):
    async def execute(self, ctx: Context) -> object:
        result = await sync_to_async(self._begin)(ctx)
        try:
            value = normalize_json(await self._call(result))
        except Exception as error:
            await sync_to_async(_report_failure)(result, error)
            raise
        return await sync_to_async(_finish)(result, value)


def _finish(result: Any, value: object) -> object:
    object.__setattr__(result, "_return_value", value)
    _send_finished(result, TaskResultStatus.SUCCESSFUL)
    return value


def _report_failure(result: Any, error: Exception) -> None:
    """Django's receiver logs the exception that is being handled, which `sync_to_async` keeps."""
    if not isinstance(error, Retry):
        path = f"{type(error).__module__}.{type(error).__qualname__}"
        trace = "".join(format_exception(error))
        result.errors.append(TaskError(exception_class_path=path, traceback=trace))
        _send_finished(result, TaskResultStatus.FAILED)


def _send_finished(result: Any, status: object) -> None:
    object.__setattr__(result, "status", status)
    object.__setattr__(result, "finished_at", timezone.now())
    task_finished.send(type(result.task.get_backend()), task_result=result)


def _queue(queue_name: str) -> str:
    return _DEFAULT_QUEUE if queue_name == DEFAULT_TASK_QUEUE_NAME else queue_name


def _alias_in_a_transaction() -> str | None:
    return next((alias for alias in aliases() if connections[alias].in_atomic_block), None)


def _status(job: JobRecord) -> Any:
    if job.ended:
        return TaskResultStatus.SUCCESSFUL if job.ok else TaskResultStatus.FAILED
    return TaskResultStatus.RUNNING if job.is_running else TaskResultStatus.READY


def _as_django_would(moment: Any) -> Any:
    return moment if settings.USE_TZ or not moment else timezone.make_naive(moment)
