"""Turns a Celery worker into an apexq worker."""

import logging
import os
from typing import Any

from celery import bootsteps, signals
from celery.exceptions import WorkerShutdown
from celery.worker import state

from apexq import ApexqError, InvalidSettings, StoreUnavailable, UnsuitableStore
from apexq.heartbeat_file import HeartbeatFile
from apexq.integrations import celery as celery_setup
from apexq.logs import EventLog
from apexq.store.connection import patience
from apexq_workers import task
from apexq_workers.heartbeat import Heartbeat
from apexq_workers.slots import Slots

log = EventLog("apexq.worker")

_PREFORK, _SOLO = "celery.concurrency.prefork", "celery.concurrency.solo"


class StepWorker(bootsteps.StartStopStep):
    requires = ("celery.worker.components:Pool",)

    def __init__(self, worker: Any, **options: Any) -> None:
        super().__init__(worker, **options)
        self._app = app = celery_setup.app_of(worker.app)
        prefix = f"{app.name}."
        consumed = [name for name in worker.app.amqp.queues.consume_from if name.startswith(prefix)]
        queues = [name.removeprefix(prefix) for name in consumed]
        queues = [queue for queue in queues if queue != "celery" or queue in app.registry.queues]
        try:
            celery_setup.verify(app, worker.app)
            app.timetable.declarations(app.settings, app.config.path)
            if queues and worker.pool_cls.__module__ not in (_PREFORK, _SOLO):
                raise InvalidSettings(
                    f"The pool is {worker.pool_cls.__module__}; apexq's queues need prefork, to "
                    f"stop a step at its timeout. Use that pool, or leave them out with --queues."
                )
        except ApexqError as error:
            raise SystemExit(f"Error: {error}") from None

        concurrency = getattr(worker, "max_concurrency", None) or worker.concurrency
        concurrency = 1 if worker.pool_cls.__module__ == _SOLO else concurrency
        slots = Slots()
        self._heartbeat = Heartbeat(
            app, slots, f"{worker.hostname}:{os.getpid()}", queues, concurrency
        )
        step_task = task.register(worker.app, slots)
        signals.task_revoked.connect(self._heartbeat.task_revoked, sender=step_task)
        # Not in `stop`, which comes while the pool's steps may still be running.
        signals.worker_shutdown.connect(self._stop_heartbeat)

    def start(self, worker: Any) -> None:
        while True:
            state.maybe_shutdown()
            try:
                with patience(1):
                    self._app.store.connection.check()
                break
            except StoreUnavailable as error:
                log(logging.WARNING, "store.unavailable", error=str(error))
                HeartbeatFile(self._app.settings).write(is_ready=False)
            except UnsuitableStore as error:
                log(logging.CRITICAL, "store.unsuitable", error=str(error))
                raise WorkerShutdown(1) from None
        self._heartbeat.start()

    def _stop_heartbeat(self, **_: object) -> None:
        if self._heartbeat.is_alive():
            self._heartbeat.stop()
