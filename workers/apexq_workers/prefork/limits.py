"""The governor limits: how much CPU time and memory a step has used in its process."""

import math
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from apexq import StepLimitExceeded
from apexq.jobs.definitions import Definition
from apexq.times import SECOND, format_duration

CHECK_SECONDS = 0.05
_RECENT_SECONDS = 0.03
_MB = 10**6


class Meter(NamedTuple):
    """A process's readings as a step began. The process itself and its parent both use them."""

    pid: int
    cpu_at_start: float
    memory_at_start: int
    peak_at_start: int

    def cpu_seconds(self) -> float:
        """That of all its threads, and of the subprocesses that it has waited for."""
        return max(sum(psutil.Process(self.pid).cpu_times()[:4]) - self.cpu_at_start, 0.0)

    def memory_bytes(self) -> int:
        return max(psutil.Process(self.pid).memory_info().rss - self.memory_at_start, 0)

    def breach(self, definition: Definition) -> StepLimitExceeded | None:
        if (limit := definition.cpu_limit) and self.cpu_seconds() * SECOND > limit:
            return StepLimitExceeded(
                f"The step passed its cpu_limit of {format_duration(limit)}. Do less in one step, "
                f"or raise the limit."
            )
        if (limit := definition.memory_limit) and (peak := self._peak_bytes()) > limit:
            return StepLimitExceeded(
                f"The step added {peak / _MB:,.0f} MB, which passes its memory_limit of "
                f"{limit / _MB:,.0f} MB. Hold less at once, or raise the limit."
            )
        return None

    def _peak_bytes(self) -> int:
        """With the process's own peak, even a moment between two checks counts."""
        peak = _peak_of(self.pid)
        return peak - self.memory_at_start if peak > self.peak_at_start else self.memory_bytes()


class Meters:
    """Starts a meter for each step of this process."""

    def __init__(self) -> None:
        self._latest, self._read_at = Meter(0, 0, 0, 0), -math.inf

    def start(self, definition: Definition, now: float) -> Meter:
        # The readings cost more than a tiny step. For a job without limits, recent ones will do.
        if definition.has_limits or now - self._read_at >= _RECENT_SECONDS:
            memory = psutil.Process().memory_info().rss
            peak = _reset_peak() if definition.memory_limit else 0
            self._latest, self._read_at = Meter(os.getpid(), sum(os.times()[:4]), memory, peak), now
        return self._latest


def _peak_of(pid: int) -> int:
    """The most memory that a process has had, or 0 on a system other than Linux."""
    with suppress(OSError):
        found = re.search(rb"VmHWM:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_bytes())
        return int(found[1]) * 1024 if found else 0
    return 0


def _reset_peak() -> int:
    """Returns the peak, which stays that of an earlier step if the system refuses."""
    with suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")
    return _peak_of(os.getpid())
