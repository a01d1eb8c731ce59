"""A child process that cannot outlive this one."""

import os
import signal
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from subprocess import DEVNULL, PIPE
from typing import IO

# The read returns when this process dies, however that happens. The shell then kills its group.
_GUARD = ("/bin/sh", "-c", "trap '' HUP INT TERM; read line; kill -KILL 0")


class TiedProcess(subprocess.Popen[bytes]):
    """It and its own children are killed if this process ends, even by SIGKILL.

    They have a process group of their own, so Ctrl-C does not reach them. That lets this process
    stop its children in the right order.
    """

    def __init__(self, command: Sequence[str], output: IO[bytes] | None = None) -> None:
        self._guard = guard = subprocess.Popen(
            _GUARD, stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL, process_group=0
        )
        super().__init__(
            command, stdin=DEVNULL, stdout=output, stderr=output, process_group=guard.pid
        )

    def end(self) -> None:
        """Kills whatever is left of its group. Call it also after the process has exited."""
        if self._guard.returncode is None:  # once it is reaped, the id may be another's
            with suppress(ProcessLookupError, PermissionError):  # macOS refuses a group of zombies
                os.killpg(self._guard.pid, signal.SIGKILL)
            with self._guard:  # which closes the pipe, and reaps it
                self.kill()
        self.wait()
