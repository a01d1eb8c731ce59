"""What apexq needs from kombu, Celery's messaging library."""

from collections.abc import Callable
from typing import Any

import kombu
from kombu.common import Broadcast
from kombu.transport import redis as redis_transport

from apexq.store.address import RedisAddress
from apexq.store.cluster import Keyspace

_TIMEOUT = 5.0
_OPTION = "apexq_keyspace"
_keyspaces: dict[str, Keyspace] = {}


class _NotOnTheBroker(Broadcast):
    """Celery lists and selects it like any queue, but never asks the broker about it.

    It is a Broadcast only so that Celery does not set it up for RabbitMQ's delayed delivery.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        kombu.Queue.__init__(self, *args, **kwargs)

    def declare(self, *_: Any, **__: Any) -> Any:
        return self.name

    def consume(self, *_: Any, **__: Any) -> Any:
        return None

    def purge(self, *_: Any, **__: Any) -> int:
        return 0


def queue_for(name: str, is_on_redis: bool) -> kombu.Queue:
    """Stands for one of apexq's queues among Celery's, so that `-Q` and remote control apply to it.

    On Redis, a queue needs no setting up and costs nothing, so Celery reads its messages too.
    """
    kind = kombu.Queue if is_on_redis else _NotOnTheBroker
    return kind(name, kombu.Exchange(name), routing_key=name)


def pool_like(connect: Callable[[], Any], overrides: dict[str, Any]) -> Any:
    """A Redis pool, made as kombu makes one: with its TLS, credentials and Sentinels."""
    transport = connect().transport
    kombus = transport.Channel

    def parameters(channel: Any, asynchronous: bool = False) -> Any:
        return kombus._connparams(channel, asynchronous) | overrides

    return type("Channel", (kombus,), {"_connparams": parameters})(transport).pool


class _Channel(redis_transport.Channel):
    """It is kombu's own, unless its options name the keyspace of an app that is on a cluster.

    kombu's keys then get the app's hash tag, and its connections go to the owner of the app's slot.
    """

    def __init__(self, transport: Any, **kwargs: Any) -> None:
        broker = transport.client
        found = _keyspaces.get(broker.transport_options.get(_OPTION))
        is_the_store = found and (broker.hostname, broker.port) in found.address.hosts
        self._on_cluster = found if found and is_the_store and found.is_cluster(_TIMEOUT) else None
        if self._on_cluster:
            self.global_keyprefix = self._on_cluster.name(_TIMEOUT)
        super().__init__(transport, **kwargs)

    def _connparams(self, asynchronous: bool = False) -> dict[str, Any]:
        found: dict[str, Any] = super()._connparams(asynchronous)  # type: ignore[misc]
        if keyspace := self._on_cluster:
            found["connection_class"] = keyspace.following(found["connection_class"], _TIMEOUT)
        return found


def options_to_follow_the_slot(address: RedisAddress, app_name: str) -> dict[str, str]:
    """Transport options with which kombu also works if the Redis turns out to be a cluster.

    kombu has no transport for one. A new transport would need a URL that no monitor can read.
    """
    label = f"{app_name} at {address}"  # `celery inspect stats` shows it, so it has no password
    _keyspaces[label] = Keyspace(address, app_name)
    redis_transport.Transport.Channel = _Channel
    return {_OPTION: label}
