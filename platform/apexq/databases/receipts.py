"""A receipt is a row that a step adds to its transaction, so it exists if that has committed.

store/lua/features/receipts.lua explains how steps use it. This is the part that beats play.
"""

import logging
import os
import time

from apexq.databases.adapter import Tables
from apexq.logs import EventLog
from apexq.store import Store

log = EventLog("apexq.beat")

# A row that Redis no longer needs stays this long, in case a failover loses Redis's last writes.
KEPT_SECONDS = 60
_PAGE = 500
_SECONDS_FOR_A_ROUND = 2


def new_receipt() -> str:
    """It begins with the time, so that old rows can be found by their id."""
    return _time_prefix(time.time()) + os.urandom(10).hex()


def resolve_doubts(store: Store, database: str, tables: Tables) -> None:
    """Tells Redis whether the transactions of steps in doubt committed."""
    give_up_at = time.monotonic() + _SECONDS_FOR_A_ROUND
    for receipt in store.receipts.in_doubt(database):
        try:
            is_committed = tables.has_committed(receipt)
        except Exception as error:  # each driver has its own, for a lock that it did not get
            log(logging.WARNING, "step.in_doubt", database=database, error=str(error))
        else:
            if job_id := store.receipts.resolve(receipt, is_committed):
                log(logging.INFO, "step.resolved", job_id=job_id, committed=is_committed)
        if time.monotonic() > give_up_at:
            break


def trim(store: Store, tables: Tables) -> bool:
    """Deletes old rows for a moment. True if there may be more.

    A step prepares before it commits. So Redis knows of any row that can be read here.
    """
    give_up_at = time.monotonic() + _SECONDS_FOR_A_ROUND
    after, before = "", _time_prefix(time.time() - KEPT_SECONDS)
    while page := tables.receipts(after, before, _PAGE):
        needed, after = store.receipts.needed(page), page[-1]
        tables.delete_receipts([each for each in page if each not in needed])
        if time.monotonic() > give_up_at:
            return True
    return False


def _time_prefix(seconds: float) -> str:
    return f"{int(seconds * 1000):012x}"
