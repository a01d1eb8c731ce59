"""The one Redis that a test process shares among its harnesses."""

import atexit
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

from apexq.store import RedisAddress
from apexq.store.local_server import THROWAWAY, LocalServer

_free_databases = list(range(16))


@cache
def _server() -> LocalServer:
    cleanup = ExitStack()
    atexit.register(cleanup.close)
    directory = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="apexq-"))
    return cleanup.enter_context(LocalServer(Path(directory), options=THROWAWAY))


@contextmanager
def empty_database() -> Iterator[RedisAddress]:
    server, database = _server(), _free_databases.pop()
    try:
        yield RedisAddress.parse(f"redis://127.0.0.1:{server.port}/{database}")
    finally:
        server.erase(database)
        _free_databases.append(database)
