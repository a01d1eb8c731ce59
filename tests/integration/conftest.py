from types import SimpleNamespace

import pytest

from apexq import App, Batchable, Retry, Schedulable


@pytest.fixture
def ran():
    return []


@pytest.fixture
def broken():
    """The names of the steps that raise."""
    return set()


@pytest.fixture
def work(app, ran, broken):
    @app.future
    def work(name: str = ""):
        ran.append(name)
        if name in broken:
            raise ValueError(f"{name} is broken")

    return work


@pytest.fixture
def export(app, ran):
    @app.job(scope=1)
    class Export(Batchable[int]):
        name: str = ""

        def start(self, ctx):
            return range(6)

        def execute(self, ctx, scope):
            ran.append(self.name)

    return Export


@pytest.fixture
def other(app, harness):
    """Another process, whose calls are not part of the step that is running."""
    producer = App("crm")
    producer.store = app.store
    return producer


@pytest.fixture
def jobs(app):
    """For triggers: `Fire` notes its fire time, and can launch a batch that takes a while."""
    fired = []

    @app.job
    class Fire(Schedulable):
        takes: str | None = None
        fails: bool = False

        def execute(self, ctx):
            if ctx.attempt == 1:
                fired.append(ctx.scheduled_for)
            if self.takes:
                app.execute_batch(Slow(takes=self.takes))
            assert not self.fails

    @app.job
    class Slow(Batchable[int]):
        takes: str = "0s"

        def start(self, ctx):
            return [1, 2]

        def execute(self, ctx, scope):
            if ctx.attempt == 1:
                raise Retry(after=self.takes)

    return SimpleNamespace(Fire=Fire, Slow=Slow, fired=fired)
