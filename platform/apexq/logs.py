"""Log lines of one shape: a stable event name, then key=value pairs."""

import logging
from collections.abc import Mapping

from apexq.errors import ApexqError


def inert(text: str) -> str:
    """With each control character but the line break written out, as in a string's repr."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


class EventLog:
    def __init__(self, name: str) -> None:
        self._logger = logging.getLogger(name)
        self.is_enabled_for = self._logger.isEnabledFor

    def __call__(self, level: int, event: str, /, **fields: object) -> None:
        self.with_trace(level, event, fields, None)

    def failure(self, event: str, error: Exception, **fields: object) -> None:
        """For a loop that goes on. Only an error that apexq did not foresee gets a traceback."""
        unforeseen = None if isinstance(error, ApexqError) else error
        self.with_trace(logging.WARNING, event, {**fields, "error": str(error)}, unforeseen)

    def with_trace(
        self, level: int, event: str, fields: Mapping[str, object], trace: BaseException | None
    ) -> None:
        if self.is_enabled_for(level):
            # repr keeps a line break or an escape sequence in users' text from forging a line.
            pairs = "".join(f" {key}={value!r}" for key, value in fields.items())
            extra = {"event": event, "apexq": fields}
            self._logger.log(level, "event=%s%s", event, pairs, extra=extra, exc_info=trace)
