"""Waits until a queue has work. See lua/core/wakes.lua."""

from collections.abc import Sequence

from apexq.store.connection import Connection
from apexq.store.server import Server

_WAIT_SECONDS = 1


class Wakes:
    """It blocks on a connection of its own."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._server = Server(connection.server.keyspace, connection.timeout / 2 + _WAIT_SECONDS)

    def take(self, queues: Sequence[str]) -> str | None:
        """The first of these queues that has a wake, or None if none gets one within a second."""
        return self._connection.persist(self._pop, queues)

    def pass_on(self, queue: str) -> None:
        """Leaves a wake for the other workers, if the queue still has work."""
        self._connection.transition("pass_on", queue=queue)

    def _pop(self, queues: Sequence[str]) -> str | None:
        prefix = self._server.key("wake:")
        popped = self._server.send("BRPOP", *(prefix + each for each in queues), f"{_WAIT_SECONDS}")
        return popped[0].decode().removeprefix(prefix) if popped else None
