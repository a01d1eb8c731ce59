"""Stops a step that is past its timeout. The heartbeat kills one that this cannot stop."""

import _signal as signal  # type: ignore[import-not-found]
import threading
from types import FrameType

from apexq.jobs.context import StepTimeout
from apexq.times import SECOND, format_duration

# `signal` wraps `_signal` only to make enums of its results, which would cost a tenth of a step.
_REPEAT_SECONDS = 1.0


class TimeLimit:
    """Raises StepTimeout inside; if that is swallowed, again every second, and on leaving."""

    def __init__(self, milliseconds: int) -> None:
        self._milliseconds = milliseconds
        self._is_armed = self._has_expired = False

    def __enter__(self) -> None:
        # Only the test kit can be on another thread, where Python delivers no signals.
        self._is_armed = threading.current_thread() is threading.main_thread()
        if self._is_armed:
            self._outer_handler = signal.signal(signal.SIGALRM, self._expire)
            seconds = self._milliseconds / SECOND
            self._outer_timer = signal.setitimer(signal.ITIMER_REAL, seconds, _REPEAT_SECONDS)

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.disarm()
        if self._has_expired and kind is not StepTimeout:
            raise self._timeout()

    def disarm(self) -> None:
        if self._is_armed:
            self._is_armed = False
            signal.setitimer(signal.ITIMER_REAL, *self._outer_timer)
            signal.signal(signal.SIGALRM, self._outer_handler)

    def _expire(self, number: int, frame: FrameType | None) -> None:
        if self._is_armed:
            self._has_expired = True
            raise self._timeout()

    def _timeout(self) -> StepTimeout:
        return StepTimeout(
            f"The step ran past its timeout of {format_duration(self._milliseconds)}."
        )
