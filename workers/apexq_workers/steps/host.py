"""What a step needs from the worker around it. The prefork and wide workers each have a host."""

from asyncio import AbstractEventLoop
from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any, Protocol, TypeVar

from apexq.jobs.definitions import Definition

T = TypeVar("T")
S = TypeVar("S", contravariant=True)


class Listener(Protocol):
    """It is called with the Step, in that step's own context."""

    def began(self, step: Any) -> None: ...
    def ended(self, step: Any) -> None: ...


class Host(Protocol[S]):
    """`S` is the step's scope."""

    @property
    def is_wide(self) -> bool:
        """True if steps share the process. Its event loop then has a thread of its own."""

    @property
    def is_stopping(self) -> bool:
        """True once the worker has been told to stop."""

    @property
    def redis_threads(self) -> Executor | None:
        """Where coroutines wait for Redis; None for the loop's own executor."""

    @property
    def listener(self) -> Listener | None: ...

    def event_loop(self) -> AbstractEventLoop: ...

    def run(self, scope: S, definition: Definition, work: Callable[[], T]) -> T:
        """Calls `work` on this thread, in such a way that the step can be interrupted."""

    def usage(self) -> tuple[float | None, int | None]:
        """The CPU seconds and the bytes that the running step has used, if those can be known."""

    def check_limits(self) -> None:
        """Stops the running step if it has passed a governor limit."""

    def is_told_to_exit(self) -> bool:
        """True if a signal is ending this process, so that what a step raises is not its fault."""
