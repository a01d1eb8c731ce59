"""Shared memory in which each pool process tells the heartbeat which task it is in.

Celery's own lists would not do. They are by task id, which a doubled message shares, and on losing
the broker they forget a task that a child has already begun.
"""

import mmap
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from billiard.process import current_process

_SLOT = struct.Struct("q24s160s")
_SLOTS = 4096
_DEAD = 2**31 - 1  # no process has this id


class RunningTask(NamedTuple):
    pid: int
    token: str
    task_id: str

    @property
    def is_alive(self) -> bool:
        try:
            os.kill(self.pid, 0)
        except ProcessLookupError:
            return False
        return True


class Slots:
    """Made in the worker's parent, before it forks its pool."""

    def __init__(self) -> None:
        self._memory = mmap.mmap(-1, _SLOT.size * _SLOTS)

    @contextmanager
    def occupied_by(self, task_id: str) -> Iterator[str]:
        """Gives the token for the task's lease. It is new for each delivery of a message."""
        offset, token = _SLOT.size * getattr(current_process(), "index", 0), os.urandom(12).hex()
        self._write(offset, os.getpid(), token, task_id)
        try:
            yield token
        except BaseException:  # such as SystemExit: as good as dead, and its lease is still held
            self._write(offset, _DEAD, token, task_id)
            raise
        self._write(offset, os.getpid(), "", task_id)

    def running(self) -> list[RunningTask]:
        return [
            RunningTask(pid, token.decode(), task_id.rstrip(b"\0").decode(errors="replace"))
            for pid, token, task_id in _SLOT.iter_unpack(self._memory[:])
            if b"\0" not in token
        ]

    def _write(self, offset: int, pid: int, token: str, task_id: str) -> None:
        packed = _SLOT.pack(pid, token.encode(), task_id.encode())
        self._memory[offset : offset + _SLOT.size] = packed
