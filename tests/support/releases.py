"""The earlier releases, taken from the repository's history."""

import io
import os
import subprocess
import tarfile
from typing import NamedTuple

from tests.support.cluster import ROOT


class Release(NamedTuple):
    version: str
    commit: str


BY_FORMAT = {1: Release("0.1.0", "51c4a58"), 2: Release("0.2.0", "1432ad1")}
_FOLDERS = ("platform", "workers", "beat", "console", "testkit")


def check_out(format, directory, folders=_FOLDERS):
    """Returns the PYTHONPATH under which `apexq` is the release with that stored format."""
    command = ["git", "archive", BY_FORMAT[format].commit, *folders]
    archive = subprocess.run(command, cwd=ROOT, capture_output=True, check=True)
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(directory, filter="data")
    return os.pathsep.join([*(str(directory / folder) for folder in _FOLDERS), str(ROOT)])
