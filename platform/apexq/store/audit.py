"""The audit trail: who changed what, and from where."""

import getpass
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypedDict

from pydantic_core import from_json

from apexq import names
from apexq.records import AuditEntry, AuditKind
from apexq.store.connection import Connection
from apexq.times import to_datetime

MOST_ENTRIES = 1000  # in each of the trail's two parts
_LONGEST_TEXT = 300
_operator = ContextVar[tuple[str | None, str | None]]("apexq.operator", default=(None, None))


class Entry(TypedDict):
    id: str
    action: str
    kind: AuditKind
    target: str
    detail: str
    who: str
    source: str


@contextmanager
def acting_as(who: str | None = None, source: str | None = None) -> Iterator[None]:
    """Say who makes the changes in a `with` block, for `app.audit`.

    ```python
    with acting_as("ann@example.com", source="the admin site"):
        app.abort(job_id)
    ```

    Args:
        who: The person or program. The default is the user of this process.
        source: Where the changes come from. The default is Python on this host.
    """
    token = _operator.set((who, source))
    try:
        yield
    finally:
        _operator.reset(token)


def entry(action: str, kind: AuditKind, target: str = "", detail: str = "") -> Entry:
    """For the script that makes the change. See core/audit.lua."""
    who, source = _operator.get()
    return Entry(
        id=names.new_id("aud"),
        action=action,
        kind=kind,
        target=_storable(target),
        detail=_storable(detail),
        who=_storable(who or _user()),
        source=_storable(source or f"Python on {socket.gethostname()}"),
    )


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user often has no name
        return f"user {os.getuid()}"


def _storable(text: object) -> str:
    return str(text)[:_LONGEST_TEXT].encode(errors="replace").decode()


class AuditStore:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def latest(self, count: int, kind: AuditKind | None, target: str | None) -> list[AuditEntry]:
        parts = ["jobs", "others"] if kind is None else ["jobs" if kind == "job" else "others"]
        to_read = MOST_ENTRIES if kind or target is not None else count
        found: list[tuple[int, list[str]]] = []
        for part in parts:
            flat = list(self._connection.query("audit", part=part, count=to_read)["entries"])
            found += zip(map(int, flat[1::2]), map(from_json, flat[::2]), strict=True)
        entries = (_entry(order, *fields[1:]) for order, fields in sorted(found, reverse=True))
        return [
            each for each in entries if kind in (None, each.kind) and target in (None, each.target)
        ][:count]


def _entry(order: int, *fields: str) -> AuditEntry:
    return AuditEntry(to_datetime(order // 1000), *fields)  # type: ignore[arg-type]
