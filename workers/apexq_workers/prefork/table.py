"""Shared memory in which the turns of a worker tell its parent, and each other, what they run.

The pool's own records would not do. They know nothing of the steps within a turn, and on losing the
broker they forget work that a pool process has already begun.
"""

import itertools
import mmap
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from apexq_workers.prefork.limits import Meter
from apexq_workers.steps import subprocesses

ROWS = 4096

# The memory has one column after another, each with an entry for every row.
_TURN = struct.Struct("q24s")  # the pid and the token
_NUMBERS = struct.Struct("dqqdqq")  # the step's `began` and `timeout`, and its Meter
_STOP = struct.Struct("d")  # the `began` of a step that the parent has asked to stop
_STEP_BYTES = 1280  # the numbers, and then the step's ids, name and queue as text
_STEPS_AT = _TURN.size * ROWS
_STOPS_AT = _STEPS_AT + _STEP_BYTES * ROWS
_LIMITS_AT = _STOPS_AT + _STOP.size * ROWS  # a byte: the most turns that a suspect allows
_STATES_AT = _LIMITS_AT + ROWS  # a byte: 0, _TAKEN or _ABANDONED
_STOPPING_AT = _STATES_AT + ROWS
_NO_LIMITS = bytes(ROWS)
_TAKEN, _ABANDONED = 1, 2


class TurnEntry(NamedTuple):
    row: int
    pid: int
    token: str
    is_abandoned: bool

    @property
    def is_alive(self) -> bool:
        with suppress(psutil.NoSuchProcess):
            return not self.is_abandoned and subprocesses.is_running(psutil.Process(self.pid))
        return False


class StepEntry(NamedTuple):
    task_id: str
    step_id: str
    name: str
    queue: str
    began: float  # by the monotonic clock
    timeout: int
    meter: Meter


class TurnTable:
    """Each turn has a row. A turn that dies keeps it until the parent clears it.

    Processes that are forked inherit the memory. Those that are spawned need it to be a file.
    """

    def __init__(self, path: Path | None = None) -> None:
        if path:
            with path.open("r+b") as file:
                file.truncate(_STOPPING_AT + 1)
                self._memory = mmap.mmap(file.fileno(), 0)
        else:
            self._memory = mmap.mmap(-1, _STOPPING_AT + 1)
        self._rows_in_rotation = itertools.cycle(range(ROWS))

    @property
    def is_stopping(self) -> bool:
        return bool(self._memory[_STOPPING_AT])

    # For the parent.

    def stop(self) -> None:
        self._memory[_STOPPING_AT] = 1

    def next_row(self) -> int:
        return next(filter(self.is_free, itertools.islice(self._rows_in_rotation, ROWS)), 0)

    def turns(self) -> list[TurnEntry]:
        entries = enumerate(_TURN.iter_unpack(self._memory[:_STEPS_AT]))
        return [
            TurnEntry(row, pid, token.decode(), self._memory[_STATES_AT + row] == _ABANDONED)
            for row, (pid, token) in entries
            if pid and b"\0" not in token
        ]

    def has(self, turn: TurnEntry) -> bool:
        entry = _TURN.unpack_from(self._memory, turn.row * _TURN.size)
        return entry == (turn.pid, turn.token.encode())

    def step_of(self, turn: TurnEntry) -> StepEntry | None:
        start = _STEPS_AT + turn.row * _STEP_BYTES
        entry = self._memory[start : start + _STEP_BYTES]
        began, timeout, *meter = _NUMBERS.unpack_from(entry)
        words = entry[_NUMBERS.size :].partition(b"\0")[0].decode(errors="replace").split(" ")
        # The turn may have been writing while this read.
        is_whole = len(words) == 4 and entry == self._memory[start : start + _STEP_BYTES]
        if not (is_whole and self.has(turn)):
            return None
        return StepEntry(words[0], words[1], words[2], words[3], began, timeout, Meter(*meter))

    def ask_to_stop(self, turn: TurnEntry, step: StepEntry) -> None:
        _STOP.pack_into(self._memory, _STOPS_AT + turn.row * _STOP.size, step.began)

    def clear(self, row: int) -> None:
        self.show_no_step(row)
        self._memory[_STATES_AT + row] = self._memory[_LIMITS_AT + row] = 0
        _TURN.pack_into(self._memory, row * _TURN.size, 0, b"")

    # For a pool process.

    def is_free(self, row: int) -> bool:
        return not _TURN.unpack_from(self._memory, row * _TURN.size)[0]

    @contextmanager
    def occupying(self, row: int, token: str) -> Iterator[None]:
        _TURN.pack_into(self._memory, row * _TURN.size, os.getpid(), token.encode())
        self._memory[_STATES_AT + row] = _TAKEN
        try:
            yield
        except BaseException:  # such as SystemExit: as good as dead, and its lease is still held
            self._memory[_STATES_AT + row] = _ABANDONED
            raise
        self.clear(row)

    def show_step(self, row: int, words: str, began: float, timeout: int, meter: Meter) -> None:
        """`words` has the step's task id, id, name and queue, with spaces between them."""
        entry = _NUMBERS.pack(began, timeout, *meter) + words.encode() + b"\0"
        start = _STEPS_AT + row * _STEP_BYTES
        self._memory[start : start + len(entry)] = entry

    def show_no_step(self, row: int) -> None:
        self._memory[_STEPS_AT + row * _STEP_BYTES + _NUMBERS.size] = 0

    def is_asked_to_stop(self, row: int, began: float) -> bool:
        return _STOP.unpack_from(self._memory, _STOPS_AT + row * _STOP.size) == (began,)

    # For a suspected crasher; see crashers.py.

    def limit_turns(self, row: int, most: int | None) -> None:
        self._memory[_LIMITS_AT + row] = most or 0

    def count_turns(self) -> int:
        return self._memory[_STATES_AT:_STOPPING_AT].count(_TAKEN)

    def has_too_many_turns(self) -> bool:
        limits = self._memory[_LIMITS_AT:_STATES_AT]
        return limits != _NO_LIMITS and self.count_turns() > min(limits.replace(b"\0", b""))

    def is_outranked(self, row: int) -> bool:
        """True if other suspects already fill the room. The strictest and earliest come first."""
        limits = self._memory[_LIMITS_AT:_STATES_AT]
        ranked = sorted((limit, each) for each, limit in enumerate(limits) if limit)
        return (limits[row], row) not in ranked[: ranked[0][0]]
