"""Keeps Flower's pages of workers and tasks current. It knows only what it was last told."""

import asyncio
import time
from typing import Any

from celery import states
from flower.views.workers import WorkerView
from tornado import web

from apexq import App
from apexq.logs import EventLog
from apexq.times import SECOND

log = EventLog("apexq.dashboard")

_ROUND_SECONDS = 2
_LISTENS_FOR = 15 * SECOND
_LOST = "WorkerLost('Its worker did not say how it ended. The page of its job does.')"


class WorkerPage(WorkerView):  # type: ignore[misc]
    @web.authenticated
    async def get(self, name: str) -> None:
        """Flower waits for the worker's answer only if it lacks something, so this forgets some."""
        for tasks in self.application.inspector.task_inspect_methods:
            self.application.workers.get(name, {}).pop(tasks, None)
        await super().get(name)


class TaskKeeper:
    """It has new workers send their events at once, and ends the steps of those that died."""

    def __init__(self, app: App, flower: Any) -> None:
        self._app, self._flower = app, flower
        self._stopped_by: dict[str, float] = {}  # when the store first said so, by task id

    async def run(self) -> None:
        if self._flower.options.enable_events:  # Flower's own first call comes after 5 s
            self._flower.io_loop.add_callback(self._flower.events.on_enable_events)
        while True:
            try:
                await self._round()
            except Exception as error:  # the next round may find Redis back
                log.failure("events.unchecked", error)
            await asyncio.sleep(_ROUND_SECONDS)

    async def _round(self) -> None:
        tasks = self._flower.events.state.tasks
        started = {each.uuid: each for each in tasks.values() if each.state == states.STARTED}
        for task_id, stopped_by in self._stopped_by.items():
            if task_id in started and _has_nothing_more_to_say(started[task_id].worker, stopped_by):
                self._end(started.pop(task_id))
        threads = self._flower.settings["apexq_threads"]
        stopped = await self._flower.io_loop.run_in_executor(threads, self._ask, list(started))
        self._stopped_by = {each: self._stopped_by.get(each, time.time()) for each in stopped}

    def _ask(self, task_ids: list[str]) -> set[str]:
        if self._flower.options.enable_events:
            self._app.store.monitors.listen(_LISTENS_FOR)
        return self._app.store.monitors.stopped(task_ids)

    def _end(self, task: Any) -> None:
        """Only the task is changed, since Flower takes an event as a sign of its worker's life."""
        task.event("failed", time.time(), fields={"exception": _LOST})
        self._flower.events.state.search_engine.upsert(task)


def _has_nothing_more_to_say(worker: Any, stopped_by: float) -> bool:
    """Flower may be behind with its events. A worker that came back under its name is alive."""
    return not worker.alive or getattr(worker, "timestamp", 0) > stopped_by + 1
