"""Shared memory in which pool processes tell their worker's parent what they are running.

Celery's own lists would not do. They know nothing of the steps within a turn, and on losing the
broker they forget a task that a child has already begun.
"""

import itertools
import mmap
import os
import struct
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

_SEATS = 4096
_TURN = struct.Struct("q24s")
_STEP_BYTES = 1024
_STEPS_AT = _TURN.size * _SEATS
_STOPPING_AT = _STEPS_AT + _STEP_BYTES * _SEATS
_DEAD = 2**31 - 1  # no process has this id


def monotonic_ms() -> int:
    return time.monotonic_ns() // 10**6


class SeatedTurn(NamedTuple):
    seat: int
    pid: int
    token: str

    @property
    def is_alive(self) -> bool:
        try:
            os.kill(self.pid, 0)
        except ProcessLookupError:
            return False
        return True


class RunningStep(NamedTuple):
    task_id: str
    step_id: str
    name: str
    deadline: int  # its timeout, in milliseconds of the monotonic clock, which nobody can set


class Roster:
    """Made before the pool forks. A turn that dies keeps its seat until the parent clears it."""

    def __init__(self) -> None:
        self._memory = mmap.mmap(-1, _STOPPING_AT + 1)
        self._seats_in_turn = itertools.cycle(range(_SEATS))

    @property
    def is_stopping(self) -> bool:
        return bool(self._memory[_STOPPING_AT])

    # For the parent.

    def stop(self) -> None:
        self._memory[_STOPPING_AT] = 1

    def next_seat(self) -> int:
        seats = itertools.islice(self._seats_in_turn, _SEATS)
        return next(filter(self.is_free, seats), 0)

    def turns(self) -> list[SeatedTurn]:
        entries = enumerate(_TURN.iter_unpack(self._memory[:_STEPS_AT]))
        return [
            SeatedTurn(seat, pid, token.decode())
            for seat, (pid, token) in entries
            if pid and b"\0" not in token
        ]

    def step_at(self, seat: int) -> RunningStep | None:
        start = _STEPS_AT + seat * _STEP_BYTES
        text = self._memory[start : start + _STEP_BYTES].partition(b"\0")[0]
        match text.decode(errors="replace").split(" "):
            case [task_id, step_id, name, deadline] if deadline.isdigit():
                return RunningStep(task_id, step_id, name, int(deadline))
        return None

    def clear(self, seat: int) -> None:
        self.show_step(seat, None)
        _TURN.pack_into(self._memory, seat * _TURN.size, 0, b"")

    # For a pool process.

    def is_free(self, seat: int) -> bool:
        return not _TURN.unpack_from(self._memory, seat * _TURN.size)[0]

    @contextmanager
    def seated(self, seat: int, token: str) -> Iterator[None]:
        _TURN.pack_into(self._memory, seat * _TURN.size, os.getpid(), token.encode())
        try:
            yield
        except BaseException:  # such as SystemExit: as good as dead, and its lease is still held
            _TURN.pack_into(self._memory, seat * _TURN.size, _DEAD, token.encode())
            raise
        self.clear(seat)

    def show_step(self, seat: int, step: RunningStep | None) -> None:
        text = b"\0"
        if step:
            text = f"{step.task_id} {step.step_id} {step.name} {step.deadline}\0".encode()
        start = _STEPS_AT + seat * _STEP_BYTES
        self._memory[start : start + len(text)] = text
