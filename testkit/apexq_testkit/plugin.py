"""The pytest plugin. Define a fixture `apexq_app` that returns your App, and use `harness`."""

from collections.abc import Iterator

import pytest

from apexq import App
from apexq_testkit.context import stop_collecting
from apexq_testkit.harness import Harness


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "harness(**options): keyword arguments for apexq's Harness")


def pytest_runtest_logfinish() -> None:
    stop_collecting()


@pytest.fixture
def harness(apexq_app: App, request: pytest.FixtureRequest) -> Iterator[Harness]:
    options = {}
    for marker in reversed(list(request.node.iter_markers("harness"))):
        options.update(marker.kwargs)
    with Harness(apexq_app, **options) as opened:
        yield opened
