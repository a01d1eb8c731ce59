"""Celery's side of a wide worker. Its pool runs only the app's own Celery tasks."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from celery import Task
from celery.concurrency import thread
from celery.utils.log import get_logger
from celery.worker import state

from apexq_workers.supervisor import TASK_NAME

_logger = get_logger(__name__)


class WakeTask(Task):  # type: ignore[type-arg]
    """It never runs. The consumer's thread passes each of its messages to `on_wake`."""

    name = TASK_NAME

    def __init__(self, on_wake: Callable[[str], None]) -> None:
        self._on_wake = on_wake

    def start_strategy(self, app: Any, consumer: Any, **options: Any) -> Callable[..., None]:
        def receive(message: Any, body: object, acknowledge: Any, *_: object) -> None:
            queue = message.delivery_info["routing_key"]
            if not app.amqp.queues[queue].no_ack:
                acknowledge(_logger, consumer.connection_errors)
            self._on_wake(queue)

        return receive

    def run(self) -> None:
        """Celery requires this method."""


class Pool(thread.TaskPool):
    """Celery's own lets the consumer sleep for up to a second though a thread has come free."""

    executor: ThreadPoolExecutor

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._reader, self._writer = os.pipe()
        os.set_blocking(self._writer, False)

    def register_with_event_loop(self, loop: Any) -> None:
        loop.add_reader(self._reader, os.read, self._reader, 2**16)

    def on_apply(self, *args: Any, **kwargs: Any) -> Any:
        result = super().on_apply(*args, **kwargs)
        result.f.add_done_callback(self._wake_consumer)
        return result

    def terminate_job(self, pid: int, signal: object = None) -> None:
        """No thread can be killed. Celery's own pool raises here, which breaks a cold shutdown."""

    def on_stop(self) -> None:
        self.executor.shutdown(wait=state.should_terminate is None, cancel_futures=True)

    def _wake_consumer(self, _: object) -> None:
        with suppress(BlockingIOError):
            os.write(self._writer, b".")
