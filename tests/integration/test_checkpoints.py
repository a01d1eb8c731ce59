import asyncio
from contextlib import suppress

import pytest

import apexq
from apexq import Batchable, InvalidJob, InvalidState, LimitExceeded, Queueable, Retry
from apexq_testkit import make_context
from tests.support.audit import audit
from tests.support.waiting import finished


@pytest.fixture
def Export(app, work, broken):
    @app.job
    class Export(Queueable):
        def execute(self, ctx):
            for page in range(ctx.resume_from or 0, 3):
                app.enqueue(work.job(f"page {page}"))
                ctx.count("pages")
                assert page not in broken
                ctx.checkpoint(page + 1)
            return ctx.counts["pages"]

    return Export


def test_a_retry_by_hand_goes_on_from_the_checkpoint(app, harness, stored, Export, ran, broken):
    broken.add(2)
    job = finished(harness, app.enqueue(Export()))
    assert (job.status, job.counts, ran) == ("Failed", {"pages": 2}, ["page 0", "page 1"])
    broken.clear()
    app.jobs.retry(job.id)
    assert (finished(harness, job.id).result, ran) == (3, ["page 0", "page 1", "page 2"])
    assert not stored.keys("payloads:*")


@pytest.mark.harness(replay=True)
def test_a_replayed_step_repeats_only_what_follows_its_checkpoint(app, harness, Export):
    job = finished(harness, app.enqueue(Export()))
    assert (job.counts, len(list(app.jobs.list(name="work")))) == ({"pages": 3}, 3)


@pytest.mark.parametrize("is_async", [False, True])
def test_a_start_keeps_what_it_yielded_before_a_checkpoint(app, harness, stored, is_async):
    requests, seen = [], []

    def pages(ctx):
        page = ctx.resume_from or 1
        while page:
            requests.append(page)
            yield from range(7 * page, 7 * page + 3)
            if len(requests) % 3 == 0:
                raise Retry(after="1s")
            yield from range(7 * page + 3, 7 * page + 7)
            page = page + 1 if page < 9 else None
            ctx.checkpoint(page)
        if ctx.attempt < 6:
            raise Retry(after="1s")

    async def pages_async(ctx):
        for record in pages(ctx):
            await asyncio.sleep(0)
            yield record

    @app.job(scope=5)
    class Sync(Batchable[int]):
        def start(self, ctx):
            return pages_async(ctx) if is_async else pages(ctx)

        def execute(self, ctx, scope):
            seen.append(scope)

    assert finished(harness, app.execute_batch(Sync()), after="1m").ok
    assert seen == [list(range(first, min(first + 5, 70))) for first in range(7, 70, 5)]
    assert requests == sorted(requests)
    audit(stored)


def test_each_chunk_has_its_own_checkpoint_with_a_stateful_batchs_fields(app, harness):
    @app.job(scope=3, stateful=True, retries=9, backoff="1s")
    class Total(Batchable[int]):
        total: int = 0

        def start(self, ctx):
            return range(1, 7)

        def execute(self, ctx, scope):
            for place in range(ctx.resume_from or 0, 3):
                self.total += scope[place]
                assert place < ctx.attempt
                ctx.checkpoint(place + 1)

        def finish(self, ctx):
            return [self.total, ctx.resume_from]

    assert finished(harness, app.execute_batch(Total()), after="1m").result == [21, None]


@pytest.mark.parametrize("value", [object(), (1, 2), "x" * 2**21], ids=["object", "tuple", "large"])
def test_a_value_that_cannot_be_stored_commits_nothing(app, harness, work, ran, value):
    @app.future
    def step():
        work.enqueue()
        apexq.current().checkpoint(value)

    [error] = app.jobs.errors(finished(harness, step.enqueue()).id)
    assert (error.type, "checkpoint" in error.message, ran) == (InvalidJob.__name__, True, [])


def test_a_checkpoint_that_would_lose_or_split_work_is_refused(app, harness):
    @app.job
    class Listed(Batchable[int]):
        def start(self, ctx):
            ctx.checkpoint(1)
            return [1]

        def execute(self, ctx, scope): ...

    @app.future
    def nested():
        with app.transaction():
            apexq.current().checkpoint(1)

    assert "Yield them instead" in finished(harness, app.enqueue(Listed())).extended_status
    assert "Call it after that block" in finished(harness, nested.enqueue()).extended_status


def test_a_checkpoint_stops_an_aborted_step(app, harness, other, work, ran):
    @app.future
    def step():
        work.enqueue()
        other.abort(apexq.current().job_id)
        with suppress(InvalidState):
            apexq.current().checkpoint(1)
            ran.append("went on")

    assert (finished(harness, step.enqueue()).status, ran) == ("Aborted", [])


def test_a_method_alone_shows_its_checkpoints(Export, harness):
    checkpoints = []
    Export().execute(make_context(resume_from=1, checkpoints=checkpoints))
    assert checkpoints == [2, 3]


def test_finish_begins_afresh_once_a_failed_chunk_has_run_again(app, harness, broken):
    @app.job(scope=1)
    class Total(Batchable[int]):
        def start(self, ctx):
            return [10] * 3

        def execute(self, ctx, scope):
            assert ctx.chunk not in broken
            return scope[0]

        def finish(self, ctx):
            total = ctx.resume_from or sum(filter(None, ctx.chunk_results))
            ctx.checkpoint(total)
            assert not broken
            return total

    broken.add(1)
    job_id = finished(harness, app.enqueue(Total())).id
    broken.clear()
    app.jobs.retry(job_id)
    assert finished(harness, job_id).result == 30


def test_a_start_that_fails_frees_what_it_stored_after_its_checkpoint(app, harness, raw):
    @app.job(scope=1)
    class Sync(Batchable[int]):
        def start(self, ctx):
            yield from range(3)
            ctx.checkpoint(1)
            yield from range(1000)
            raise KeyError

        def execute(self, ctx, scope): ...

    job = finished(harness, app.enqueue(Sync()))
    assert sorted(raw.hkeys(f"apexq:crm:chunks:{job.id}")) == ["1", "2", "3"]


def test_on_a_full_redis_each_attempt_gets_one_checkpoint_further(app, harness, raw, Export, ran):
    job_id = app.enqueue(Export(), delay="1s")
    raw.setrange("ballast", 2**23, "x")
    raw.config_set("maxmemory", int(raw.info("memory")["used_memory"] / 0.82))
    try:
        job = finished(harness, job_id, after="1s")
    finally:
        raw.config_set("maxmemory", 0)
    assert (job.result, job.attempts, ran) == (3, 3, ["page 0", "page 1", "page 2"])


@pytest.mark.harness(raise_errors=True)
def test_a_step_may_count_10_000_names_between_checkpoints(app, harness):
    @app.job
    class PerCustomer(Queueable):
        def execute(self, ctx):
            for page in range(2):
                for number in range(10_000):
                    ctx.count(f"customer {page}.{number}")
                with pytest.raises(LimitExceeded, match=r"'extra'.*at most 10,000 different names"):
                    ctx.count("extra")
                ctx.count(f"customer {page}.0")
                ctx.checkpoint(page)

    job = finished(harness, app.enqueue(PerCustomer()))
    assert (job.ok, len(job.counts), job.counts["customer 1.0"]) == (True, 20_000, 2)
    assert "extra" not in job.counts
