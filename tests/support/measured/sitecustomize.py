"""Measures the coverage of a process that a test has started, and of those that it forks.

Tests end their processes with SIGKILL, which would lose the data. So they first send SAVE_SIGNAL,
and the process saves its data and stops itself.
"""

import os
import signal

import coverage

SAVE_SIGNAL = signal.SIGXCPU


def save_and_stop(*_):
    measurement.save()
    os.kill(os.getpid(), signal.SIGSTOP)


if measurement := coverage.process_startup() or coverage.Coverage.current():
    signal.signal(SAVE_SIGNAL, save_and_stop)
