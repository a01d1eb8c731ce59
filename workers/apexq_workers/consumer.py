"""What apexq adds to Celery's consumer, so that jobs go on whatever becomes of the broker."""

import math
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from celery.utils.imports import symbol_by_name
from celery.worker import consumer, state

_LARGEST_PREFETCH = 2**16 - 1  # AMQP's limit
_STEADY_SECONDS = 2


def extend(worker: Any) -> None:
    """The worker's consumer will have these methods on top of its own."""
    worker.consumer_cls = type("Consumer", (Consumer, symbol_by_name(worker.consumer_cls)), {})


class Consumer(consumer.Consumer):
    app: Any
    hub: Any
    controller: Any
    amqheartbeat: float
    connection_errors: tuple[type[Exception], ...]
    channel_errors: tuple[type[Exception], ...]

    def __init__(self, *args: Any, initial_prefetch_count: int, **kwargs: Any) -> None:
        prefetch = min(initial_prefetch_count, _LARGEST_PREFETCH)
        super().__init__(*args, initial_prefetch_count=prefetch, **kwargs)  # type: ignore[misc]
        self._reader, self._writer = os.pipe()
        os.set_blocking(self._writer, False)
        self._connected_at = -math.inf

    def register_with_event_loop(self, hub: Any) -> None:
        super().register_with_event_loop(hub)
        hub.add_reader(self._reader, os.read, self._reader, 2**16)

    def wake(self) -> None:
        """For other threads. Before kombu 5.7, their `call_soon` could wait for a second."""
        with suppress(BlockingIOError):
            os.write(self._writer, b".")

    def connect(self) -> Any:
        """Connects on another thread, and meanwhile runs the event loop that serves the pool.

        Celery itself stops that loop until it has connected and set up all its queues.
        """
        if not self.hub:
            return super().connect()
        now = time.monotonic()
        if now - self._connected_at < _STEADY_SECONDS:  # the broker connects, and then refuses
            self._serve_the_pool_until(lambda: time.monotonic() > now + 1)
        connecting = Future[Any]()
        threading.Thread(target=self._connect_for, args=(connecting,), daemon=True).start()
        with suppress(TimeoutError):
            connecting.exception(timeout=0.5)
        if not connecting.done():
            self._serve_the_pool_until(connecting.done)
        connection, self._connected_at = connecting.result(), time.monotonic()
        connection.transport.register_with_event_loop(connection.connection, self.hub)
        return connection

    def ensure_connected(self, conn: Any) -> Any:
        if conn.transport.driver_type == "redis":
            conn.transport.Channel = _bearing_a_full_redis(conn.transport.Channel)
        return super().ensure_connected(conn)

    def on_connection_error_after_connected(self, exc: Exception) -> None:
        """Celery 5.7.0 exits if it cannot put a message back into the lost Redis as it closes."""
        connection: Any = self.connection
        if connection.transport.driver_type == "redis" and (channel := connection._default_channel):
            with suppress(*connection.connection_errors, *connection.channel_errors):
                channel.close()
        super().on_connection_error_after_connected(exc)

    def add_task_queue(self, queue: Any, *args: Any, **kwargs: Any) -> Any:
        """Before 5.7, Celery does not note that it now reads a queue which it already knew."""
        super().add_task_queue(queue, *args, **kwargs)
        queues = self.app.amqp.queues
        queues.select_add(queues[queue])

    def _connect_for(self, connecting: Future[Any]) -> None:
        try:
            connecting.set_result(self.connection_for_read(heartbeat=self.amqheartbeat))
        except BaseException as error:  # such as WorkerShutdown
            connecting.set_exception(error)
        self.wake()

    def _serve_the_pool_until(self, is_done: Callable[[], bool]) -> None:
        hub = self.hub
        earlier = {each.entry for each in hub.timer.queue}
        self.controller.register_with_event_loop(hub)
        timers = {each.entry for each in hub.timer.queue} - earlier
        hub.add_reader(self._reader, os.read, self._reader, 2**16)
        while not is_done():
            # A callback may be left over from the connection that was lost.
            with suppress(*self.connection_errors, *self.channel_errors):
                for _ in hub.create_loop():
                    state.maybe_shutdown()
                    if is_done():
                        break
        for timer in timers:  # Celery sets them again
            timer.cancel()


def _unless_full(method: Callable[..., Any]) -> Callable[..., Any]:
    def tolerant(*args: Any, **kwargs: Any) -> Any:
        try:
            return method(*args, **kwargs)
        except Exception as error:
            if "'maxmemory'" not in str(error):
                raise
            return 0

    return tolerant


def _bearing_a_full_redis(channel: Any) -> Any:
    """A full Redis refuses kombu's bookkeeping, which a worker can do without while it drains."""
    qos = type(
        "QoS", (channel.QoS,), {"restore_visible": _unless_full(channel.QoS.restore_visible)}
    )
    methods = {name: _unless_full(getattr(channel, name)) for name in ("_queue_bind", "_size")}
    return type("Channel", (channel,), {**methods, "QoS": qos})
