"""Flower's Broker page, with each queue's real backlog. Its list holds only a wake or two."""

from collections.abc import Iterable
from typing import Any

from flower.api.tasks import GetQueueLengths
from flower.views.broker import BrokerView

from apexq_console.dashboard.handler import off_the_loop


class _WithBacklogs:
    def __init__(self, handler: Any, flowers_broker: Any) -> None:
        self._handler, self._flowers_broker = handler, flowers_broker

    async def queues(self, names: Iterable[str]) -> list[dict[str, object]]:
        app_name, health = await off_the_loop(self._handler, lambda app: (app.name, app.health()))
        ours: dict[str, dict[str, object]] = {
            f"{app_name}.{name}": {
                "messages": queue.waiting,
                "messages_ready": queue.waiting,
                "messages_unacknowledged": queue.running,
                "consumers": sum(name in worker.queues for worker in health.workers),
            }
            for name, queue in health.queues.items()
        }
        others = await self._flowers_broker.queues([name for name in names if name not in ours])
        return [*({"name": name, **figures} for name, figures in ours.items()), *others]


class BrokerPage(BrokerView):  # type: ignore[misc]
    def get_broker(self) -> _WithBacklogs:
        return _WithBacklogs(self, super().get_broker())


class QueueLengths(GetQueueLengths):  # type: ignore[misc]
    def get_broker(self) -> _WithBacklogs:
        return _WithBacklogs(self, super().get_broker())
