"""Which changes to a folder restart `apexq dev`."""

import shutil
import sys
from contextlib import closing

import pytest

from apexq_console.commands.dev.sources import Sources
from tests.support.waiting import wait_for


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@pytest.fixture
def project(tmp_path, monkeypatch):
    write(tmp_path / "project/crm/jobs.py")
    write(tmp_path / "project/env/pyvenv.cfg")
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setattr(sys, "path", [])
    return tmp_path / "project"


@pytest.fixture
def sources(project):
    with closing(Sources()) as opened:
        yield opened


def changes(sources):
    """Their names. It returns once the watcher has started again, as it does for a new folder."""
    changed = wait_for(sources.wait_for_changes)
    return sorted({path.name for path in changed + sources.wait_for_changes()})


def test_only_code_and_settings_count(project, sources):
    assert sources.wait_for_changes() == []
    for name in (
        *(".venv/lib/site.py", "env/lib/site.py", "node_modules/x/gyp.py", ".git/hook.py"),
        *(".apexq/appendonlydir/appendonly.aof", "shop.db", "crm/.#jobs.py", "crm/jobs.py~"),
        *("crm/__pycache__/jobs.cpython-311.pyc", "crm/jobs.py", "apexq.toml", ".env"),
    ):
        write(project / name, "x")
    assert changes(sources) == [".env", "apexq.toml", "jobs.py"]


def test_a_folder_that_is_moved_or_made_anew_is_still_watched(project, sources):
    assert sources.wait_for_changes() == []
    write(project.parent / "billing/invoices.py")
    (project.parent / "billing").rename(project / "billing")
    assert changes(sources) == ["invoices.py"]
    shutil.rmtree(project / "billing")
    write(project / "billing/invoices.py", "1")
    assert changes(sources) == ["invoices.py"]
    write(project / "billing/invoices.py", "22")
    assert changes(sources) == ["invoices.py"]
    (project / "billing").rename(project.parent / "billing")
    assert changes(sources) == ["invoices.py"]


def test_code_elsewhere_counts_unless_it_is_an_installed_library(project, sources):
    files = [project.parent / each for each in ("site-packages/six.py", "shared/tax.py", "real.py")]
    for path in files:
        write(path)
    (project / "linked.py").symlink_to(files[2])
    sources.add([files[0].parent, files[1].parent])
    assert sources.wait_for_changes() == []
    write(files[0], "x")
    write(files[1], "x")
    assert changes(sources) == ["tax.py"]
    write(files[2], "x")
    assert changes(sources) == ["linked.py"]
