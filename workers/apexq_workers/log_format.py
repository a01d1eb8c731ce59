"""Changes how a worker prints the records of apexq and of steps. Those of tasks stay as they are.

Only the formatters of Python and Celery are changed. Any other, such as one for JSON, has its own
way to escape text.
"""

import logging

from celery.app.log import TaskFormatter
from celery.utils.log import ColorFormatter

from apexq.logs import inert


class _Inert(logging.Formatter):
    """Escapes control characters and indents each further line, so no text can forge a record."""

    def format(self, record: logging.LogRecord) -> str:
        text = super().format(record)
        if not text.isprintable() and ("job_id" in vars(record) or record.name.startswith("apexq")):
            return inert(text).replace("\n", "\n    ")
        return text


# Celery's classes come first, so they add their colours after the text has been escaped.


class _WithJobId(ColorFormatter, _Inert):
    def formatMessage(self, record: logging.LogRecord) -> str:
        line, job_id = super().formatMessage(record), getattr(record, "job_id", None)
        return f"{line} job_id={job_id!r}" if job_id else line


class _ForTaskLoggers(TaskFormatter, _Inert):
    pass


_REPLACEMENTS: dict[type, type[logging.Formatter]] = {
    logging.Formatter: _Inert,
    ColorFormatter: _WithJobId,
    TaskFormatter: _ForTaskLoggers,
}


def install() -> None:
    for logger in (logging.root, *logging.root.manager.loggerDict.values()):
        for handler in getattr(logger, "handlers", ()):
            if replacement := _REPLACEMENTS.get(type(handler.formatter)):
                handler.formatter.__class__ = replacement
