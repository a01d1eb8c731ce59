"""The backend for django.tasks, in a process of its own, since it needs its own settings."""

import subprocess
import sys
from importlib.util import find_spec

import pytest

from tests.support.cluster import ROOT

pytestmark = pytest.mark.skipif(not find_spec("django.tasks"), reason="needs Django 6.0")


def test_the_backend_keeps_djangos_contract():
    command = [sys.executable, "-m", "django", "test", "shelter", "--settings", "settings"]
    done = subprocess.run(
        command, cwd=ROOT / "tests/data/django_tasks", capture_output=True, text=True
    )
    assert (done.returncode, "Ran 9 tests" in done.stderr) == (0, True), done.stderr
