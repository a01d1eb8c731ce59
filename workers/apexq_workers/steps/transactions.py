"""The database transactions of a step, and the two phases in which they commit with it.

platform/apexq/store/lua/features/receipts.lua explains the protocol.
"""

import asyncio
import math
import threading
from collections.abc import Callable, Hashable
from functools import partial
from typing import TypeVar, cast

from apexq import App, InvalidState, LimitExceeded
from apexq.databases.receipts import new_receipt
from apexq.jobs.transactions import DatabaseTransaction
from apexq.logs import EventLog
from apexq.store.connection import patience
from apexq.store.turns import Claim, Effects, Outcome
from apexq_workers.steps.plans import Plan

T = TypeVar("T", bound=DatabaseTransaction)

log = EventLog("apexq.worker")


class Transactions:
    def __init__(self, app: App, token: str, claim: Claim) -> None:
        self._app, self._token, self._claim = app, token, claim
        self._joined: dict[Hashable, DatabaseTransaction] = {}
        self._lock = threading.RLock()
        self._is_committing = False
        self.is_sealed = False  # the step's last commit has begun
        self.receipt: str | None = None  # that of the latest plan, if it has one

    def join(self, key: Hashable, make: Callable[[], T]) -> T:
        with self._lock:
            if self.is_sealed:
                raise InvalidState(
                    "The step has committed its transactions, so it can write no more. Put "
                    "atomic_step before any middleware that uses the database."
                )
            if key not in self._joined:
                self._joined[key] = make()
            return cast(T, self._joined[key])

    def activity(self) -> list[object]:
        return [each.activity() for each in self.in_use()]

    def plan(self, effects: Callable[[], Outcome | Effects]) -> Plan:
        """How to commit them, with the step's effects so far. It is empty if none is in use.

        One database has the receipt. The others commit before it, so a crash in between repeats
        their writes, and never loses them.
        """
        self.require_no_failed_commit()
        in_use = self.in_use()
        if len(in_use) > 1:
            places = {name: place for place, name in enumerate(self._app.databases)}
            in_use.sort(
                key=lambda each: (not each.has_run_statements(), places.get(each.database, 0))
            )
        holder = next((each for each in in_use if each.can_hold_receipt()), None)
        others = [each for each in in_use if each is not holder]
        self.receipt = receipt = new_receipt() if holder else None
        flushes = [partial(each.flush, None) for each in others]
        commits = [each.commit for each in others]
        if holder and receipt:
            flushes.append(partial(holder.flush, receipt))
            commits.append(holder.commit)

        def prepare() -> None:
            so_far = effects()
            self._is_committing = True
            if holder and receipt:
                self._prepare(receipt, holder.database, so_far)

        return [*flushes, prepare, *commits, self._note_committed] if in_use else []

    def require_no_failed_commit(self) -> None:
        if self._is_committing:
            raise InvalidState(
                "A commit to the database failed earlier in this step, and the job went on. Let "
                "the error of ctx.checkpoint end the step, so that a retry can resume it."
            )

    def closing_plan(self) -> Plan:
        """How to roll back what is left, and give the connections back."""
        with self._lock:
            self.is_sealed, joined, self._joined = True, self._joined, {}
        return [_closing(each) for each in joined.values()]

    def in_use(self) -> list[DatabaseTransaction]:
        return [each for each in list(self._joined.values()) if each.is_in_use()]

    def _prepare(self, receipt: str, database: str, effects: Outcome | Effects) -> None:
        try:
            with patience(math.inf):  # on any thread, since it must learn the answer
                self._app.store.turns.prepare(self._token, self._claim, receipt, database, effects)
        except (InvalidState, LimitExceeded):  # it was refused, so nothing has changed
            self._is_committing = False
            raise

    def _note_committed(self) -> None:
        self._is_committing = False


def _closing(transaction: DatabaseTransaction) -> Callable[[], object]:
    """A broken connection must not change how the step has ended."""

    def close() -> None:
        try:
            transaction.close()
        except Exception as error:
            log.failure("rollback.failed", error, database=transaction.database)

    async def close_async() -> None:
        try:
            await transaction.close()  # type: ignore[misc]
        except Exception as error:
            log.failure("rollback.failed", error, database=transaction.database)
        except asyncio.CancelledError:  # SQLAlchemy has then dropped the connection
            pass

    return close_async if transaction.is_async else close
