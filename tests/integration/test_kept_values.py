"""Fields, counts and results that one step leaves for another: right, or a note, or an error."""

import pytest
from pydantic import BaseModel, Field, SecretStr

from apexq import Batchable, Queueable
from tests.support.audit import audit
from tests.support.waiting import finished

pytestmark = pytest.mark.filterwarnings("ignore:A change to", "ignore:The result was not kept")


def test_finish_starts_again_from_what_the_chunks_left(app, harness, stored, broken):
    @app.job(stateful=True, scope=2)
    class Invoice(Batchable[int]):
        cents: int = 0

        def start(self, ctx):
            return range(10)

        def execute(self, ctx, scope):
            assert ctx.chunk not in broken
            self.cents += 100 * len(scope)
            ctx.count("lines", len(scope))

        def finish(self, ctx):
            self.cents += 50
            ctx.count("lines")
            ctx.count("fees")
            ctx.checkpoint(1)
            assert "finish" not in broken
            return self.cents

    broken.update([1, 2, "finish"])
    job_id = app.execute_batch(Invoice())
    for mended in ({1, "finish"}, {2}):
        assert not finished(harness, job_id).ok
        audit(stored)
        broken -= mended
        app.jobs.retry(job_id)
    job = finished(harness, job_id)
    assert (job.ok, job.result, job.counts) == (True, 1050, {"lines": 11, "fees": 1})
    assert not stored.keys("chunk-counts:*")


@pytest.mark.parametrize("stateful", [False, True])
def test_a_batchs_private_total_is_noted_but_not_its_client(app, harness, stateful):
    @app.job(stateful=stateful)
    class Total(Batchable[int]):
        counts: bool
        _total: int = 0
        _client: object = None

        def start(self, ctx):
            return [1]

        def execute(self, ctx, scope):
            self._client = object()
            self._total += self.counts

    notes = [finished(harness, app.enqueue(Total(counts=each))).extended_status for each in (1, 0)]
    assert ("Total._total was dropped" in notes[0], notes[1]) == (True, None)


def test_a_chunks_error_does_not_hide_a_dropped_change(app, harness):
    @app.job(scope=1)
    class Total(Batchable[int]):
        total: int = 0

        def start(self, ctx):
            return [1, 0]

        def execute(self, ctx, scope):
            self.total += 1 // scope[0]

    note = finished(harness, app.enqueue(Total())).extended_status
    assert ("ZeroDivisionError" in note, "was dropped" in note) == (True, True)


@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.parametrize("stateful", [False, True])
def test_a_finalizer_sees_a_stateful_jobs_fields(app, harness, ran, stateful, fails):
    @app.job(stateful=stateful, retries=1)
    class Logging(Queueable):
        lines: list[str] = []

        def execute(self, ctx):
            self.lines.append(f"attempt {ctx.attempt}")
            assert ctx.attempt == 2
            assert not fails

        def finalize(self, ctx, error):
            ran.extend(self.lines)

    job = finished(harness, app.enqueue(Logging()), after="1m")
    assert ran == ["attempt 2"] * stateful
    assert ("stateful=True" in (job.extended_status or "")) != stateful


class Login(BaseModel):
    password: SecretStr | None = None
    token: str = Field("", exclude=True)


@pytest.mark.parametrize("is_typed", [False, True])
@pytest.mark.parametrize(
    ("login", "why"),
    [
        (Login(password="s3cret"), "a SecretStr"),
        (Login(token="s3cret"), "'token'"),
        (Login(), None),
    ],
)
def test_a_result_reaches_the_next_stage_equal_or_not_at_all(app, harness, login, why, is_typed):
    def log_in():
        return [login]

    @app.job
    class Use(Queueable):
        def execute(self, ctx):
            return ctx.results[0] == [login if is_typed else login.model_dump()]

    log_in.__annotations__ = {"return": list[Login]} if is_typed else {}
    first, second = app.chain(app.future(log_in).job(), Use())
    reader = finished(harness, second)
    assert app.jobs.get(first).ok
    assert why in reader.extended_status if why else reader.result
    assert "s3cret" not in repr(reader)
