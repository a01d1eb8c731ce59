"""The checkpoint that a batch's `start` yields among its records."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import NoReturn

from apexq.errors import InvalidJob

# Set while a `start` runs. It describes how far that has got, for each new Checkpoint.
describe_position: ContextVar[Callable[[], object] | None] = ContextVar(
    "apexq.position", default=None
)


class Checkpoint:
    """What a batch's `start` yields to save its progress, after the records that it covers.

    It commits those records, and otherwise works as `ctx.checkpoint` does. You may keep it in a
    buffer with the records, and yield it later.

    It is skipped if the step submits, counts or uses its database between making it and yielding
    it. It is also skipped if another thread made it. That loses progress, but never a record.

    Args:
        value: Plain JSON, which a later attempt finds in `ctx.resume_from`. `None` commits nothing.
    """

    __slots__ = ("position", "value")

    def __init__(self, value: object) -> None:
        describe = describe_position.get()
        self.value, self.position = value, describe and describe()

    def __repr__(self) -> str:
        return f"Checkpoint({self.value!r})"

    def __eq__(self, other: object) -> bool:
        return type(other) is Checkpoint and other.value == self.value

    def _refuse_reordering(self, *_: object) -> NoReturn:
        raise InvalidJob(
            "A Checkpoint was sorted or put into a set, so it would lose its place after the "
            "records that it covers. Reorder the records of each page before its Checkpoint."
        )

    __lt__ = __gt__ = __hash__ = _refuse_reordering
