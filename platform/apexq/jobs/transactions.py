"""How a database's adapter puts a transaction into a step, so that the two commit together."""

from collections.abc import Callable, Hashable
from typing import Protocol, TypeVar


class DatabaseTransaction(Protocol):
    """It begins on first use, and again after each commit.

    If it `is_async`, then `flush`, `commit` and `close` are coroutine functions.
    """

    @property
    def database(self) -> str:
        """Its name in `app.databases`."""

    @property
    def is_async(self) -> bool: ...

    def is_in_use(self) -> bool:
        """True if the step has touched it since its last commit."""

    def has_run_statements(self) -> bool:
        """False if a library may merely have looked at its connection."""

    def can_hold_receipt(self) -> bool: ...

    def activity(self) -> object:
        """A value that changes whenever the step uses the transaction."""

    def flush(self, receipt: str | None) -> object:
        """Send all that is pending, and insert the receipt. Raises if it could not commit now."""

    def commit(self) -> object: ...

    def close(self) -> object:
        """Roll back whatever has not been committed."""


T = TypeVar("T", bound=DatabaseTransaction)


class StepTransactions(Protocol):
    @property
    def app_name(self) -> str: ...

    def join(self, key: Hashable, make: Callable[[], T]) -> T:
        """The step's transaction under this key. It is made at the first call."""

    def commit(self) -> None:
        """For a middleware, once the job's method has returned. Otherwise the step does this."""
