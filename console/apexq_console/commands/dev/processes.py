"""The processes of `apexq dev`."""

import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass

from apexq.tied_process import TiedProcess
from apexq_console.commands.output import say

_SECONDS_TO_EXIT = 4  # more than an idle process needs


@dataclass
class _Child:
    name: str
    process: TiedProcess
    runs_steps: bool
    mention_at: float | None = None  # if it has been retired, and is still running then


class Processes:
    def __init__(self) -> None:
        self._current: list[_Child] = []
        self._retired: list[_Child] = []

    def start(self, name: str, module: str, arguments: list[str], runs_steps: bool = False) -> None:
        for old in self._retired:
            if old.name == name and not old.runs_steps:  # it may still hold a port or a lock
                with suppress(subprocess.TimeoutExpired):
                    old.process.wait(_SECONDS_TO_EXIT)
                old.process.end()
        process = TiedProcess([sys.executable, "-m", module, *arguments])
        self._current.append(_Child(name, process, runs_steps))

    def retire(self) -> None:
        """A worker then takes no more steps. It finishes those it has, beside its successor."""
        for child in self._current:
            child.process.terminate()
            if child.runs_steps:
                child.mention_at = time.monotonic() + _SECONDS_TO_EXIT
        self._current, self._retired = [], self._retired + self._current

    def take_ended(self) -> dict[str, int]:
        """The exit status of each process that has ended without being told to."""
        _remove_ended(self._retired)
        for old in self._retired:
            if old.mention_at and time.monotonic() > old.mention_at:
                old.mention_at = None
                say(
                    (f"The previous {old.name} is still stopping.", "warning"),
                    "A running step finishes with the old code, unless you abort it with --stop.",
                )
        return {each.name: each.process.returncode for each in _remove_ended(self._current)}

    def stop(self, impatient: threading.Event) -> None:
        """Waits for them all to end, or kills them once the event is set."""
        self.retire()
        for child in self._retired:
            while child.process.poll() is None and not impatient.wait(0.05):
                pass
            child.process.end()


def _remove_ended(children: list[_Child]) -> list[_Child]:
    ended = [each for each in children if each.process.poll() is not None]
    for child in ended:
        child.process.end()
        children.remove(child)
    return ended
