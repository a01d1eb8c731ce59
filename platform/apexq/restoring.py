"""Brings an app into its Redis: from a backup, or from the Redis in which it has run so far."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from apexq import upgrading
from apexq.app import App
from apexq.errors import InvalidJob, InvalidState, NotFound
from apexq.store import Connection, RedisAddress, Store, copying
from apexq.store.local_server import LocalServer

_UNFINISHED = "A move or a restore into it has not finished. If that was interrupted, run it again."
_PATIENCE_SECONDS = 60
_DATABASES = 256


def move(app: App, url: str) -> None:
    """The old Redis stays closed, so that a process which still uses it can do no harm."""
    source, target = _connect(app, RedisAddress.parse(url)), _connect(app, app.address)
    if not copying.holds_app(source):
        raise NotFound(f"Redis at {source.address} holds no app named {app.name!r}.")
    old, new = source.seed(), target.seed()
    moved = f"It has moved to {target.address}. Set redis_url to that."
    if old["born"] == new["born"] and "closed" not in new:
        raise InvalidState(
            f"redis_url has this data already, at {target.address}. Set it to the new Redis, and "
            f"give the old one to --from."
        )
    if (old.get("closed"), new.get("closed")) != (moved, _UNFINISHED):  # unless it was interrupted
        source.check()
    copying.close(target, _UNFINISHED, is_to_be_replaced=True)
    state = copying.close(source, moved)
    try:
        copying.replace_keys(source, target)
    except BaseException:
        copying.reopen(source)
        raise
    _arrive(app, target, state, is_restore=False)


def restore(app: App, backup: Path | None) -> None:
    """Without a file, the app's Redis has itself been restored, as by a cloud's snapshot."""
    target = _connect(app, app.address)
    if backup:
        with _opened(app, backup) as source:
            upgrading.finish(Store(source), app.settings.lease)
            state = copying.reopen(source)
            copying.close(target, _UNFINISHED, is_to_be_replaced=True)
            copying.replace_keys(source, target)
    elif not copying.holds_app(target):
        raise NotFound(f"Redis at {target.address} holds no app named {app.name!r}. Give a file.")
    else:
        upgrading.finish(Store(target), app.settings.lease)
        state = copying.close(target, "It is being restored.")
    _arrive(app, target, state, is_restore=True)


def _arrive(app: App, target: Connection, state: str, is_restore: bool) -> None:
    copying.arrive(target, state, app.settings.lease, is_restore)
    upgrading.finish(Store(target), app.settings.lease)


@contextmanager
def _opened(app: App, backup: Path) -> Iterator[Connection]:
    with backup.open("rb") as file:
        if not file.read(6).startswith((b"REDIS", b"VALKEY")):
            raise InvalidJob(
                f"{backup} is not a snapshot of Redis; expected a file such as dump.rdb, not "
                f"compressed. `redis-cli --rdb FILE` makes one."
            )
    with tempfile.TemporaryDirectory(prefix="apexq-restore-") as folder:
        shutil.copyfile(backup, Path(folder, "dump.rdb"))
        with LocalServer(Path(folder), options=["--databases", str(_DATABASES)]) as server:
            yield _find_app(app, backup, RedisAddress.parse(server.url))


def _find_app(app: App, backup: Path, address: RedisAddress) -> Connection:
    """A cluster has the app's name in braces."""
    places = [(number, app.name) for number in range(_DATABASES)] + [(0, f"{{{app.name}}}")]
    found = {}
    for number, name in places:
        connection = _connect(app, replace(address, database=number), name)
        if copying.holds_app(connection):
            found[number] = connection
    if not found:
        raise NotFound(f"{backup} holds no app named {app.name!r}.")
    if len(found) > 1 and app.address.database not in found:
        raise InvalidState(
            f"{backup} holds {app.name!r} in the databases {', '.join(map(str, found))}. Give "
            f"redis_url the number of the one to restore."
        )
    return found.get(app.address.database) or next(iter(found.values()))


def _connect(app: App, address: RedisAddress, name: str | None = None) -> Connection:
    return Connection(name or app.name, address, _PATIENCE_SECONDS, app.settings.limits)
