"""Copies an app's keys from one Redis to another, for a move or a restore.

It avoids DUMP, whose format an older server, or another kind, may not read.
"""

from collections.abc import Iterator
from itertools import chain, count, islice, takewhile
from typing import Any

import redis

from apexq.errors import InvalidState, StoreUnavailable
from apexq.store.closing import TAKEN_OVER
from apexq.store.connection import Connection

Command = tuple[Any, ...]

_PAGE = 500
_MOST_BYTES = 2**20  # in one transaction, unless a single command has more


def holds_app(connection: Connection) -> bool:
    return bool(connection.persist(lambda: _client(connection).exists(_state_key(connection))))


def holds_work(connection: Connection) -> bool:
    records = (b"job:*", b"trigger:*")
    keys = (_client(connection).scan_iter(_root(connection) + each, 10**5) for each in records)
    return holds_app(connection) and any(chain.from_iterable(keys))


def state_of(connection: Connection) -> str:
    return str(_client(connection).get(_state_key(connection)).decode())


def replace_keys(source: Connection, target: Connection, token: str) -> None:
    """All but the state. It writes only for as long as the target is closed under that token."""
    deletions = (("UNLINK", *keys) for keys in _pages_of_keys(target))
    try:
        for commands in _in_groups(chain(deletions, _copies(source, _root(target)))):
            with _client(target).pipeline() as transaction:
                transaction.watch(_state_key(target))
                if token.encode() not in (transaction.get(_state_key(target)) or b""):
                    raise redis.WatchError
                transaction.multi()
                for command in commands:
                    transaction.execute_command(*command)
                transaction.execute()
    except redis.WatchError:
        raise InvalidState(f"{TAKEN_OVER} Or the connection to {target.address} broke.") from None
    except redis.RedisError as error:
        # A pipeline's error begins with the command, and so with users' data.
        why = str(error).rpartition("caused error: ")[2].rstrip(".")
        raise StoreUnavailable(
            f"The copy to {target.address} failed: {why}. Fix that, and run it again."
        ) from None


def _copies(source: Connection, new_root: bytes) -> Iterator[Command]:
    reader, old_root = _client(source), _root(source)
    for keys in _pages_of_keys(source):
        # MGET gives None for a key that is not a string.
        for key, text in zip(keys, reader.mget(keys), strict=True):
            copy = new_root + key.removeprefix(old_root)
            if text is None:
                yield "UNLINK", copy  # SCAN may give a key twice
                command, items = _items(reader, key)
                yield from ((command, copy, *chain(*page)) for page in _pages(items))
            else:
                yield "SET", copy, text


def _items(reader: Any, key: bytes) -> tuple[str, Iterator[Command]]:
    """The command that fills such a key, and its arguments for each item."""
    match reader.type(key):
        case b"hash":
            return "HSET", reader.hscan_iter(key, count=_PAGE)
        case b"zset":
            scored = reader.zscan_iter(key, count=_PAGE, score_cast_func=bytes)
            return "ZADD", ((score, member) for member, score in scored)
        case b"set":
            return "SADD", zip(reader.sscan_iter(key, count=_PAGE))
    pages = (reader.lrange(key, first, first + _PAGE - 1) for first in count(0, _PAGE))
    return "RPUSH", zip(chain.from_iterable(takewhile(bool, pages)))


def _in_groups(commands: Iterator[Command]) -> Iterator[list[Command]]:
    group, size = list[Command](), 0
    for command in commands:
        group.append(command)
        if (size := size + sum(map(len, command))) > _MOST_BYTES:
            yield group
            group, size = [], 0
    yield group


def _pages_of_keys(connection: Connection) -> Iterator[list[bytes]]:
    keys = _client(connection).scan_iter(_root(connection) + b"*", _PAGE)
    state = _state_key(connection)
    return _pages(key for key in keys if key != state)


def _pages(items: Iterator[Any]) -> Iterator[list[Any]]:
    return iter(lambda: list(islice(items, _PAGE)), [])


def _root(connection: Connection) -> bytes:
    return connection.server.key("").encode()


def _state_key(connection: Connection) -> bytes:
    return _root(connection) + b"state"


def _client(connection: Connection) -> Any:
    return redis.Redis(connection_pool=connection.sockets.pool)
