"""Sends one command or script to Redis, once. It raises redis-py's errors."""

from collections.abc import Callable, Mapping, Sequence
from operator import methodcaller
from typing import Any

import hiredis
import redis
from pydantic_core import to_json
from redis.exceptions import NoPermissionError

from apexq.errors import UnsuitableStore
from apexq.store.cluster import Keyspace
from apexq.store.failures import is_unknown_command
from apexq.store.scripts import library
from apexq.store.sockets import Sockets

pack_command: Callable[[Any], bytes] = hiredis.pack_command

_read_reply = methodcaller("read_response")

# What a script is sent: its arguments as JSON, and then the rest that lua/entry.lua describes.
Arguments = Sequence[bytes | str]


class Server:
    def __init__(self, keyspace: Keyspace, timeout: float) -> None:
        self.keyspace, self.sockets = keyspace, Sockets(keyspace, timeout)
        self._timeout = timeout
        self._head: tuple[str, ...] = ()

    def key(self, name: str) -> str:
        return f"apexq:{self.keyspace.name(self._timeout)}:{name}"

    def send(self, *command: bytes | str) -> Any:
        return self.sockets.send(pack_command(command), _read_reply)

    def call(self, script: str, arguments: Arguments) -> Any:
        return self._send_script(self._pack(script, arguments), _read_reply)

    def call_and_wait(
        self, script: str, arguments: Arguments, replicas: int, milliseconds: int
    ) -> tuple[Any, int | None]:
        """Also returns how many replicas confirmed it, or None if the server forbids WAIT."""
        request = self._pack(script, arguments) + self._pack("setup/mark", plain({}))
        request += pack_command((b"WAIT", replicas, milliseconds))
        return self._send_script(request, _read_confirmed)  # type: ignore[no-any-return]

    def _pack(self, script: str, arguments: Arguments) -> bytes:
        self._head = self._head or self._keys_and_app()
        return pack_command((b"FCALL", library().functions[script], *self._head, *arguments))

    def _keys_and_app(self) -> tuple[str, ...]:
        """A cluster needs one key to find the slot.

        That key never exists. So while the slot migrates, Redis turns every script away, where one
        could otherwise fail halfway on a key that has already moved.
        """
        keys = [self.key("nothing")] if self.keyspace.is_cluster(self._timeout) else []
        return str(len(keys)), *keys, self.keyspace.name(self._timeout)

    def _send_script(self, request: bytes, read: Callable[[Any], Any]) -> Any:
        try:
            return self.sockets.send(request, read)
        except redis.ResponseError as error:
            if str(error) != "Function not found" and not is_unknown_command(error):
                raise
        try:
            self.send(b"FUNCTION", b"LOAD", b"REPLACE", library().stripped())
            return self.sockets.send(request, read)
        except redis.ResponseError as error:
            if not is_unknown_command(error):
                raise
        raise UnsuitableStore(
            f"Redis at {self.keyspace.address} is unsuitable. It lacks FUNCTION LOAD or FCALL; use "
            f"Redis 7.0 or later, or Valkey, on a service that allows them."
        )


def plain(args: Mapping[str, object]) -> Arguments:
    """For a setup script that goes by Redis's own clock."""
    return to_json(args), b"", b""


def _read_confirmed(link: Any) -> tuple[Any, int | None]:
    reply = link.read_response()
    link.read_response()  # This is the reply to the mark.
    try:
        return reply, int(link.read_response())
    except redis.ResponseError as error:
        # WAIT also fails on a server that has just become a replica. Then nothing was confirmed.
        is_forbidden = is_unknown_command(error) or isinstance(error, NoPermissionError)
        return reply, None if is_forbidden else 0
