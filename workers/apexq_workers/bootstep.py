"""Turns a Celery worker into an apexq worker."""

import logging
from typing import Any

from celery import bootsteps, signals
from celery.exceptions import WorkerShutdown
from celery.worker import state

from apexq import (
    ApexqError,
    App,
    InvalidSettings,
    StoreUnavailable,
    UnsuitableStore,
    upgrading,
)
from apexq.app import app_of
from apexq.heartbeat_file import HeartbeatFile
from apexq.integrations import celery as celery_setup
from apexq.logs import EventLog
from apexq.store import Store
from apexq.store.connection import patience
from apexq_workers import log_format
from apexq_workers.control import RemoteControl
from apexq_workers.heartbeat import Heartbeat, queues_read
from apexq_workers.prefork import pool_process, spawned
from apexq_workers.prefork.supervisor import PoolSupervisor
from apexq_workers.prefork.table import ROWS, TurnTable
from apexq_workers.prefork.task import TurnTask
from apexq_workers.steps import propagation
from apexq_workers.steps.step import needs_processes
from apexq_workers.supervisor import Supervisor
from apexq_workers.wide.supervisor import WideSupervisor

log = EventLog("apexq.worker")

_PREFORK, _SOLO = "celery.concurrency.prefork", "celery.concurrency.solo"
_THREADS = "celery.concurrency.thread"
# The table's other rows are for turns that have died.
_MOST_AT_ONCE = {_PREFORK: ROWS - 96, _THREADS: 50_000, _SOLO: 1}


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
            if queues := queues_read(app, worker):
                _require_suitable(app, queues, pool, concurrency)
                _require_tables(app)
            # The worker's own calls have a connection, so they never wait behind those of steps.
            store = app.open_store()
            store.connection.sockets.limit_to(1)
            self._supervisor = _supervisor_for(app, store, worker, pool, concurrency)
        except ApexqError as error:
            raise SystemExit(f"Error: {error}") from None

        log_format.name_jobs()
        self._heartbeat = Heartbeat(app, store, worker, self._supervisor, concurrency)
        RemoteControl(app, self._supervisor, self._heartbeat)
        signals.worker_shutting_down.connect(self._stop_claiming)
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
        self._supervisor.start()
        self._heartbeat.start()

    def close(self, worker: Any) -> None:
        """Also comes for a shutdown by remote control, which sends no signal."""
        self._stop_claiming()

    def stop(self, worker: Any) -> None:
        self._supervisor.shut_down(is_cold=False)

    def terminate(self, worker: Any) -> None:
        self._supervisor.shut_down(is_cold=True)

    def _stop_claiming(self, **_: object) -> None:
        self._supervisor.stop_claiming()

    def _stop_heartbeat(self, **_: object) -> None:
        if self._heartbeat.is_alive():
            self._heartbeat.stop()


def _supervisor_for(app: App, store: Store, worker: Any, pool: str, concurrency: int) -> Supervisor:
    if pool == _THREADS:
        return WideSupervisor(app, store.turns, worker, concurrency)
    is_spawned = pool == _PREFORK and spawned.is_the_way_of(worker)
    table = spawned.arrange(app, worker) if is_spawned else TurnTable()
    task = worker.app.register_task(TurnTask(app, worker.app, table, worker.hostname))
    task.attach(worker, concurrency)
    if pool == _PREFORK:
        signals.worker_process_init.connect(pool_process.prepare)
    else:
        propagation.install()
    return PoolSupervisor(app, store.turns, worker, table, concurrency)


def _require_tables(app: App) -> None:
    """A database that is down must not keep the worker from its other jobs."""
    for database in app.databases.values():
        try:
            database.require_tables()
        except ApexqError:
            raise
        except Exception as error:  # each driver has its own
            log(logging.WARNING, "database.unavailable", database=database.name, error=str(error))


def _require_suitable(app: App, queues: list[str], pool: str, concurrency: int) -> None:
    if pool not in _MOST_AT_ONCE:
        raise InvalidSettings(
            f"The pool is {pool}; apexq's queues need prefork or threads, to stop a step at its "
            f"timeout. Use one of those, or leave the queues out with --queues."
        )
    if concurrency > _MOST_AT_ONCE[pool]:
        raise InvalidSettings(
            f"The worker would run {concurrency:,} steps at once; expected at most "
            f"{_MOST_AT_ONCE[pool]:,}. Run several workers."
        )
    for definition in app.registry.everything if pool == _THREADS else ():
        if definition.has_limits and definition.queue in queues:
            problem = needs_processes(definition.name)
            raise InvalidSettings(f"{problem} This worker reads its queue, {definition.queue!r}.")
