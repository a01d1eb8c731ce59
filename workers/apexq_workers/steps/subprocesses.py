"""Finds the processes that have been started under a worker's process, and kills them."""

import multiprocessing
import os
import sys
import time
from collections.abc import Iterable
from contextlib import suppress

import psutil

_MARK = "STARTED_UNDER_APEXQ_PROCESS"
_HELPERS = ("from multiprocessing.forkserver ", "from multiprocessing.resource_tracker ")
_CLOCK_TICK = 0.01


def mark_descendants() -> None:
    """So that programs which this process runs can be found after their parent has ended."""
    os.environ[_MARK] = str(os.getpid())


def started_under(pid: int, since: float) -> dict[psutil.Process, float]:
    """What that process has started since a time of the monotonic clock, with each one's time.

    These are its children, and the programs that a shell among them has left orphaned.
    """
    boot_time, now = psutil.boot_time(), time.time()
    if sys.platform == "linux":  # where psutil counts from a boot time in whole seconds
        now = boot_time + time.clock_gettime(time.CLOCK_BOOTTIME)
    offset, found = time.monotonic() - now + _CLOCK_TICK, {}
    for each in psutil.pids():
        with suppress(psutil.Error):
            process = psutil.Process(each)
            started = process.create_time() + offset
            if started >= since and _is_started_by(process, pid) and not _is_helper(process):
                found[process] = started
    return found


def of_multiprocessing() -> set[int | None]:
    """The pids of its children. One may be in a pool that all steps share, which a kill breaks."""
    return {each.pid for each in multiprocessing.active_children()}


def is_running(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def kill(processes: Iterable[psutil.Process]) -> None:
    """With their descendants. Each is suspended first, so that it cannot start another."""
    for process in processes:
        with suppress(psutil.Error):
            process.suspend()
            kill(process.children())
            process.kill()


def _is_started_by(process: psutil.Process, pid: int) -> bool:
    parent = process.parent()
    if parent and _is_helper(parent):
        parent = parent.parent()
    if parent is None or parent.pid == pid:
        return parent is not None
    is_orphan = all(each.pid != pid for each in process.parents())
    return is_orphan and _is_marked(process, pid) and not _is_marked(parent, pid)


def _is_marked(process: psutil.Process, pid: int) -> bool:
    with suppress(psutil.Error):
        return process.pid != pid and process.environ().get(_MARK) == str(pid)
    return False


def _is_helper(process: psutil.Process) -> bool:
    """multiprocessing's fork server and resource tracker serve every step."""
    with suppress(psutil.Error):
        command, parent = process.cmdline(), process.parent()
        is_forked = parent is not None and parent.cmdline() == command
        return not is_forked and any(helper in " ".join(command) for helper in _HELPERS)
    return False
