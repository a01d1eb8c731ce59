import os
import shutil
from contextlib import closing
from datetime import UTC, datetime

import pytest
from hypothesis import HealthCheck, settings

from apexq import App
from apexq.store.local_server import THROWAWAY, LocalServer
from apexq_testkit import Harness
from tests.support.cluster import Cluster
from tests.support.stored import Stored

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

MONDAY = datetime(2027, 3, 1, tzinfo=UTC)


def pytest_runtest_setup(item):
    wanted = (program for marker in item.iter_markers("needs") for program in marker.args)
    if missing := [program for program in wanted if not shutil.which(program)]:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {', '.join(missing)}")


@pytest.fixture(autouse=True)
def _no_outside_settings(monkeypatch):
    for name in [name for name in os.environ if name.startswith(("APEXQ_", "CELERY_"))]:
        monkeypatch.delenv(name)


@pytest.fixture
def app():
    return App("crm")


@pytest.fixture
def harness(app, request):
    """The test kit's fixture, with the defaults that suit tests of apexq itself."""
    marker = request.node.get_closest_marker("harness")
    options = {"now": MONDAY, "raise_errors": False, **(marker.kwargs if marker else {})}
    with Harness(app, **options) as opened:
        yield opened


@pytest.fixture
def stored(app, harness):
    with closing(Stored(app.store.connection.address, lambda: harness._now)) as opened:
        yield opened


@pytest.fixture
def raw(stored):
    """A plain client on the harness's database, to see and to damage what is stored."""
    return stored.raw


@pytest.fixture
def server(tmp_path):
    with LocalServer(tmp_path / "redis", options=THROWAWAY) as started:
        yield started


@pytest.fixture
def cluster(server, tmp_path):
    with Cluster(server.url, tmp_path) as started:
        yield started
