import shutil
import subprocess

import pytest

from tests.deployment.folder import UV
from tests.support.cluster import ROOT


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    """The wheel is built from the sdist, and that from what the Dockerfile's build stage gets."""
    context, folder = tmp_path_factory.mktemp("context"), tmp_path_factory.mktemp("dist")
    for line in (ROOT / ".dockerignore").read_text().split():
        if line.startswith("!"):
            copy = shutil.copytree if (ROOT / line[1:]).is_dir() else shutil.copy
            copy(ROOT / line[1:], context / line[1:])
    subprocess.run([UV, "build", "--quiet", "--out-dir", folder, context], check=True)
    return next(folder.glob("*.whl")), next(folder.glob("*.tar.gz"))
