import itertools
import json
from decimal import Decimal

import pytest

from apexq import App, Batchable, InvalidJob, InvalidState, JobRef, LimitExceeded, NotFound, Retry
from tests.integration.batching import run
from tests.support.audit import audit
from tests.support.waiting import finished


@pytest.fixture
def trace():
    return []


@pytest.fixture
def Items(app, trace, broken):
    def step(ctx, name):
        trace.append(name)
        ctx.count("steps")
        if name in broken:
            raise ValueError(f"{name} is broken")

    @app.job(scope=2)
    class Items(Batchable[int]):
        count: int = 5
        waits: bool = False

        def start(self, ctx):
            if self.waits and ctx.attempt == 1:
                raise Retry(after="1h")
            yield from range(self.count)
            step(ctx, "start")

        def execute(self, ctx, scope):
            ctx.count("sum", sum(scope))
            step(ctx, ctx.chunk)

        def finish(self, ctx):
            step(ctx, "finish")
            return {"sum": ctx.counts["sum"], "errors": ctx.number_of_errors}

    return Items


def run_one_step(harness):
    harness._run_next_step()


def test_start_then_chunks_in_order_then_finish(harness, Items, trace):
    job = run(harness, Items())
    assert trace == ["start", 1, 2, 3, "finish"]
    assert (job.ok, job.total_job_items, job.job_items_processed) == (True, 3, 3)
    assert job.result == {"sum": 10, "errors": 0}


def test_finish_runs_also_with_no_records(harness, Items, trace):
    assert run(harness, Items(count=0)).ok
    assert trace == ["start", "finish"]


def test_only_concurrency_chunks_are_queued_at_a_time(app, harness, Items):
    app.execute_batch(Items(count=20), scope=1, concurrency=3)
    for done in range(10):
        run_one_step(harness)
        queue = app.health().queues["batch"]
        assert (queue.startable, queue.waiting) == (3, 20 - done)


def test_a_failed_chunk_keeps_its_records_and_the_others_go_on(app, harness, Items, broken):
    broken.add(2)
    job = run(harness, Items())
    assert (job.status, job.ok, job.number_of_errors, job.job_items_processed) == (
        "Completed",
        False,
        1,
        3,
    )
    assert job.result == {"sum": 5, "errors": 1}
    assert job.extended_status == "ValueError: 2 is broken"
    [error] = app.jobs.errors(job.id)
    assert (error.phase, error.chunk, error.type, error.records) == (
        "execute",
        2,
        "ValueError",
        [2, 3],
    )
    assert "raise ValueError" in error.traceback


def test_retry_reruns_only_what_failed_and_then_finish(app, harness, Items, broken, trace):
    broken.update({1, 3})
    job = run(harness, Items())
    for mended, rerun, errors in [(1, [1, 3, "finish"], 1), (3, [3, "finish"], 0)]:
        broken.remove(mended)
        trace.clear()
        app.jobs.retry(job.id)
        harness.drain()
        job = app.jobs.get(job.id)
        assert (trace, job.number_of_errors, job.job_items_processed) == (rerun, errors, 3)
    assert (job.ok, job.counts["sum"], app.jobs.errors(job.id)) == (True, 10, [])
    with pytest.raises(InvalidState, match="no failed step"):
        app.jobs.retry(job.id)


@pytest.mark.parametrize(
    ("phase", "rerun"), [("start", ["start", 1, 2, 3, "finish"]), ("finish", ["finish"])]
)
def test_a_failed_start_or_finish_fails_the_job_and_can_be_retried(
    app, harness, raw, Items, broken, trace, phase, rerun
):
    broken.add(phase)
    job = run(harness, Items())
    assert (job.status, [error.phase for error in app.jobs.errors(job.id)]) == ("Failed", [phase])
    assert not raw.keys("*:chunks:*")

    broken.clear()
    trace.clear()
    app.jobs.retry(job.id)
    harness.drain()
    job = app.jobs.get(job.id)
    assert (job.ok, trace, job.counts, app.jobs.errors(job.id)) == (
        True,
        rerun,
        {"steps": 5, "sum": 10},
        [],
    )


def test_each_chunk_has_its_own_retries_and_a_stable_key(app, harness):
    keys = []

    @app.job(retries=1, scope=1)
    class Flaky(Batchable[int]):
        def start(self, ctx):
            return [1, 2]

        def execute(self, ctx, scope):
            keys.append(ctx.idempotency_key)
            assert ctx.attempt == 2 and ctx.chunk == 1  # noqa: PT018

    job_id = app.execute_batch(Flaky())
    harness.advance("1m")
    app.jobs.retry(job_id)
    harness.advance("1m")
    assert [len(list(same)) for _, same in itertools.groupby(keys)] == [2, 2, 2]
    assert len(set(keys)) == 3
    assert app.jobs.get(job_id).number_of_errors == 1


def test_after_an_abort_no_chunk_starts_nor_finish_until_a_retry(app, harness, Items, trace):
    job_id = app.execute_batch(Items())
    run_one_step(harness)
    run_one_step(harness)
    app.abort(job_id)
    harness.drain()
    assert (trace, app.jobs.get(job_id).status) == (["start", 1], "Aborted")
    assert app.usage().active_batches.used == 0
    app.jobs.retry(job_id)
    assert finished(harness, job_id).result == {"sum": 10, "errors": 0}
    assert trace == ["start", 1, 2, 3, "finish"]


def test_an_aborted_batch_gives_up_its_records_for_memory_and_says_so(app, harness, raw, Items):
    job_id = app.execute_batch(Items())
    run_one_step(harness)
    app.abort(job_id)
    raw.config_set("maxmemory", int(raw.info("memory")["used_memory"] / 0.76))
    try:
        app.store.upkeep.trim(app.settings.retention)
    finally:
        raw.config_set("maxmemory", 0)
    assert (raw.keys("*:chunks:*"), app.jobs.get(job_id).can_retry) == ([], False)
    with pytest.raises(InvalidState, match="must start over"):
        app.jobs.retry(job_id)


@pytest.mark.parametrize(("stateful", "total"), [(True, Decimal("2.2")), (False, Decimal(0))])
def test_fields_carry_over_only_if_stateful_and_only_from_a_success(app, harness, stateful, total):
    @app.job(stateful=stateful, scope=1)
    class Total(Batchable[Decimal]):
        total: Decimal = Decimal(0)

        def start(self, ctx):
            return [Decimal("1.1")] * 3

        def execute(self, ctx, scope):
            self.total += scope[0]
            assert ctx.chunk != 2

        def finish(self, ctx):
            return str(self.total)

    job = run(harness, Total())
    assert (job.result, job.args) == (str(total), {"total": "0"})


@pytest.mark.parametrize(
    "setting",
    [
        pytest.param(name, marks=pytest.mark.harness(limits={name: 300_000}))
        for name in ("batch_records", "batch_bytes")
    ],
)
def test_a_start_that_never_ends_fails_at_the_limit_and_leaves_nothing(app, harness, raw, setting):
    @app.job(retries=5)
    class Endless(Batchable[int]):
        def start(self, ctx):
            return itertools.count()

        def execute(self, ctx, scope): ...

    job = run(harness, Endless())
    assert (job.status, job.attempts, raw.keys("*:chunks:*")) == ("Failed", 1, [])
    assert f"limits.{setting} is 300,000" in job.extended_status


def test_bad_options_are_refused_with_the_cause(app, harness, Items):
    class Stateful(Items):
        pass

    with pytest.raises(InvalidJob, match="scope is 0"):
        app.execute_batch(Items(), scope=0)
    with pytest.raises(InvalidJob, match="Use concurrency=1"):
        app.job(stateful=True, concurrency=2)(Stateful)
    app.job(stateful=True)(Stateful)
    with pytest.raises(InvalidJob, match="Use concurrency=1"):
        app.execute_batch(Stateful(), concurrency=2)
    with pytest.raises(InvalidJob, match="has no field 'cuont'. Did you mean 'count'"):  # noqa: RUF043
        app.execute_batch(JobRef("Items", {"cuont": 1}))


@pytest.mark.harness(limits={"holding_batches": 4})
def test_five_batches_are_active_and_the_rest_wait_in_the_order_set(app, harness, Items):
    active = [app.execute_batch(Items(waits=True)) for _ in range(5)]
    a, b, c, d = (app.execute_batch(Items(waits=True)) for _ in range(4))
    assert {(job.status, job.held_for) for job in app.flex_queue.list()} == {("Holding", "slot")}
    with pytest.raises(LimitExceeded, match="holding_batches"):
        app.execute_batch(Items())

    for move, arguments, order in [
        (app.flex_queue.move_to_front, [c], [c, a, b, d]),
        (app.flex_queue.move_to_end, [a], [c, b, d, a]),
        (app.flex_queue.move_before, [d, b], [c, d, b, a]),
        (app.flex_queue.move_after, [c, b], [d, b, c, a]),
        (app.flex_queue.move_after, [c, c], [d, b, c, a]),
        (app.abort, [b], [d, c, a]),
        (app.abort, [active[0]], [c, a]),
    ]:
        move(*arguments)
        assert [job.id for job in app.flex_queue.list()] == order
    with pytest.raises(NotFound, match="not in the flex queue"):
        app.flex_queue.move_before(a, d)
    harness.advance("3h")
    assert all(app.jobs.get(each).ok for each in (a, c, d))


@pytest.mark.harness(limits={"active_batches": 1, "holding_batches": 0})
def test_children_wait_even_when_the_flex_queue_is_full(app, harness, Items):
    @app.future
    def launch():
        for _ in range(3):
            app.execute_batch(Items())

    launch.enqueue()
    harness.drain()
    assert [job.ok for job in app.jobs.list(name="Items")] == [True] * 3


def test_aborting_a_retry_keeps_every_error_with_its_records(app, harness, Items, broken):
    broken.update({1, 2, 3})
    job = run(harness, Items())
    errors = app.jobs.errors(job.id)
    app.jobs.retry(job.id)
    app.abort(job.id)
    assert (app.jobs.errors(job.id), app.jobs.get(job.id).number_of_errors) == (errors, 3)


def test_private_attributes_belong_to_one_step(app, harness):
    @app.job(stateful=True, scope=1)
    class Syncing(Batchable[int]):
        _client: object = None

        def start(self, ctx):
            return [1, 2]

        def execute(self, ctx, scope):
            assert self._client is None
            self._client = object()

    assert run(harness, Syncing()).ok


@pytest.mark.harness(limits={"active_batches": 1, "daily_executions": 20})
def test_batches_that_waited_for_quota_keep_their_order(app, harness, Items, trace):
    @app.future
    def filler(): ...

    app.enqueue_many([filler.job()] * 20)
    harness.drain()
    ids = [app.execute_batch(Items(), on_quota="hold") for _ in range(4)]
    harness.advance("24h")
    assert [job.id for job in app.flex_queue.list()] == ids[1:]
    harness.advance("1m")
    assert trace == ["start", 1, 2, 3, "finish"] * 4


@pytest.mark.parametrize("concurrency", [1, 3])
def test_a_batch_that_no_worker_fits_fails_after_15_minutes_and_a_retry_goes_on(
    app, harness, stored, Items, trace, concurrency
):
    newer = App("crm")

    @newer.job(name="Items")
    class WithRegion(Items):
        region: str

    job_id = app.execute_batch(Items(count=20), concurrency=concurrency)
    for _ in range(3):
        run_one_step(harness)
    fitting, app.registry = app.registry, newer.registry
    job = finished(harness, job_id, "16m")
    assert (job.status, job.job_items_processed, job.number_of_errors) == ("Failed", 2, 0)
    assert "region: Field required" in job.extended_status
    assert app.usage().active_batches.used == 0

    app.registry = fitting
    app.jobs.retry(job_id)
    assert finished(harness, job_id).result == {"sum": sum(range(20)), "errors": 0}
    assert (trace, app.jobs.errors(job_id)) == (["start", *range(1, 11), "finish"], [])
    audit(stored)


def test_a_count_name_per_record_is_not_read_again_for_each_chunk(app, harness, raw):
    @app.job(scope=100)
    class PerCustomer(Batchable[int]):
        count: int

        def start(self, ctx):
            return range(self.count)

        def execute(self, ctx, scope):
            for record in scope:
                ctx.count(f"customer {record}")
            ctx.count("chunks")
            assert (ctx.counts["chunks"], ctx.counts["nobody"]) == (ctx.chunk, 0)
            assert (ctx.counts.get("customer 0"), ctx.counts.get("nobody")) == (1, None)
            if ctx.chunk == 10:
                assert len(ctx.counts) == len(dict(ctx.counts)) == 1001

        def finish(self, ctx):
            return len(json.loads(json.dumps(ctx.counts)))

    def bytes_sent_for(count):
        before = raw.info("stats")["total_net_output_bytes"]
        job = run(harness, PerCustomer(count=count))
        assert (job.ok, job.result, len(job.counts)) == (True, count + 1, count + 1)
        return raw.info("stats")["total_net_output_bytes"] - before

    assert bytes_sent_for(20_000) < 5 * bytes_sent_for(5000)


def test_progress_counts_only_the_chunks_that_a_retry_has_got_through(app, harness, Items, broken):
    broken.update({1, 2, 3, 4})
    job = run(harness, Items(count=10))
    app.jobs.retry(job.id)
    run_one_step(harness)
    assert app.jobs.get(job.id).job_items_processed == 2


def test_long_fields_and_results_come_back_whole_and_leave_no_key(app, harness, raw):
    @app.job(stateful=True, scope=1)
    class Growing(Batchable[int]):
        text: str

        def start(self, ctx):
            return [1, 1000, 0]

        def execute(self, ctx, scope):
            self.text = self.text[0] * (scope[0] + 1)

        def finish(self, ctx):
            return self.text * 2000

    job = run(harness, Growing(text="é" * 3000))
    assert (job.args, job.result) == ({"text": "é" * 3000}, "é" * 2000)
    harness.advance("1s")
    app.jobs.purge(older_than="0s")
    assert not raw.keys(f"*{job.id}")
