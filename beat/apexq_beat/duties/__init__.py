"""What the beat that holds the lock does. Each duty does one page of work when it is run."""

from typing import Protocol

from apexq.store.upkeep import Tick


class Duty(Protocol):
    def run(self, tick: Tick) -> float:
        """Returns when it wants to run next, on the tick's clock: `tick.now` if it has more."""


class Routine:
    """A duty that looks for work at an interval, and goes on for as long as it finds more."""

    def __init__(self, interval: int) -> None:
        self._interval, self._ran_at = interval, 0

    def run(self, tick: Tick) -> float:
        is_resting = 0 <= tick.now - self._ran_at < self._interval
        if not is_resting:
            if self.do_page():
                return tick.now
            self._ran_at = tick.now
        return self._ran_at + self._interval

    def do_page(self) -> bool:
        """True if there may be more."""
        raise NotImplementedError
