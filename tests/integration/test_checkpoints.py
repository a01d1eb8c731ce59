import asyncio
from contextlib import contextmanager, suppress
from itertools import islice

import pytest

import apexq
from apexq import Batchable, Checkpoint, InvalidJob, InvalidState, LimitExceeded, Queueable, Retry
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
            yield Checkpoint(page)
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

    assert "yield Checkpoint(value)" in finished(harness, app.enqueue(Listed())).extended_status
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
            yield Checkpoint(1)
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


def pages(ctx, counts=False):
    for page in range(ctx.resume_from or 0, 10):
        if page == 6 and ctx.attempt == 1:
            raise Retry(after="1s")
        ctx.count("pages", counts)
        yield from range(page * 100, page * 100 + 100)
        yield Checkpoint(page + 1)


def in_groups(items):
    while group := list(islice(items, 250)):
        yield from group


@pytest.mark.parametrize("counts", [False, True])
@pytest.mark.parametrize("buffer", [iter, in_groups, list, lambda items: reversed(list(items))])
def test_a_buffer_in_start_loses_and_doubles_nothing(app, harness, buffer, counts):
    seen = []

    @app.job(retries=1)
    class Load(Batchable[int]):
        def start(self, ctx):
            for number, item in enumerate(buffer(pages(ctx, counts))):
                assert number != 300 or ctx.attempt != 2
                yield item

        def execute(self, ctx, scope):
            seen.extend(scope)

    job = finished(harness, app.execute_batch(Load()), after="1m")
    assert (job.ok, sorted(seen), job.counts["pages"]) == (True, list(range(1000)), 10 * counts)


@pytest.mark.parametrize("reorder", [sorted, set])
def test_a_checkpoint_cannot_be_sorted(app, harness, reorder):
    @app.job
    class Load(Batchable[int]):
        def start(self, ctx):
            return reorder(pages(ctx))

        def execute(self, ctx, scope): ...

    job = finished(harness, app.execute_batch(Load()), after="1m")
    assert (job.status, "lose its place" in job.extended_status) == ("Failed", True)


def test_a_start_that_does_not_resume_begins_afresh(app, harness, stored):
    @app.job(stateful=True)
    class Load(Batchable[int]):
        pages: int = 0

        def start(self, ctx):
            for page in range(10):
                if page == 6 and ctx.attempt == 1:
                    raise Retry(after="1s")
                self.pages += 1
                ctx.count("pages")
                yield from range(100)
                yield Checkpoint(page + 1)

        def execute(self, ctx, scope):
            ctx.count("records", len(scope))

        def finish(self, ctx):
            return self.pages

    job = finished(harness, app.execute_batch(Load()), after="1m")
    assert (job.ok, job.result, job.counts) == (True, 10, {"pages": 10, "records": 1000})
    assert "did not read ctx.resume_from" in job.extended_status
    audit(stored)


def test_a_checkpoint_saves_a_queueables_fields_but_not_for_its_finalizer(app, harness, ran):
    @app.job
    class Total(Queueable):
        total: int = 0

        def execute(self, ctx):
            for page in range(ctx.resume_from or 0, 10):
                self.total += 100
                if page == 6 and ctx.attempt == 1:
                    raise Retry(after="1s")
                ctx.checkpoint(page + 1)
            return self.total

        def finalize(self, ctx, error):
            ran.append(self.total)

    with pytest.warns(UserWarning, match="since finalize gets them as they were submitted"):
        job = finished(harness, app.enqueue(Total()), after="1m")
    assert (job.result, ran) == (1000, [0])


def test_a_private_total_that_a_resumed_step_lacks_is_noted(app, harness):
    @app.job
    class Total(Queueable):
        _total: int = 0

        def execute(self, ctx):
            if not ctx.resume_from:
                self._total += 1
                ctx.checkpoint(1)
                raise Retry(after="1s")

    with pytest.warns(UserWarning, match=r"Total\._total was dropped"):
        assert finished(harness, app.enqueue(Total()), after="1m").ok


@pytest.mark.parametrize("is_async", [False, True])
def test_a_middleware_commits_its_own_transaction_with_each_checkpoint(app, harness, is_async):
    committed = []

    @contextmanager
    def transaction(ctx, job):
        pending.clear()

        def commit():
            committed.extend(pending)
            pending.clear()

        async def commit_async():
            commit()

        ctx.on_checkpoint(commit_async if is_async else commit)
        yield
        commit()

    @app.future(retries=1)
    async def write():
        ctx = apexq.current()
        for row in range(ctx.resume_from or 0, 4):
            pending.append(row)
            assert row != 2 or ctx.attempt > 1
            await ctx.aio.checkpoint(row + 1)

    pending = []
    app.middleware.append(transaction)
    assert (finished(harness, write.enqueue(), after="1m").ok, committed) == (True, [0, 1, 2, 3])


def test_a_step_cannot_succeed_after_a_checkpoint_was_cancelled(app, harness):
    @app.future
    async def step():
        ctx = apexq.current()
        ctx.on_checkpoint(asyncio.Event().wait)
        with suppress(TimeoutError):
            await asyncio.wait_for(ctx.aio.checkpoint(1), 0.01)

    assert "cancelled halfway" in finished(harness, step.enqueue()).extended_status
