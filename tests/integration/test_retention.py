import json
import random
from datetime import timedelta
from functools import partial

import pytest

from apexq import App, Batchable, JobRef, WaitFor, upgrading
from apexq.times import DAY, HOUR
from apexq_testkit import Harness
from tests.conftest import MONDAY
from tests.support.audit import audit
from tests.support.stored import PERMANENT_KEYS, ROOT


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


@pytest.mark.parametrize("most", [50, 450, 100_000])
def test_jobs_go_in_the_order_in_which_they_ended_however_long_each_waited(most):
    app, chance = App("crm", retention={"max_jobs": most}), random.Random(most)

    @app.future
    def work(): ...

    with Harness(app, now=MONDAY) as harness:
        ended = {}
        for _ in range(8):
            for _ in range(3):
                delay = timedelta(seconds=chance.choice([0, 0, chance.randrange(300_000)]))
                app.enqueue_many([work.job()] * chance.choice([1, 30, 230]), delay=delay)
                harness.advance(timedelta(seconds=chance.randrange(1, 5000)))
            ended |= {job.id: job.completed_at for job in app.jobs.list(status="Completed")}
            let_pass(harness, chance.choice([HOUR, DAY, 3 * DAY]))
            young = [time for time in ended.values() if app.now() - time < timedelta(days=7)]
            kept = sorted(job.completed_at for job in app.jobs.list(status="Completed"))
            assert kept == sorted(young)[-most:]
            assert sum(app.health().outcomes.values()) == len(ended)


def test_a_job_is_kept_for_7_days_from_its_end_and_is_still_counted_afterwards(
    app, harness, stored, work
):
    slow, open_ = (app.enqueue(work.job(), delay=delay) for delay in ("3d", "9d"))
    work.enqueue()
    harness.advance("4d")
    for days, kept, total in [(4, {slow, open_}, 2), (3, {open_}, 3), (8, set(), 3)]:
        let_pass(harness, days * DAY)
        harness.drain()
        assert {job.id for job in app.jobs.list()} == kept
        assert app.health().outcomes == {("work", "Completed"): total}
        audit(stored)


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


def test_a_repair_that_meets_ended_jobs_twice_deletes_each_once(app, harness, raw, stored, work):
    app.enqueue_many([work.job()] * 700)
    harness.advance("1s")
    do_a_page = partial(app.store.connection.setup, "rebuild", lease=1000, repair=True)
    while do_a_page()["phase"] != "index":
        pass
    do_a_page()
    state = json.loads(raw.get(ROOT + "state"))
    state["rebuild"]["process"] = "another"  # as after a failover, when the scan begins again
    raw.set(ROOT + "state", json.dumps(state))
    upgrading.repair(app)
    assert app.jobs.purge(older_than="0s") == 700
    audit(stored)


def test_an_index_of_ok_jobs_with_the_wrong_type_is_kept_aside(app, harness, raw, work):
    raw.set(ROOT + "ended:ok", "what someone put here")
    work.enqueue()
    harness.advance("1s")
    assert app.jobs.purge(older_than="0s") == 1
    [kept] = raw.keys(ROOT + "set-aside:*")
    assert raw.get(kept) == "what someone put here"


def test_names_that_no_job_has_any_more_are_forgotten(app, harness, raw):
    app.enqueue_many(JobRef(f"Job{number}") for number in range(500))
    assert app.jobs.abort_all(status="Queued") == 500
    harness._now += 1
    assert app.jobs.purge(older_than="0s") == 500
    assert set(raw.keys(ROOT + "*")) <= PERMANENT_KEYS
    let_pass(harness, 1)
    assert app.health().outcomes == {("(unknown)", "Aborted"): 500}


def test_totals_keep_a_name_that_a_worker_knows_or_a_job_has(app, harness, work):
    work.enqueue()
    app.enqueue(WaitFor("never", timeout="1s"))
    harness.advance("2s")
    assert app.jobs.purge(older_than="0s") == 2
    app.abort(app.enqueue(JobRef("Invented")))
    let_pass(harness, 1)
    assert app.health().outcomes == {
        ("work", "Completed"): 1,
        ("WaitFor", "Failed"): 1,
        ("Invented", "Aborted"): 1,
    }
