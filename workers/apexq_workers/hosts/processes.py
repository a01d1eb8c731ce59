"""A process runs one step at a time, on its main thread, where a signal can interrupt any wait."""

import _signal as signal  # type: ignore[import-not-found]
import asyncio
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from signal import SIGKILL
from typing import Any, TypeVar

import psutil
from billiard import common as billiard_signals

from apexq.times import SECOND
from apexq_workers.hosts import Host
from apexq_workers.roster import Roster, SeatedTurn
from apexq_workers.sealing import event_loop, subprocesses
from apexq_workers.sealing.seal import REPEAT_SECONDS, Seal

T = TypeVar("T")

# `signal` wraps `_signal` only to make enums of its results, which would cost a tenth of a step.


class _Loops(threading.local):
    loop: asyncio.AbstractEventLoop | None = None


_loops = _Loops()


class Processes(Host):
    def __init__(self) -> None:
        super().__init__()
        self._outer_alarms: dict[Seal, tuple[Any, tuple[float, float]]] = {}

    def run(self, seal: Seal, work: Callable[[], T]) -> T:
        try:
            handler = signal.signal(signal.SIGALRM, partial(_time_out, seal))
        except ValueError:  # only the test kit can be on another thread, which gets no signals
            pass
        else:
            self._outer_alarms[seal] = handler, (0, 0)
            timer = signal.setitimer(signal.ITIMER_REAL, seal.timeout / SECOND, REPEAT_SECONDS)
            self._outer_alarms[seal] = handler, timer
        return work()

    def release(self, seal: Seal) -> None:
        if outer := self._outer_alarms.pop(seal, None):
            signal.setitimer(signal.ITIMER_REAL, *outer[1])
            signal.signal(signal.SIGALRM, outer[0])

    def event_loop(self) -> asyncio.AbstractEventLoop:
        """It runs only while a step waits for it, on that step's thread."""
        _loops.loop = _loops.loop or event_loop.new_loop()
        return _loops.loop

    def subprocesses_of(self, seal: Seal) -> list[psutil.Process]:
        return subprocesses.under_process(os.getpid(), seal.began, seal.subprocesses)

    def is_told_to_exit(self) -> bool:
        return bool(billiard_signals._should_have_exited[0])  # type: ignore[attr-defined]

    def stop(self, roster: Roster, turn: SeatedTurn, signal: int = SIGKILL) -> bool:
        step = roster.step_of(turn)
        started = subprocesses.under_process(turn.pid, step.began / SECOND) if step else []
        with subprocesses.killing(started), suppress(ProcessLookupError):
            if turn.is_alive and roster.is_seated(turn):
                os.kill(turn.pid, signal)
        return True


def _time_out(seal: Seal, *_: object) -> None:
    seal.stop()
    if seal.is_inside and threading.current_thread() not in seal.spared:
        seal.raise_if_stopped()
