"""Turns a Celery worker into an apexq worker."""

import logging
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

from celery import Task, bootsteps, signals
from celery.worker import state

from apexq import (
    ApexqError,
    App,
    InvalidSettings,
    StoreUnavailable,
    upgrading,
)
from apexq.app import app_of
from apexq.heartbeat_file import HeartbeatFile
from apexq.integrations import celery as celery_setup
from apexq.logs import EventLog
from apexq.store import Store
from apexq.store.connection import patience
from apexq.store.scripts import library
from apexq_workers import consumer, events, log_format
from apexq_workers.control import RemoteControl
from apexq_workers.heartbeat import Heartbeat, queues_read
from apexq_workers.messages import JobMessages
from apexq_workers.prefork import pool_process, spawned
from apexq_workers.prefork.pool_turn import TurnTaker
from apexq_workers.prefork.supervisor import PoolSupervisor
from apexq_workers.prefork.table import ROWS, TurnTable
from apexq_workers.relay import Relay
from apexq_workers.steps import propagation
from apexq_workers.steps.step import needs_processes
from apexq_workers.supervisor import Supervisor
from apexq_workers.wakes import WakeReader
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
        self._worker = worker
        pool = worker.pool_cls.__module__
        concurrency = (
            1 if pool == _SOLO else getattr(worker, "max_concurrency", None) or worker.concurrency
        )
        try:
            celery_setup.verify(worker.app)
            app.timetable.declarations(app.settings, app.config)
            app.registry.rules(app.settings)
            if queues := queues_read(app, worker):
                _require_suitable(app, queues, pool, concurrency)
                _require_tables(app)
            # The worker's own calls have a connection, so they never wait behind those of steps.
            self._store = store = app.open_store()
            store.connection.sockets.limit_to(1)
            self._supervisor = _supervisor_for(app, store, worker, pool, concurrency)
        except ApexqError as error:
            raise SystemExit(f"Error: {error}") from None

        log_format.install()
        consumer.extend(worker)
        self._file = HeartbeatFile(app.settings)
        self._relay = Relay()
        JobMessages(app, worker.app, self._relay).register_tasks()
        self._wakes = WakeReader(app, store, worker, self._supervisor)
        self._heartbeat = Heartbeat(app, store, worker, self._supervisor, concurrency)
        RemoteControl(app, self._supervisor, self._heartbeat, self._relay)
        signals.worker_shutting_down.connect(self._on_signal)
        if wait := getattr(worker, "wait_for_soft_shutdown", None):  # since Celery 5.5
            worker.wait_for_soft_shutdown = partial(self._begin_cold_shutdown, worker, wait)
        # Not in `stop`, which comes while the pool's steps may still be running.
        signals.worker_shutdown.connect(self._stop_heartbeat)

    def start(self, worker: Any) -> None:
        _warn_of_surprises(self._app, worker)
        self._supervisor.start()
        self._relay.start()
        if not self._begin_if_ready():  # the app's own Celery tasks need not wait for the store
            state.maybe_shutdown()
            threading.Thread(target=self._begin_once_ready, daemon=True).start()

    def register_with_event_loop(self, worker: Any, hub: Any) -> None:
        self._supervisor.on_pool_reset()

    def close(self, worker: Any) -> None:
        """Also comes for a shutdown by remote control, which sends no signal."""
        self._supervisor.stop_claiming()

    def stop(self, worker: Any) -> None:
        self._supervisor.shut_down(is_cold=False)

    def terminate(self, worker: Any) -> None:
        self._supervisor.shut_down(is_cold=True)

    def _begin_once_ready(self) -> None:
        while not (self._supervisor.is_stopping or self._begin_if_ready()):
            pass

    def _begin_if_ready(self) -> bool:
        """Starts taking jobs, or else spends about a second on waiting or on an upgrade."""
        try:
            with patience(1):
                is_ready = upgrading.is_store_ready(self._app)
                if is_ready and self._store.monitors.is_listened_to():
                    events.enable(self._worker)
        except StoreUnavailable as error:
            log(logging.WARNING, "store.unavailable", error=str(error))
            self._file.write(is_ready=False)
            return False
        except Exception as error:
            log(logging.CRITICAL, "store.unsuitable", error=str(error))
            state.should_stop = 1  # type: ignore[assignment]
            self._supervisor.stop_claiming()
            return False
        if is_ready:
            self._heartbeat.start()
            self._wakes.start()
        else:
            # The upgrade waits for the old workers, which a rollout stops once this one is ready.
            self._file.write(is_ready=True)
        return is_ready

    def _on_signal(self, how: str, **_: object) -> None:
        self._supervisor.stop_claiming()
        if how == "Cold":
            self._supervisor.shut_down(is_cold=True)

    def _begin_cold_shutdown(self, worker: Any, wait_softly: Callable[[], None]) -> None:
        """After this, Celery ends its own tasks and waits for the pool, before any other hook."""
        self._supervisor.stop_claiming()
        if self._supervisor.running_steps():
            worker.app.conf.worker_enable_soft_shutdown_on_idle = True
        wait_softly()
        self._supervisor.shut_down(is_cold=True)

    def _stop_heartbeat(self, **_: object) -> None:
        if self._heartbeat.is_alive():
            self._heartbeat.stop()


def _supervisor_for(app: App, store: Store, worker: Any, pool: str, concurrency: int) -> Supervisor:
    if pool == _THREADS:
        return WideSupervisor(app, store.turns, worker, concurrency)
    is_spawned = pool == _PREFORK and spawned.is_the_way_of(worker)
    table = spawned.arrange(app, worker) if is_spawned else TurnTable()
    TurnTaker.current = TurnTaker(app, table, worker.hostname)
    if pool == _PREFORK:
        library()  # before the fork, or each process would read and assemble the Lua again
        signals.worker_process_init.connect(pool_process.prepare)
    else:
        propagation.install()
        signals.worker_shutdown.connect(TurnTaker.current.events.close)
    return PoolSupervisor(app, store.turns, worker, table, concurrency)


def _warn_of_surprises(app: App, worker: Any) -> None:
    """For an app that has just adopted apexq, and starts its workers as it always has."""
    if not queues_read(app, worker):
        queues = ",".join(f"{app.name}.{each}" for each in app.registry.queues)
        advice = f"This worker runs no jobs. If it should, add {queues} to its --queues."
        log(logging.WARNING, "worker.reads_no_job_queue", advice=advice)
        return
    own_bases = worker.app.Task.__mro__[: worker.app.Task.__mro__.index(Task)]
    hooks = ("__call__", "before_start", "on_success", "on_failure", "on_retry", "after_return")
    found = [name for name in hooks if any(name in vars(base) for base in own_bases)]
    if found and not app.middleware:
        advice = (
            f"Jobs do not use the Celery app's base task, so its {', '.join(found)} will not run "
            f"for them. If they need what it sets up, such as Flask's app context, pass a "
            f"middleware to App."
        )
        log(logging.WARNING, "worker.base_task_unused", advice=advice)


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
