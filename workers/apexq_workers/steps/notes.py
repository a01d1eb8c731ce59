"""`ctx.log` and `ctx.progress`. What a step says goes to the store each second, and as it ends."""

import logging
import threading
from collections import deque
from contextlib import suppress
from datetime import UTC, datetime

from apexq import ApexqError
from apexq.records import Progress
from apexq.store import Store
from apexq.store.connection import patience
from apexq.store.turns import Claim, StepNotes
from apexq_workers.steps.failures import storable
from apexq_workers.ticker import Ticker

_MOST_LINES = 200
_LONGEST_LINE = 2000
_KEPT_AT_EACH_END = 975
_JOBS_LOGGER = logging.getLogger("apexq.job")
_sender = Ticker("apexq-notes", 1.0)


class Notes(logging.Handler):
    """It keeps each line until the store is known to have it."""

    def __init__(self, store: Store, token: str, claim: Claim) -> None:
        super().__init__(logging.INFO)
        self.logger = _StepsLogger(f"{_JOBS_LOGGER.name}.{claim.name}", self)
        self.progress: Progress | None = None
        self._store, self._token, self._claim = store, token, claim
        self._lines: deque[tuple[int, str]] = deque(maxlen=_MOST_LINES)
        self._numbering = threading.Lock()
        self._logged = 0
        self._sent: tuple[int, Progress | None] = (0, None)

    def createLock(self) -> None:
        """A timeout could strike between logging's `acquire` and its `try`."""
        self.lock = None

    def handle(self, record: logging.LogRecord) -> bool:
        try:
            line = self._line(record)
        except Exception:
            self.handleError(record)
            return False
        with self._numbering:
            self._logged += 1
            self._lines.append((self._logged, line))
        return True

    def unsent(self) -> StepNotes:
        held = self._lines.copy()
        notes = StepNotes(
            attempt=self._claim.attempt,
            logged=held[-1][0] if held else 0,
            lines=[line for number, line in held if number > self._sent[0]],
        )
        if progress := self.progress:
            notes["progress"] = progress if progress.total is not None else progress[:1]  # type: ignore[typeddict-item]
        return notes

    def keep_sending(self) -> None:
        _sender.add(self._send_news)

    def stop_sending(self) -> None:
        _sender.discard(self._send_news)

    def _send_news(self) -> None:
        if (self._logged, progress := self.progress) != self._sent:
            notes = self.unsent()
            with patience(0), suppress(ApexqError):
                self._store.turns.note(self._token, self._claim, notes)
                self._sent = notes["logged"], progress

    def _line(self, record: logging.LogRecord) -> str:
        text = storable(self.format(record)).replace("\n", "\n    ")  # so that none forges a line
        if len(text) > _LONGEST_LINE:  # a traceback ends with what matters most
            cut = f" [… {len(text) - 2 * _KEPT_AT_EACH_END:,} characters left out …] "
            text = text[:_KEPT_AT_EACH_END] + cut + text[-_KEPT_AT_EACH_END:]
        step = f"chunk {self._claim.chunk}: " if self._claim.chunk else ""
        at = datetime.fromtimestamp(record.created, UTC)
        return f"{at:%Y-%m-%dT%H:%M:%SZ} {record.levelname} {step}{text}"


class _StepsLogger(logging.Logger):
    """It keeps INFO whatever the worker's level, and passes on only what that level allows."""

    def __init__(self, name: str, notes: Notes) -> None:
        super().__init__(name, min(logging.INFO, _JOBS_LOGGER.getEffectiveLevel()))
        self.addHandler(notes)

    def isEnabledFor(self, level: int) -> bool:
        return level >= self.level  # logging would cache it, and not know when to forget

    def callHandlers(self, record: logging.LogRecord) -> None:
        super().callHandlers(record)
        if _JOBS_LOGGER.isEnabledFor(record.levelno):
            _JOBS_LOGGER.handle(record)
