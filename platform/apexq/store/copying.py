"""Copies an app from one Redis to another, for a move or a restore."""

from collections.abc import Iterator
from itertools import count, islice
from typing import Any

import redis

from apexq.errors import InvalidState, StoreUnavailable
from apexq.store.connection import Connection

_PAGE = 500


def close(connection: Connection, reason: str, is_to_be_replaced: bool = False) -> str:
    """Refuses every caller from now on, with that reason. Returns the stored state."""
    if "closed" not in connection.seed():
        connection.check()
    reply = connection.setup("close", True, reason=reason, is_to_be_replaced=is_to_be_replaced)
    where = f"{connection.app_name!r} in Redis at {connection.address}"
    if "process" in reply:
        raise InvalidState(
            f"{reply['process']} is running for {where}. Stop all of its workers and beats first. "
            f"One that was killed counts as running for up to a minute."
        )
    if "refused" in reply:
        raise InvalidState(
            f"There are jobs or schedules of {where} already, which would be lost. Set redis_url "
            f"to another Redis or another database number."
        )
    return str(reply["state"])


def reopen(connection: Connection) -> str:
    """Returns the stored state."""
    return str(connection.setup("close", True)["state"])


def arrive(connection: Connection, state: str, lease: int, is_restore: bool) -> None:
    connection.setup("arrive", True, state=state, lease=lease, is_restore=is_restore)
    connection.born = None  # it is now that of the store which has arrived


def holds_app(connection: Connection) -> bool:
    return bool(
        connection.persist(lambda: _client(connection).exists(_root(connection) + b"state"))
    )


def replace_keys(source: Connection, target: Connection) -> None:
    """All but the state. It avoids DUMP, whose format an older or another server may not read."""
    reader, writer = _client(source), _client(target).pipeline(transaction=False)
    try:
        old_root, new_root = _root(source), _root(target)
        for keys in _pages_of_keys(target):
            writer.unlink(*keys).execute()
        for keys in _pages_of_keys(source):
            # MGET gives None for a key that is not a string.
            for key, text in zip(keys, reader.mget(keys), strict=True):
                copy = new_root + key.removeprefix(old_root)
                if text is None:
                    _copy_collection(reader, key, writer, copy)
                else:
                    writer.set(copy, text)
            writer.execute()
    except redis.RedisError as error:
        # A pipeline's error begins with the command, and so with users' data.
        why = str(error).rpartition("caused error: ")[2]
        raise StoreUnavailable(
            f"The copy to {target.address} failed: {why}. Mend that, and run it again."
        ) from None


def _copy_collection(reader: Any, key: bytes, writer: Any, copy: bytes) -> None:
    writer.unlink(copy)  # SCAN may give a key twice
    kind = reader.type(key)
    scans = {b"hash": reader.hscan_iter, b"zset": reader.zscan_iter, b"set": reader.sscan_iter}
    items = scans[kind](key, count=_PAGE) if kind in scans else _list_items(reader, key)
    for number, page in enumerate(_pages(items)):
        if kind == b"hash":
            writer.hset(copy, mapping=dict(page))
        elif kind == b"zset":
            writer.zadd(copy, dict(page))
        else:
            writer.execute_command("SADD" if kind == b"set" else "RPUSH", copy, *page)
        if number:  # a large key must not pile up in this process
            writer.execute()


def _list_items(reader: Any, key: bytes) -> Iterator[bytes]:
    for first in count(0, _PAGE):
        yield from (page := reader.lrange(key, first, first + _PAGE - 1))
        if len(page) < _PAGE:
            return


def _pages_of_keys(connection: Connection) -> Iterator[list[bytes]]:
    root = _root(connection)
    keys = _client(connection).scan_iter(root + b"*", _PAGE)
    return _pages(key for key in keys if key != root + b"state")


def _pages(items: Iterator[Any]) -> Iterator[list[Any]]:
    return iter(lambda: list(islice(items, _PAGE)), [])


def _root(connection: Connection) -> bytes:
    return connection.server.key("").encode()


def _client(connection: Connection) -> Any:
    return redis.Redis(connection_pool=connection.sockets.pool)
