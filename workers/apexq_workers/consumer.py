"""Celery's consumer, made to come back promptly from a loss of Redis, and to bear a full one."""

import logging
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

from celery.worker import consumer, state

from apexq.logs import EventLog

log = EventLog("apexq.worker")


def _unless_full(method: Callable[..., Any]) -> Callable[..., Any]:
    def tolerant(*args: Any, **kwargs: Any) -> Any:
        try:
            return method(*args, **kwargs)
        except Exception as error:
            if "'maxmemory'" not in str(error):
                raise
            return 0

    return tolerant


@cache
def _bearing_a_full_redis(channel: Any) -> Any:
    """A full Redis refuses kombu's bookkeeping, which a worker can do without while it drains."""
    qos = type(
        "QoS", (channel.QoS,), {"restore_visible": _unless_full(channel.QoS.restore_visible)}
    )
    methods = {name: _unless_full(getattr(channel, name)) for name in ("_queue_bind", "_size")}
    return type("Channel", (channel,), {**methods, "QoS": qos})


class Consumer(consumer.Consumer):
    def ensure_connected(self, conn: Any) -> Any:
        """Celery waits up to 30 s between tries, longer than a lease."""

        def report(error: Exception, interval: float) -> None:
            log(logging.WARNING, "broker.unavailable", error=str(error))

        conn.transport.Channel = _bearing_a_full_redis(type(conn.transport).Channel)
        conn = conn.ensure_connection(
            report,
            interval_start=0.25,
            interval_step=0.25,
            interval_max=2,
            callback=state.maybe_shutdown,
        )
        self.first_connection_attempt = False
        return conn

    def on_connection_error_after_connected(self, exc: Exception) -> None:
        """Celery 5.7.0 exits here if the channel still holds a message, so close that first."""
        connection: Any = self.connection
        if channel := connection._default_channel:
            with suppress(*connection.connection_errors, *connection.channel_errors):
                channel.close()
        super().on_connection_error_after_connected(exc)
