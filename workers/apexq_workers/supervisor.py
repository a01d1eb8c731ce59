"""What the heartbeat, remote control and shutdown need from a worker, whichever kind it is."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from apexq.store.turns import Renewal


class RunningStep(NamedTuple):
    task_id: str
    name: str
    queue: str
    pid: int
    began: float  # by the monotonic clock


class Supervisor(Protocol):
    @property
    def is_stopping(self) -> bool: ...

    def start(self) -> None: ...

    def on_wake(self, queue: str, pass_on: Callable[[], None]) -> None:
        """Takes work from the queue. `pass_on` leaves a wake for the other workers."""

    def on_pool_reset(self) -> None:
        """Celery has set up its event loop anew, having lost its broker."""

    def tokens(self) -> list[str]:
        """Those of the leases that are to be renewed."""

    def act_on(self, renewal: Renewal) -> None:
        """Stops the steps that have lost their lease or were aborted with `stop`."""

    def is_ignoring_wakes(self) -> bool:
        """True if it has taken no wake since it was last asked, though it has room for one."""

    def running_steps(self) -> list[RunningStep]: ...

    def stop_claiming(self) -> None:
        """A signal's handler may call this."""

    def shut_down(self, is_cold: bool) -> None:
        """Called before Celery stops its pool. A cold shutdown does not wait for running steps."""
