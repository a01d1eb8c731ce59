"""Chains with stages that run side by side, and the results that they hand on."""

from datetime import date
from decimal import Decimal

import pytest
from pydantic import BaseModel

from apexq import Batchable, InvalidJob, InvalidState, JobRef, Queueable
from tests.support.audit import audit
from tests.support.stored import PERMANENT_KEYS, ROOT
from tests.support.waiting import finished


class Invoice(BaseModel):
    day: date
    total: Decimal


@pytest.fixture
def gathered():
    return []


@pytest.fixture
def Gather(app, gathered, broken):
    @app.job
    class Gather(Queueable):
        def execute(self, ctx):
            assert "gather" not in broken
            gathered.append(list(ctx.results))

    return Gather


@pytest.fixture
def balance(app, broken):
    @app.future
    def balance(account: int) -> Decimal:
        assert account not in broken
        return Decimal(account) / 10

    return balance


def test_results_come_in_the_order_given_and_typed(app, harness, Gather, balance, gathered):
    @app.job(priority=5)
    class Bill(Queueable):
        async def execute(self, ctx) -> Invoice:
            return Invoice(day=date(2027, 3, 1), total=Decimal("1.10"))

    @app.future
    def untyped():
        return (date(2027, 3, 1), 2)

    stage = [balance.job(1), Bill(), untyped.job(), JobRef("balance", {"account": 2})]
    first, last = app.chain(stage, Gather())
    assert (len(first), app.jobs.get(last).held_for) == (4, "chain")
    harness.drain()
    invoice = Invoice(day=date(2027, 3, 1), total=Decimal("1.10"))
    assert gathered == [[Decimal("0.1"), invoice, ["2027-03-01", 2], Decimal("0.2")]]


def test_each_job_of_a_stage_reads_the_one_before(app, harness, Gather, balance, gathered):
    app.chain(Gather(), balance.job(1), [Gather(), Gather()], [], Gather())
    harness.drain()
    assert gathered == [[], [Decimal("0.1")], [Decimal("0.1")], []]


def test_an_empty_stage_passes_straight_on(app, harness, Gather, gathered):
    assert app.chain([], []) == [[], []]
    assert app.chain([], Gather())[0] == []
    harness.drain()
    assert gathered == [[]]


@pytest.mark.parametrize(
    ("stage", "message"),
    [
        ([[]], "a list inside its list"),
        ("Gather", "Stage 2 of the chain is 'Gather'"),
        ([7], "Got 7"),
    ],
)
def test_a_stage_that_is_no_job_or_list_of_jobs_stores_nothing(
    app, harness, Gather, stage, message
):
    with pytest.raises(InvalidJob, match=message):
        app.chain(Gather(), stage)
    assert not list(app.jobs.list())


def test_a_retry_puts_the_chain_back_once_all_are_ok(
    app, harness, stored, Gather, balance, broken, gathered
):
    broken |= {1, 3}
    ids, last = app.chain([balance.job(n) for n in range(4)], Gather())
    assert ids[1] in finished(harness, last).extended_status
    with pytest.raises(InvalidState, match="and 1 more instead"):
        app.jobs.retry(last)
    broken.clear()
    app.jobs.retry(ids[1])
    assert ids[3] in finished(harness, last).extended_status
    app.jobs.retry(ids[3])
    assert finished(harness, last).ok
    assert gathered == [[Decimal(n) / 10 for n in range(4)]]
    audit(stored)


def test_with_continue_a_job_that_was_not_ok_gives_none(
    app, harness, Gather, balance, broken, gathered
):
    broken.add(1)
    ids, _ = app.chain([balance.job(n) for n in range(3)], Gather(), on_failure="continue")
    app.abort(ids[2])
    harness.drain()
    broken.clear()
    app.jobs.retry(ids[1])
    harness.drain()
    assert gathered == [[0, None, None]]


def test_retention_takes_no_result_from_a_job_that_needs_it(
    app, harness, raw, Gather, balance, broken, gathered
):
    def trim_after(time):
        harness.advance(time)
        while app.store.upkeep.trim(app.settings.retention):
            pass

    broken.add("gather")
    _, last = app.chain([balance.job(n) for n in range(3)], Gather())
    trim_after("8d")
    assert [job.id for job in app.jobs.list()] == [last]
    broken.clear()
    app.jobs.retry(last)
    trim_after("8d")
    assert gathered == [[0, Decimal("0.1"), Decimal("0.2")]]
    assert set(raw.keys(ROOT + "*")) <= PERMANENT_KEYS


@pytest.mark.filterwarnings("ignore:The result was not kept")
def test_only_the_reader_fails_for_a_result_that_cannot_be_kept(app, harness, Gather):
    @app.future
    def wrong() -> int:
        return object()

    first, last = app.chain(wrong.job(), Gather())
    assert "Result 0, of wrong, was not kept" in finished(harness, last).extended_status
    assert app.jobs.get(first).ok


@pytest.mark.harness(max_steps=3000)
def test_results_are_a_sequence_of_any_length(app, harness, balance):
    @app.job
    class Look(Queueable):
        def execute(self, ctx):
            results = ctx.results
            assert results == [Decimal(n) / 10 for n in range(2500)]
            return [len(results), results[-1], results[1:3], next(reversed(results))]

    _, last = app.chain([balance.job(n) for n in range(2500)], Look())
    assert finished(harness, last).result == [2500, "249.9", ["0.1", "0.2"], "249.9"]


@pytest.mark.harness(max_steps=11_000)
@pytest.mark.slow
def test_a_chain_of_ten_thousand_is_skipped_and_put_back(app, harness, work, ran, broken):
    broken.add("0")
    ids = app.chain(*(work.job(str(n)) for n in range(10_000)))
    assert finished(harness, ids[-1]).status == "Aborted"
    broken.clear()
    app.jobs.retry(ids[0])
    assert finished(harness, ids[-1]).ok
    assert ran == ["0", *map(str, range(10_000))]


def test_finish_reads_each_chunks_result_and_a_stage_reads_that_of_finish(
    app, harness, Gather, broken, gathered
):
    @app.job(scope=2, concurrency=3)
    class Add(Batchable[int]):
        def start(self, ctx):
            return range(6)

        def execute(self, ctx, scope) -> Decimal:
            assert ctx.chunk not in broken
            return Decimal(sum(scope))

        def finish(self, ctx) -> tuple[Decimal | None, ...]:
            gathered.append(list(ctx.chunk_results))
            return tuple(ctx.chunk_results)

    broken.add(2)
    batch, _ = app.chain(Add(), Gather())
    harness.drain()
    broken.clear()
    app.jobs.retry(batch)
    harness.drain()
    assert gathered == [[1, None, 9], [1, 5, 9], [(1, 5, 9)]]


def test_a_job_shows_the_stages_around_it(app, harness, Gather, balance, broken):
    broken.add(7)
    ids, last = app.chain([balance.job(n) for n in range(10)], Gather())
    harness.drain()
    wide, own = app.inspection.chain(last).stages
    assert (wide.counts["ok"], wide.counts["not_ok"], wide.sample[0].id) == (9, 1, ids[7])
    assert (own.is_own, own.counts["skipped"]) == (True, 1)


def test_what_an_annotation_leaves_untyped_arrives_as_it_is_on_the_record(
    app, harness, Gather, gathered
):
    @app.future
    def loose() -> dict:
        return {"ids": map(int, "12"), "total": Decimal("1.5")}

    @app.job
    class PassOn(Queueable):
        def execute(self, ctx):
            return ctx.results

    app.chain(loose.job(), PassOn(), Gather())
    harness.drain()
    assert gathered == [[[{"ids": [1, 2], "total": "1.5"}]]]


def test_a_skipped_job_that_is_then_aborted_stays_so(app, harness, stored, work, ran, broken):
    broken.add("first")
    first, second, third = app.chain(*map(work.job, ["first", "second", "third"]))
    harness.drain()
    app.abort(second)
    broken.clear()
    app.jobs.retry(first)
    assert second in finished(harness, third).extended_status
    assert ran == ["first", "first"]
    audit(stored)


@pytest.mark.harness(limits={"batch_bytes": 5000})
def test_chunk_results_past_their_limit_fail_only_a_finish_that_reads_them(app, harness):
    @app.job(scope=1)
    class Bulky(Batchable[int]):
        reads: bool

        def start(self, ctx):
            return range(10)

        def execute(self, ctx, scope):
            return "x" * 1000

        def finish(self, ctx):
            return self.reads and len(ctx.chunk_results)

    assert finished(harness, app.enqueue(Bulky(reads=False))).ok
    assert "Return less" in finished(harness, app.enqueue(Bulky(reads=True))).extended_status
