"""The open connections of one process to Redis."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import cycle
from typing import Any, TypeVar

import redis

from apexq.store.cluster import Keyspace

T = TypeVar("T")


class Sockets:
    """It is safe across threads and forks, and connects on first use.

    Idle connections are kept in a plain list, because taking them from redis-py's pool adds a fifth
    to the time of a submit.
    """

    def __init__(self, keyspace: Keyspace, timeout: float) -> None:
        self._keyspace, self._timeout = keyspace, timeout
        self._pool: redis.ConnectionPool | None = None
        self._idle: list[Any] = []
        self._locks: Iterator[threading.Lock] | None = None
        self._timeouts = 0
        self._pid = os.getpid()

    @property
    def pool(self) -> redis.ConnectionPool:
        """The pool that makes new connections.

        Creating it may wait for Redis. It is not a `cached_property`, because on Python 3.11 that
        would hold a lock during the wait.
        """
        self._pool = self._pool or self._keyspace.pool(self._timeout)
        return self._pool

    def limit_to(self, count: int) -> None:
        """From here on, all threads take turns at so many connections.

        Each has a lock. A semaphore would lose a permit whenever a step's timeout interrupted its
        thread at the wrong moment.
        """
        self._locks = cycle([threading.Lock() for _ in range(count)])

    def send(self, request: bytes, read: Callable[[Any], T]) -> T:
        """Sends packed commands. `read` gets redis-py's connection, and reads all their replies."""
        if self._pid != os.getpid():
            self._idle, self._locks, self._pid = [], None, os.getpid()
        if self._locks is None:
            return self._send(request, read)
        timeouts_before = self._timeouts
        with next(self._locks):
            if self._timeouts != timeouts_before:  # or each waiting thread would time out in turn
                raise redis.TimeoutError("Timeout while waiting for a connection")
            try:
                return self._send(request, read)
            except redis.TimeoutError:
                self._timeouts += 1
                raise

    def close(self) -> None:
        """Close the idle connections, so that later calls open new ones.

        A connection that is in use is returned to the old list, so it is not reused either.
        """
        idle, self._idle = self._idle, []
        with suppress(IndexError):  # Another thread may take the last connection first.
            while True:
                idle.pop().disconnect()

    def _send(self, request: bytes, read: Callable[[Any], T]) -> T:
        idle = self._idle
        try:
            link: Any = idle.pop()
        except IndexError:
            link = self.pool.make_connection()
            link.connect()  # Only an explicit connect asks the Sentinels where the primary is.
        try:
            link.send_packed_command([request], False)
            reply = read(link)
        except BaseException:
            # A step's timeout can interrupt between the send and the read. If the connection were
            # reused, the next caller would read this command's reply.
            link.disconnect()
            # The idle connections are probably broken too, and each would waste an attempt.
            self.close()
            raise
        idle.append(link)
        return reply
