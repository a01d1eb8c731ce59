"""Works out which subprocesses of a wide worker belong to the steps that have been stopped."""

import os
import sys
import threading
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import psutil

from apexq_workers.steps import subprocesses
from apexq_workers.steps.event_loop import StepLoop
from apexq_workers.steps.scope import StepScope, current_scope

_STARTS_A_PROCESS = frozenset(
    ("subprocess.Popen", "os.system", "os.fork", "os.forkpty", "os.posix_spawn")
)


def watch_for_subprocesses() -> None:
    """Python's audit events say that a step starts a process, though not which one that is."""

    def note(event: str, _: object) -> None:
        if event in _STARTS_A_PROCESS and (scope := current_scope()):
            scope.has_started_process = True

    subprocesses.mark_descendants()
    sys.addaudithook(note)


class Leftovers:
    """The processes at one moment.

    The owner of one is known if asyncio started it, or a thread that is still working for a step.
    Any other might belong to any older step that has started a process.
    """

    def __init__(
        self, loop: StepLoop, stopped: Collection[StepScope], running: list[StepScope]
    ) -> None:
        self._shared = subprocesses.of_multiprocessing()  # most of which make no audit event
        self._started: dict[psutil.Process, float] = {}
        self._owners = loop.subprocess_owners()
        if self._shared or any(scope.has_started_process for scope in stopped):
            since = min(scope.began for scope in stopped)
            self._started = subprocesses.started_under(os.getpid(), since)
        times = {each.pid: at for each, at in self._started.items()}
        for scope in running if times else ():
            threads = scope.threads.copy() if scope.has_started_process or self._shared else {}
            for thread, since in threads.items():
                own = (pid for pid in _children_of(thread) if times.get(pid, 0) >= since)
                self._owners.update(dict.fromkeys(own, scope))

    def kill_those_of(self, scope: StepScope) -> None:
        own = (each for each in self._started if self._owners.get(each.pid) is scope)
        subprocesses.kill(each for each in own if each.pid not in self._shared)

    def may_have_any(self, scope: StepScope) -> bool:
        return any(
            at >= scope.began
            and self._owners.get(process.pid, scope) is scope
            and (scope.has_started_process or process.pid in self._shared)
            and subprocesses.is_running(process)
            for process, at in self._started.items()
        )


def _children_of(thread: threading.Thread) -> list[int]:
    """Only Linux says which thread has started a process."""
    with suppress(OSError):
        listed = Path(f"/proc/self/task/{thread.native_id}/children").read_text()
        return list(map(int, listed.split()))
    return []
