import shlex
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from apexq.store.local_server import free_port
from tests.support.cluster import ROOT, Process
from tests.support.waiting import wait_for

UV = Path(sys.executable).with_name("uv")


class Folder:
    """A user's empty folder, with a virtual environment and nothing else on the PATH."""

    def __init__(self, path, *requirements):
        self.path = path
        subprocess.run([UV, "venv", "--quiet", "--python", sys.executable], cwd=path, check=True)
        pinned = ["--constraint", ROOT / "constraints.txt", "--python", ".venv"]
        subprocess.run(
            [UV, "pip", "install", "--quiet", *pinned, *requirements], cwd=path, check=True
        )
        url = f"redis://127.0.0.1:{free_port()}/0"
        self.environment = {
            "PATH": str(path / ".venv/bin"),
            "APEXQ_REDIS_URL": url,
            "C_FORCE_ROOT": "1",
        }

    def run(self, line):
        return subprocess.run(
            shlex.split(line),
            cwd=self.path,
            env=self.environment,
            capture_output=True,
            text=True,
            timeout=90,
        )

    @contextmanager
    def running(self, line):
        process = Process(shlex.split(line), self.path / "dev.log", self.path, self.environment)
        try:
            wait_for(lambda: " ready." in process.log or not process.is_running, timeout=90)
            assert process.is_running, process.log
            yield process
        finally:
            assert process.terminate() == 0, process.log
