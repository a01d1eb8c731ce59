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


def test_a_batchs_chunks_do_not(app, claims, spend):
    @app.job(scope=1, concurrency=20)
    class Items(Batchable[int]):
        def start(self, ctx):
            return range(50)

        def execute(self, ctx, scope): ...

    job_id = app.execute_batch(Items())
    assert (max(claims("batch")), app.jobs.get(job_id).ok) == (1, True)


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
