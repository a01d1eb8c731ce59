"""The built package, installed away from the checkout."""

import shlex
import shutil
import subprocess
import sys
import tarfile
import zipfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from apexq.store.local_server import free_port
from tests.support.cluster import ROOT, Process
from tests.support.waiting import wait_for

UV = Path(sys.executable).with_name("uv")
PACKAGES = [
    "platform/apexq",
    "workers/apexq_workers",
    "beat/apexq_beat",
    "console/apexq_console",
    "testkit/apexq_testkit",
]
USER_MODULE = """
from apexq import App
app = App("mine")

@app.future
def double(number: int):
    return 2 * number
"""


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The wheel is built from the sdist, and that from what the Dockerfile's build stage gets."""
    context, folder = tmp_path_factory.mktemp("context"), tmp_path_factory.mktemp("dist")
    for line in (ROOT / ".dockerignore").read_text().split():
        if line.startswith("!"):
            copy = shutil.copytree if (ROOT / line[1:]).is_dir() else shutil.copy
            copy(ROOT / line[1:], context / line[1:])
    subprocess.run([UV, "build", "--quiet", "--out-dir", folder, context], check=True)
    return next(folder.glob("*.whl")), next(folder.glob("*.tar.gz"))


class Folder:
    """A user's empty folder, with a virtual environment and nothing else on the PATH."""

    def __init__(self, path, requirement):
        self.path = path
        subprocess.run([UV, "venv", "--quiet", "--python", sys.executable], cwd=path, check=True)
        pinned = ["--constraint", ROOT / "constraints.txt", "--python", ".venv"]
        subprocess.run(
            [UV, "pip", "install", "--quiet", *pinned, requirement], cwd=path, check=True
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


def test_the_wheel_and_the_sdist_hold_every_file(built):
    with zipfile.ZipFile(built[0]) as wheel, tarfile.open(built[1]) as sdist:
        in_wheel, in_sdist = (
            set(wheel.namelist()),
            {name.partition("/")[2] for name in sdist.getnames()},
        )
    for package in PACKAGES:
        files = [each for each in (ROOT / package).rglob("*.*") if each.suffix != ".pyc"]
        assert ROOT / package / "py.typed" in files
        assert {str(each.relative_to(ROOT)) for each in files} <= in_sdist
        assert {str(each.relative_to((ROOT / package).parent)) for each in files} <= in_wheel


@pytest.mark.needs("git")
def test_dev_runs_a_users_module_when_installed_from_git(tmp_path):
    folder = Folder(tmp_path, f"apexq[embedded] @ git+file://{ROOT}")
    (tmp_path / "mine.py").write_text(USER_MODULE)
    with folder.running("apexq -A mine dev -c 1") as dev:
        assert "needs apexq's 'dashboard' extra" in dev.log
        job_id = folder.run("apexq -A mine enqueue double number=21 --watch").stdout.split()[0]
        assert '"result": 42' in folder.run(f"apexq -A mine show {job_id} --json").stdout


def test_a_producer_needs_no_extra_and_a_missing_one_is_named(built, tmp_path, server):
    folder = Folder(tmp_path, built[0])
    (tmp_path / "mine.py").write_text(USER_MODULE)
    assert "'embedded' extra" in folder.run("apexq -A mine dev").stderr
    assert "'dashboard' extra" in folder.run("apexq -A mine dashboard").stderr
    assert "'django' extra" in folder.run("python -c 'import apexq.django'").stderr
    folder.environment["APEXQ_REDIS_URL"] = server.url
    assert folder.run("python -c 'import mine; print(mine.double.enqueue(1))'").stdout.startswith(
        "job_"
    )
