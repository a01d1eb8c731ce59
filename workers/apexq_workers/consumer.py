"""Celery's consumer, made to come back promptly from every loss of Redis."""

import logging
from contextlib import suppress
from typing import Any

from celery.worker import consumer, state

from apexq.logs import EventLog

log = EventLog("apexq.worker")


class Consumer(consumer.Consumer):
    def ensure_connected(self, conn: Any) -> Any:
        """Celery waits up to 30 s between tries, longer than a lease."""

        def report(error: Exception, interval: float) -> None:
            log(logging.WARNING, "broker.unavailable", error=str(error))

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
