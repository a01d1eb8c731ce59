"""Flower's Broker page, with apexq's queues beside those that are on the broker."""

from collections.abc import Iterable
from typing import Any

from flower.api.tasks import GetQueueLengths
from flower.views.broker import BrokerView

from apexq import App
from apexq.logs import EventLog
from apexq_console.dashboard.handler import off_the_loop

log = EventLog("apexq.dashboard")

Row = dict[str, object]


class _Queues:
    """It stands in for Flower's client of the broker, which knows only Redis and RabbitMQ."""

    def __init__(self, handler: Any, rabbitmqs_api: Any) -> None:
        self._handler, self._rabbitmqs_api = handler, rabbitmqs_api

    async def queues(self, names: Iterable[str]) -> list[Row]:
        rows = await off_the_loop(self._handler, _in_the_store)
        others = [name for name in names if name not in {row["name"] for row in rows}]
        if self._rabbitmqs_api:  # it knows more than the counts
            return [*rows, *await self._rabbitmqs_api.queues(others)]
        return rows + await off_the_loop(self._handler, lambda app: _on_the_broker(app, others))


def _in_the_store(app: App) -> list[Row]:
    health = app.health()
    return [
        {
            "name": f"{app.name}.{name}",
            "messages": queue.waiting,
            "messages_ready": queue.waiting,
            "messages_unacknowledged": queue.running,
            "consumers": sum(name in worker.queues for worker in health.workers),
        }
        for name, queue in health.queues.items()
    ]


def _on_the_broker(app: App, names: list[str]) -> list[Row]:
    try:
        with app.celery.connection_for_read() as connection:
            connection.ensure_connection(max_retries=0)
            return [{"name": name, "messages": _length(connection, name)} for name in names]
    except Exception as error:  # each transport has its own
        log.failure("broker.unavailable", error)
        return []


def _length(connection: Any, name: str) -> int:
    # On Redis, declaring creates nothing, and a passive declare ignores the prefix of the keys.
    is_passive = connection.transport.driver_type != "redis"
    try:
        return int(connection.default_channel.queue_declare(name, passive=is_passive).message_count)
    except connection.channel_errors:  # there is no such queue
        return 0


class BrokerPage(BrokerView):  # type: ignore[misc]
    def get_broker(self) -> _Queues:
        return _Queues(self, self.application.options.broker_api and super().get_broker())


class QueueLengths(GetQueueLengths):  # type: ignore[misc]
    def get_broker(self) -> _Queues:
        return _Queues(self, self.application.options.broker_api and super().get_broker())
