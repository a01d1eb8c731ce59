"""Where an app's keys are. On a Redis Cluster they share one slot, whose owner can change."""

from collections import deque
from typing import Any

import redis
from redis.crc import key_slot
from redis.exceptions import AskError, ClusterDownError, TryAgainError

from apexq.errors import InvalidSettings
from apexq.store.address import Node, RedisAddress
from apexq.store.suitability import mode_in, read_info

# Older versions of redis-py leave the code in the message, and newer ones have a class for it.
_REDIRECTS = (AskError, ClusterDownError, TryAgainError)  # MOVED is an AskError
_REDIRECT_CODES = ("ASK ", "CLUSTERDOWN ", "MOVED ", "TRYAGAIN ")


class SlotUnavailable(redis.ConnectionError):
    """A new connection will find the slot's owner, once it has one again."""


class Keyspace:
    """It asks Redis on first use whether it is a cluster, so it can raise any of its errors."""

    def __init__(self, address: RedisAddress, app_name: str) -> None:
        self.address, self._app_name = address, app_name
        self._nodes = deque(address.hosts)
        self._is_cluster: bool | None = None if address.may_be_cluster else False

    def is_cluster(self, timeout: float) -> bool:
        if self._is_cluster is None:
            _, info = self._ask_next_node(timeout, "INFO", "server")
            is_cluster = mode_in(read_info(info.decode())) == "cluster"
            if len(self.address.hosts) > 1 and not is_cluster:
                raise InvalidSettings(
                    f"redis_url names several servers, but {self.address} is not a cluster. Name "
                    f"only the primary, or use sentinel://."
                )
            self._is_cluster = is_cluster
        return self._is_cluster

    def name(self, timeout: float) -> str:
        """What stands for the app in its keys. Braces make it the only part that picks the slot."""
        return f"{{{self._app_name}}}" if self.is_cluster(timeout) else self._app_name

    def pool(self, timeout: float) -> redis.ConnectionPool:
        pool = self.address.pool(timeout)
        if self.is_cluster(timeout):
            pool.connection_class = self.following(pool.connection_class, timeout)
        return pool

    def following(self, kind: Any, timeout: float) -> Any:
        """A subclass of this kind of connection, which goes to whichever node owns the slot."""
        keyspace = self

        class SlotConnection(kind):  # type: ignore[misc]
            def _connect(self) -> Any:
                self.host, self.port = keyspace._owner(timeout)
                return super()._connect()

            def read_response(self, *args: Any, **kwargs: Any) -> Any:
                try:
                    return super().read_response(*args, **kwargs)
                except redis.ResponseError as error:
                    if isinstance(error, _REDIRECTS) or str(error).startswith(_REDIRECT_CODES):
                        self.disconnect()
                        raise SlotUnavailable(f"Its slot is moving or down ({error})") from None
                    raise

        return SlotConnection

    def _owner(self, timeout: float) -> Node:
        (asked, _), ranges = self._ask_next_node(timeout, "CLUSTER", "SLOTS")
        slot, owner, found = key_slot(self._app_name.encode()), None, list(self.address.hosts)
        for first, last, *servers in ranges:
            # A node that does not know its own address leaves that empty.
            nodes = [(host.decode() if host else asked, port) for host, port, *_ in servers]
            owner = nodes[0] if first <= slot <= last else owner
            found += nodes
        if not owner:  # the node may have left the cluster, so the others are not forgotten
            raise SlotUnavailable(f"No node of the cluster serves slot {slot}")
        if set(found) != set(self._nodes):
            self._nodes = deque(dict.fromkeys(found))
        return owner

    def _ask_next_node(self, timeout: float, *command: str) -> tuple[Node, Any]:
        """Nodes take turns, because one that is cut off from the others gives a stale answer."""
        self._nodes.rotate(-1)
        failure: redis.RedisError = redis.ConnectionError()
        for node in self._nodes.copy():
            pool = self.address.pool(timeout if len(self._nodes) == 1 else min(timeout, 1), node)
            link: Any = pool.make_connection()
            try:
                link.send_command(*command)
                return node, link.read_response()
            except redis.AuthenticationError:
                raise
            except (redis.ConnectionError, redis.TimeoutError) as error:
                failure = error
            finally:
                link.disconnect()
        raise failure
