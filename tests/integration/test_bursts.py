"""When a process claims several steps unasked. The jobs move the worker's clock themselves."""

import time

import pytest

from apexq import Batchable, JobRef, Throttle
from apexq_workers.prefork import turn
from apexq_workers.prefork.host import ProcessHost
from tests.support.audit import audit


class WholeTurn(turn.Turn):
    def is_over(self):
        return False

    def keep_looking_in(self):
        """That thread goes by real time."""


@pytest.fixture
def spend(monkeypatch):
    now = [time.monotonic()]

    def spend(seconds):
        now[0] += seconds
        return now[0]

    monkeypatch.setattr(time, "monotonic", lambda: spend(1e-6))
    return spend


@pytest.fixture
def claims(app, harness, monkeypatch):
    """Runs a queue to its end, and gives the number of steps in each claim."""
    sizes, exchange = [], app.store.turns.exchange

    def counted(*arguments):
        reply = exchange(*arguments)
        sizes.append(len(reply.claims))
        return reply

    def run(queue="queueable"):
        monkeypatch.setattr(app.store.turns, "exchange", counted)
        WholeTurn(app, ProcessHost(), queue).run()
        return sizes

    run.sizes = sizes
    return run


@pytest.mark.parametrize(
    ("options", "seconds", "bursts"),
    [
        ({}, 0.00005, True),
        ({}, 0.0003, False),
        ({"burst": False}, 0.00005, False),
        ({"burst": True}, 0.0003, True),
        ({"throttle": Throttle("api", concurrency=99)}, 0.00005, False),
    ],
)
def test_only_quick_steps_burst_unasked(app, claims, spend, ran, options, seconds, bursts):
    @app.future(**options)
    def work(number: int):
        ran.append(number)
        spend(seconds)

    app.enqueue_many(map(work.job, range(100)))
    assert (max(claims()) > 10) == bursts
    assert ran == list(range(100))


@pytest.mark.parametrize(
    ("concurrency", "seconds", "most"), [(1, 0, 1), (2, 0, 2), (20, 0, 20), (20, 0.0003, 1)]
)
def test_quick_chunks_burst_up_to_their_batchs_concurrency(
    app, stored, claims, spend, ran, concurrency, seconds, most
):
    @app.job(scope=1, concurrency=concurrency)
    class Items(Batchable[int]):
        def start(self, ctx):
            return range(50)

        def execute(self, ctx, scope):
            ran.extend(scope)
            ctx.count("items")
            spend(seconds)

    job_id = app.execute_batch(Items())
    assert (max(claims("batch")), ran) == (most, list(range(50)))
    assert app.jobs.get(job_id).counts == {"items": 50}
    audit(stored)


def test_a_slow_chunk_stops_the_bursts_of_its_job_for_a_while(app, claims, spend, monkeypatch):
    @app.job(scope=1, concurrency=5)
    class Items(Batchable[int]):
        def start(self, ctx):
            return range(50)

        def execute(self, ctx, scope):
            spend(0.003 if ctx.chunk == 10 else 0)
            if ctx.chunk == 30:
                monkeypatch.setattr(turn, "_WARY_SECONDS", 0.0001)

    app.execute_batch(Items())
    sizes = claims("batch")
    assert (max(sizes[:5]), max(sizes[5:20]), max(sizes[20:])) == (5, 1, 5)


@pytest.mark.parametrize("burst", [None, True])
def test_a_finish_joins_a_burst_only_if_asked_to(app, claims, spend, burst):
    finishes = []

    @app.job(scope=1, concurrency=5, burst=burst)
    class Items(Batchable[int]):
        size: int

        def start(self, ctx):
            return range(self.size)

        def execute(self, ctx, scope): ...

        def finish(self, ctx):
            finishes.append(claims.sizes[-1])

    app.execute_batch(Items(size=20))
    app.execute_batch(Items(size=80))
    claims("batch")
    assert (len(finishes), max(finishes) > 1) == (2, bool(burst))


def test_a_burst_of_new_steps_stops_where_the_quota_ends(app, harness, claims, spend, work, ran):
    @app.job(scope=1, concurrency=4)
    class Items(Batchable[int]):
        def start(self, ctx):
            return range(20)

        def execute(self, ctx, scope):
            ran.extend(scope)

    app.tenants.set("acme", daily_executions=30)
    app.enqueue_many([work.job("used")] * 21, tenant="acme")
    harness.advance("1s")
    ran.clear()
    app.execute_batch(Items(), tenant="acme")
    assert (max(claims("batch")), ran) == (4, list(range(8)))


def test_what_cannot_start_within_2_ms_obeys_an_abort_and_a_priority(
    app, stored, other, claims, spend, ran
):
    @app.future
    def work(number: int):
        ran.append(number)
        if number == 3:
            other.abort(ids[4])
            other.enqueue(JobRef("work", {"number": -1}), priority=1)
            spend(0.003)

    ids = app.enqueue_many(map(work.job, range(8)))
    assert claims()[:2] == [1, 7]
    assert ran == [0, 1, 2, 3, -1, 5, 6, 7]
    assert (app.jobs.get(ids[5]).attempts, app.jobs.get(ids[4]).attempts) == (1, 0)
    audit(stored)


def test_chunks_behind_a_slow_one_obey_an_abort(app, stored, other, claims, spend, ran):
    @app.job(scope=1, concurrency=10)
    class Items(Batchable[int]):
        def start(self, ctx):
            return range(50)

        def execute(self, ctx, scope):
            ran.extend(scope)
            if scope == [3]:
                other.abort(ctx.job_id)
                spend(0.003)

    app.execute_batch(Items())
    assert (max(claims("batch")), ran) == (10, [0, 1, 2, 3])
    audit(stored)
