"""Makes room among a worker's processes for a suspected crasher. crashers.py has the rule."""

import logging
import time

from apexq import App
from apexq.logs import EventLog
from apexq.store.turns import Claim
from apexq_workers import crashers
from apexq_workers.prefork.table import TurnTable

log = EventLog("apexq.worker")


class Isolation:
    def __init__(self, app: App, table: TurnTable, row: int, token: str) -> None:
        self._app, self._table, self._row, self._token = app, table, row, token
        self._ends_at: float | None = None
        self._is_alone = False

    def begin(self, claim: Claim, concurrency: int) -> bool:
        """Waits for room. False if the step should go back, because this worker has none."""
        table, most = self._table, crashers.most_at_once(claim, concurrency)
        seconds = crashers.seconds_allowed(claim, self._app.settings.lease)
        give_up_at = time.monotonic() + seconds
        table.limit_turns(self._row, most)
        while not (has_room := table.count_turns() <= most) and time.monotonic() < give_up_at:
            if table.is_stopping or table.is_outranked(self._row):
                self.end()
                return False
            time.sleep(0.02)
        self._is_alone = has_room and most == 1
        if self._is_alone:
            self._app.store.turns.set_alone(self._token, True)
        log(logging.WARNING, "step.isolated", job_id=claim.job_id, at_once=most)
        self._ends_at = time.monotonic() + seconds
        return True

    def end_if_due(self) -> None:
        if self._ends_at is not None and time.monotonic() > self._ends_at:
            if self._is_alone:
                self._app.store.turns.set_alone(self._token, False)
            self.end()

    def end(self) -> None:
        self._ends_at, self._is_alone = None, False
        self._table.limit_turns(self._row, None)
