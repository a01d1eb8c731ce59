"""The built package, installed away from the checkout."""

import tarfile
import zipfile

import pytest

from tests.deployment.folder import Folder
from tests.support.cluster import ROOT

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
