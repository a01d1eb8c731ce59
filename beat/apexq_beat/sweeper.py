"""A beat's work in one database: the outbox, the steps in doubt, and the old receipts.

Every beat does it, and repeats do no harm.
"""

import threading
import time

from apexq import App
from apexq.databases import outbox, receipts
from apexq.databases.adapter import OUTBOX, RECEIPTS, Adapter, Tables
from apexq.integrations.tracing import unrecorded
from apexq.logs import EventLog

log = EventLog("apexq.beat")

_SECONDS_BETWEEN = 1.0
_SECONDS_BETWEEN_TRIMS = 10


class Sweeper(threading.Thread):
    """Not a duty, since a database that hangs must not hold up the schedules."""

    def __init__(self, app: App, database: Adapter) -> None:
        super().__init__(name="apexq-sweeper", daemon=True)
        self._app, self._database = app, database
        self._writable: set[str] = set()
        self._trim_due = 0.0

    @classmethod
    def start_for(cls, app: App) -> None:
        app.import_jobs()
        for database in app.databases.values():
            cls(app, database).start()

    def run(self) -> None:
        """It keeps its connection until something fails."""
        while True:
            try:
                with unrecorded(), self._database.tables() as tables:
                    while True:
                        self._sweep(tables)
                        time.sleep(_SECONDS_BETWEEN)
            except Exception as error:
                log.failure("outbox.failed", error, database=self._database.name)
                time.sleep(_SECONDS_BETWEEN)

    def _sweep(self, tables: Tables) -> None:
        """The outbox comes last, since a full Redis refuses that and nothing else."""
        app, name = self._app, self._database.name
        receipts.resolve_doubts(app.store, name, tables)
        if time.monotonic() >= self._trim_due:
            unknown = {OUTBOX, RECEIPTS} - self._writable
            self._writable.update(filter(tables.is_writable, unknown))
            has_more = RECEIPTS in self._writable and receipts.trim(app.store, tables)
            self._trim_due = 0 if has_more else time.monotonic() + _SECONDS_BETWEEN_TRIMS
        if OUTBOX in self._writable:
            outbox.sweep(app, name, tables)
