"""An exception as the store keeps it."""

import traceback
from pathlib import Path
from typing import Any

from apexq.jobs.definitions import Definition
from apexq.store.turns import Failure, Outcome

_OWN_CODE = str(Path(__file__).parents[1])


class _EndingAtCleanExit:
    """Swallows sys.exit(0), in which a click command ends, for one."""

    def __enter__(self) -> None: ...

    def __exit__(self, kind: object, error: Any, _: object) -> bool:
        return kind is SystemExit and error.code in (0, None)


ending_at_clean_exit = _EndingAtCleanExit()


def printable(error: BaseException) -> BaseException:
    """The error or, if Python cannot print it, as when its `__getattr__` raises, a stand-in."""
    try:
        traceback.TracebackException.from_exception(error)
    except Exception:
        return stand_in(error, *error.args)
    return error


def stand_in(error: BaseException, *args: object) -> BaseException:
    """A plain exception with the error's traceback, whose class has the same name."""
    kind = type(error)
    names = {"__module__": kind.__module__, "__qualname__": kind.__qualname__}
    plain: type[Exception] = type(kind.__name__, (Exception,), names)
    return plain(*args).with_traceback(error.__traceback__)


def failure(error: BaseException) -> Failure:
    summary = traceback.TracebackException.from_exception(printable(error))
    while len(summary.stack) > 1 and summary.stack[0].filename.startswith(_OWN_CODE):
        del summary.stack[0]
    return {
        "type": storable(type(error).__name__),
        "type_path": storable(f"{type(error).__module__}.{type(error).__qualname__}"),
        "message": storable(str(summary)[:2000]),
        "traceback": storable("".join(summary.format())[-16_000:]),
    }


def failure_to_stop(cause: BaseException, definition: Definition) -> Outcome:
    """The outcome of a step that was stopped for `cause`, and ended only with its process."""
    message = f"{cause} Its process was ended, since it or something that it started went on."
    error = Failure(type=type(cause).__name__, message=message, traceback="")
    return {"outcome": "error", "error": error, "final": not definition.is_worth_retrying(cause)}


def storable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
