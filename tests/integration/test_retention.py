import pytest

from apexq import App, Batchable
from apexq.times import DAY, HOUR
from apexq_testkit import Harness
from tests.conftest import MONDAY
from tests.support.stored import PERMANENT_KEYS


@pytest.fixture
def work(app):
    @app.future(burst=True)
    def work(fails: bool = False):
        assert not fails

    return work


def let_pass(harness, milliseconds):
    """Returns how many scripts the trimming took."""
    harness._now += milliseconds
    pages = 1
    while harness.app.store.upkeep.trim(harness.app.settings.retention):
        pages += 1
    return pages


def test_ok_jobs_are_kept_7_days_and_others_30_and_open_ones_for_ever(app, harness, work):
    ok, failed, waiting = work.enqueue(), work.enqueue(True), app.enqueue(work.job(), delay="99d")
    harness.drain()
    for length, kept in [
        (7 * DAY - 1, {ok, failed, waiting}),
        (1, {failed, waiting}),
        (23 * DAY, {waiting}),
    ]:
        let_pass(harness, length)
        assert {job.id for job in app.jobs.list()} == kept


def test_each_sort_keeps_its_newest_but_none_goes_within_an_hour():
    app = App("crm", retention={"max_jobs": 3})

    @app.future
    def work(fails: bool):
        assert not fails

    with Harness(app, now=MONDAY, raise_errors=False) as harness:
        ids = []
        for number in range(10):
            ids.append(work.enqueue(number < 2))
            harness.advance("1s")
        let_pass(harness, HOUR - 60_000)
        assert len(list(app.jobs.list())) == 10
        let_pass(harness, 60_000)
        assert [job.id for job in app.jobs.list()][::-1] == ids[:2] + ids[-3:]


@pytest.mark.harness(max_steps=20_000)
@pytest.mark.slow
def test_after_retention_only_the_permanent_keys_remain(app, harness, raw, work):
    @app.job
    class Failing(Batchable[int]):
        def start(self, ctx):
            ctx.count("started")
            return [1]

        def execute(self, ctx, scope):
            raise ValueError

        def finalize(self, ctx, error): ...

    app.schedule("Once", app.now(), Failing())
    app.enqueue_many([work.job()] * 10_000)
    harness.drain()
    for _ in range(100):
        app.health()
        app.usage()

    assert let_pass(harness, 31 * DAY) >= 10_000 / 200  # in bounded steps
    assert set(raw.keys("apexq:*")) <= PERMANENT_KEYS
