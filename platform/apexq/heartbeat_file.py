"""The file from which `apexq-probe` judges a beat or a worker, without importing the app."""

import logging
import time

from apexq.logs import EventLog
from apexq.settings.schema import Settings
from apexq.times import SECOND

log = EventLog("apexq")


class HeartbeatFile:
    """It holds two times: until when the process counts as live, and until when as ready."""

    def __init__(self, settings: Settings) -> None:
        self._path = settings.heartbeat_file
        # Long enough for a call to a Redis that hangs, which must not fail liveness.
        self._good_for = (settings.lease + 3 * settings.redis_timeout) / SECOND
        self._written: tuple[int, bool] | None = None

    def write(self, is_ready: bool) -> None:
        now = int(time.time())
        if self._path is None or self._written == (now, is_ready):
            return
        self._written, until = (now, is_ready), now + self._good_for
        draft = self._path.with_name(f"{self._path.name}.new")
        try:
            draft.write_text(f"{until} {until if is_ready else 0}\n")
            draft.replace(self._path)
        except OSError as error:
            log(logging.WARNING, "heartbeat_file.failed", error=str(error))
