import shutil
import subprocess
import sys

from tests.support.cluster import ROOT


def test_a_users_program_passes_mypy_strict_against_the_installed_package(tmp_path):
    shutil.copy(ROOT / "tests/data/typed_program.py", tmp_path)
    command = [sys.executable, "-m", "mypy", "--strict", "typed_program.py"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
