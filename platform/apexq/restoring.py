"""Brings an app into its Redis: from a backup, or from the Redis in which it has run so far."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from apexq import names, upgrading
from apexq.app import App
from apexq.errors import (
    ApexqError,
    InvalidJob,
    InvalidState,
    NotFound,
    StoreUnavailable,
    UpgradePending,
)
from apexq.store import Connection, RedisAddress, Store, copying
from apexq.store.closing import Closing
from apexq.store.local_server import LocalServer

_UNFINISHED = "A move or a restore into it has not finished. If that was interrupted, run it again."
_PATIENCE_SECONDS = 60
_DATABASES = 256


def move(app: App, url: str) -> None:
    """The old Redis stays closed, so that a process which still uses it can do no harm."""
    token = names.new_id("move")
    target = Closing(_connect(app, app.address), token)
    source = Closing(_connect_to_source(app, url), token)
    old, new = source.found(), target.found()
    if old["born"] == new["born"] and new["stage"] in ("open", old["stage"]):
        raise InvalidState(
            f"Nothing was moved, because redis_url ({app.address}) is that same Redis, or holds an "
            f"earlier or a later copy of it. Set redis_url to an empty Redis or database."
        )
    leaving = "It is being moved. If that was interrupted, run `apexq move` again."
    left = f"It has moved to {app.address}. Set redis_url to that."
    if (old.get("reason"), new["stage"]) == (left, "filling"):  # interrupted just before its end
        state = source.close("left", left, ["left"])
        _fill(target, source.connection)
    else:
        state = source.close("leaving", leaving, ["open", "leaving"])
        try:
            _fill(target, source.connection)
        except BaseException:
            with suppress(ApexqError):
                source.reopen()
            raise
        source.close("left", left)
    _arrive(app, target, state, is_restore=False)


def restore(app: App, backup: Path | None) -> None:
    """Without a file, the app's Redis has itself been restored, as by a cloud's snapshot."""
    target = Closing(_connect(app, app.address), names.new_id("restore"))
    restoring = "It is being restored. If that was interrupted, run `apexq restore` again."
    if backup:
        with _opened(app, backup) as source:
            upgrading.finish(Store(source), app.settings.lease)
            if source.seed().get("closed", {}).get("stage") == "filling":
                raise InvalidState(f"{backup} was made in the middle of a move or a restore.")
            state = copying.state_of(source)
            target.found()
            _fill(target, source)
    else:
        _require_app(target.connection, "Give the file of a backup.")
        upgrading.finish(Store(target.connection), app.settings.lease)
        state = target.close("restoring", restoring, ["open", "restoring"])
    _arrive(app, target, state, is_restore=True)


def _connect_to_source(app: App, url: str) -> Connection:
    try:
        connection = _connect(app, RedisAddress.parse(url))
        _require_app(connection, "Check --from.")
    except ApexqError as error:  # the store's messages assume that a URL comes from the settings
        raise type(error)(str(error).replace("redis_url", "--from")) from None
    # An upgrade cannot be undone, and a move that fails must leave the old Redis as it was.
    if (found := connection.seed())["format"] < found["supported"]:
        raise UpgradePending(
            f"Redis at {connection.address} holds {app.name!r} in format {found['format']}, of an "
            f"earlier release. Upgrade it before you move it: run a beat of this release once, "
            f"with redis_url set to that Redis."
        )
    return connection


def _require_app(connection: Connection, advice: str) -> None:
    if not copying.holds_app(connection):
        raise NotFound(
            f"Redis at {connection.address} holds no app named {connection.app_name!r}. {advice}"
        )


def _fill(target: Closing, source: Connection) -> None:
    target.close("filling", _UNFINISHED, ["open", "filling", "left"])
    copying.replace_keys(source, target.connection, target.token)


def _arrive(app: App, target: Closing, state: str, is_restore: bool) -> None:
    target.arrive(state, app.settings.lease, is_restore)
    upgrading.finish(Store(target.connection), app.settings.lease)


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
        try:
            server = LocalServer(Path(folder), options=["--databases", str(_DATABASES)]).start()
        except StoreUnavailable as error:
            raise InvalidJob(
                f"{backup} cannot be loaded. It may be cut short, or be from a newer Redis than "
                f"this machine has. {error}"
            ) from None
        try:
            yield _find_app(app, backup, RedisAddress.parse(server.url))
        finally:
            server.stop()


def _find_app(app: App, backup: Path, address: RedisAddress) -> Connection:
    """A cluster has the app's name in braces."""
    places = [(number, app.name) for number in range(_DATABASES)] + [(0, f"{{{app.name}}}")]
    found = {}
    for number, name in places:
        connection = _connect(app, replace(address, database=number), name)
        if copying.holds_work(connection):  # one stray read makes an empty app
            found[number] = connection
    if not found:
        raise NotFound(f"{backup} holds no job or schedule of an app named {app.name!r}.")
    if len(found) > 1 and app.address.database not in found:
        raise InvalidState(
            f"{backup} holds {app.name!r} in the databases {', '.join(map(str, found))}. Give "
            f"redis_url the number of the one to restore."
        )
    return found.get(app.address.database) or next(iter(found.values()))


def _connect(app: App, address: RedisAddress, name: str | None = None) -> Connection:
    return Connection(name or app.name, address, _PATIENCE_SECONDS, app.settings.limits)
