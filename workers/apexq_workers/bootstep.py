"""Turns a Celery worker into an apexq worker."""

import logging
from typing import Any

from celery import bootsteps, signals
from celery.exceptions import WorkerShutdown
from celery.worker import state

from apexq import ApexqError, InvalidSettings, StoreUnavailable, UnsuitableStore, upgrading
from apexq.app import app_of
from apexq.heartbeat_file import HeartbeatFile
from apexq.integrations import celery as celery_setup
from apexq.logs import EventLog
from apexq.store.connection import patience
from apexq_workers import log_format, pool_process, spawned
from apexq_workers.heartbeat import Heartbeat, queues_read
from apexq_workers.hosts import Host, threads
from apexq_workers.hosts.processes import Processes
from apexq_workers.roster import SEATS, Roster
from apexq_workers.task import TurnTask

log = EventLog("apexq.worker")

_PREFORK, _SOLO = "celery.concurrency.prefork", "celery.concurrency.solo"
_THREADS = "celery.concurrency.thread"
_MOST_AT_ONCE = SEATS - 96  # the rest are for turns that have died


class StepWorker(bootsteps.StartStopStep):
    requires = ("celery.worker.components:Pool",)

    def __init__(self, worker: Any, **options: Any) -> None:
        super().__init__(worker, **options)
        self._app = app = app_of(worker.app)
        pool = worker.pool_cls.__module__
        concurrency = (
            1 if pool == _SOLO else getattr(worker, "max_concurrency", None) or worker.concurrency
        )
        try:
            celery_setup.verify(app, worker.app)
            app.timetable.declarations(app.settings, app.config)
            app.registry.rules(app.settings)
            if queues_read(app, worker):
                _require_suitable(pool, concurrency)
            is_spawned = pool == _PREFORK and spawned.is_the_way_of(worker)
            self._roster = spawned.arrange(app, worker) if is_spawned else Roster()
        except ApexqError as error:
            raise SystemExit(f"Error: {error}") from None

        log_format.name_jobs()
        host: Host = Processes()
        if pool == _THREADS:
            host, worker.pool_cls = threads.Threads(concurrency, app.settings.lease), threads.Pool
        self._heartbeat = Heartbeat(app, worker, host, self._roster, concurrency)
        task = worker.app.register_task(
            TurnTask(app, worker.app, host, self._roster, worker.hostname)
        )
        task.attach(worker, concurrency)
        if pool == _PREFORK:
            signals.worker_process_init.connect(pool_process.prepare)
        signals.worker_shutting_down.connect(self._end_turns)
        # Not in `stop`, which comes while the pool's steps may still be running.
        signals.worker_shutdown.connect(self._stop_heartbeat)

    def start(self, worker: Any) -> None:
        file = HeartbeatFile(self._app.settings)
        while True:
            state.maybe_shutdown()
            try:
                with patience(1):
                    if upgrading.is_store_ready(self._app):
                        break
                file.write(is_ready=True)  # or a rollout would never stop the old workers
            except StoreUnavailable as error:
                log(logging.WARNING, "store.unavailable", error=str(error))
                file.write(is_ready=False)
            except UnsuitableStore as error:
                log(logging.CRITICAL, "store.unsuitable", error=str(error))
                raise WorkerShutdown(1) from None
        self._heartbeat.start()

    def close(self, worker: Any) -> None:
        """Also comes for a shutdown by remote control, which sends no signal."""
        self._end_turns()

    def _end_turns(self, **_: object) -> None:
        self._roster.stop()

    def _stop_heartbeat(self, **_: object) -> None:
        if self._heartbeat.is_alive():
            self._heartbeat.stop()


def _require_suitable(pool: str, concurrency: int) -> None:
    if pool not in (_PREFORK, _THREADS, _SOLO):
        raise InvalidSettings(
            f"The pool is {pool}; apexq's queues need prefork or threads, to stop a step at its "
            f"timeout. Use one of those, or leave the queues out with --queues."
        )
    if concurrency > _MOST_AT_ONCE:
        raise InvalidSettings(
            f"The worker would run {concurrency:,} steps at once; expected at most "
            f"{_MOST_AT_ONCE:,}. Run several workers."
        )
