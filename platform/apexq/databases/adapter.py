"""What apexq needs from one of the user's databases, apart from a step's transaction."""

from asyncio import AbstractEventLoop
from collections.abc import Sequence
from contextlib import AbstractContextManager
from datetime import datetime
from typing import Protocol

OUTBOX, RECEIPTS = "apexq_outbox", "apexq_receipts"

# By dialect, how to keep a transaction from waiting long for a lock. SQLite waits for 5 s.
SHORT_LOCK_WAIT = {
    "postgresql": "SET LOCAL lock_timeout = '100ms'",
    **dict.fromkeys(("mysql", "mariadb"), "SET SESSION innodb_lock_wait_timeout = 1"),
}


def has_undone_transaction(error: BaseException) -> bool:
    """After a deadlock, MySQL rolls the whole transaction back and lets its connection go on."""
    return error.args[:1] == (1213,)


class Tables(Protocol):
    """One app's rows. Each method is a transaction of its own, and each list is in order of id."""

    def is_writable(self, table: str) -> bool:
        """False if the table is missing, or is known to be on a read replica."""

    def unsent(self, after: int, limit: int) -> Sequence[tuple[int, str]]: ...

    def delete_unsent(self, ids: Sequence[int]) -> None: ...

    def backlog(self) -> tuple[int, datetime | None]:
        """How many rows the outbox has, and when the oldest was made."""

    def receipts(self, after: str, before: str, limit: int) -> Sequence[str]: ...

    def delete_receipts(self, ids: Sequence[str]) -> None: ...

    def has_committed(self, receipt: str) -> bool:
        """Inserts the receipt, and rolls back. Raises if its own transaction is still open.

        A SELECT would not do, since it cannot tell an open transaction from one that has failed.
        """


class Adapter(Protocol):
    @property
    def name(self) -> str:
        """The same in every process of the app."""

    def require_tables(self) -> None:
        """Raises InvalidSettings, with what to do, if steps would lack a table."""

    def on_loop(self, loop: AbstractEventLoop) -> AbstractContextManager[object]:
        """For the test kit: steps run on this loop meanwhile, and the test has another."""

    def tables(self) -> AbstractContextManager[Tables]:
        """For use on one thread. No connection stays open after the block."""
