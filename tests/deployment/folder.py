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
    """A user's empty folder, with a virtual environment and nothing else on the PATH.

    Without requirements, it borrows the environment of the tests, which is much quicker.
    """

    def __init__(self, path, *requirements):
        self.path = path
        self._stops_gracefully = bool(requirements)  # which takes over two seconds
        if requirements:
            self._uv("venv", "--python", sys.executable)
            pinned = ["--constraint", ROOT / "constraints.txt", "--python", ".venv"]
            self._uv("pip", "install", *pinned, *requirements)
        url = f"redis://127.0.0.1:{free_port()}/0"
        self.environment = {
            "PATH": str(path / ".venv/bin" if requirements else UV.parent),
            "APEXQ_REDIS_URL": url,
            "C_FORCE_ROOT": "1",
        }
        if not requirements:  # the other plugins of this environment take seconds to import
            self.environment["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
            self.environment["PYTEST_PLUGINS"] = "apexq_testkit.plugin,pytest_django.plugin"

    def _uv(self, *arguments):
        subprocess.run([UV, "--quiet", *arguments], cwd=self.path, check=True)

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
            process.popen.terminate()
            wait_for(lambda: "Ctrl-C again" in process.log or not process.is_running)
            if not self._stops_gracefully:
                process.popen.terminate()
            assert process.wait() == 0, process.log
