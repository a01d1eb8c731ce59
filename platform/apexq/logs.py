"""Log lines of one shape: a stable event name, then key=value pairs."""

import logging

from apexq.errors import ApexqError


class EventLog:
    def __init__(self, name: str) -> None:
        self._logger = logging.getLogger(name)

    def __call__(self, level: int, event: str, /, **fields: object) -> None:
        self._emit(level, event, fields, None)

    def failure(self, event: str, error: Exception) -> None:
        """For a loop that goes on. Only an error that apexq did not foresee gets a traceback."""
        unforeseen = None if isinstance(error, ApexqError) else error
        self._emit(logging.WARNING, event, {"error": str(error)}, unforeseen)

    def _emit(
        self, level: int, event: str, fields: dict[str, object], trace: Exception | None
    ) -> None:
        if self._logger.isEnabledFor(level):
            # repr keeps a line break or an escape sequence in users' text from forging a line.
            pairs = "".join(f" {key}={value!r}" for key, value in fields.items())
            extra = {"event": event, "apexq": fields}
            self._logger.log(level, "event=%s%s", event, pairs, extra=extra, exc_info=trace)
