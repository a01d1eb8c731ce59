"""A job that holds a unique key until it has ended may submit its own next round."""

import pytest

from apexq import Batchable, DuplicateJob, JobRef, Queueable
from tests.support.audit import audit

HELD = {"unique_key": "7", "unique_until": "ended"}


def test_the_next_round_takes_the_key_with_the_jobs_success(app, harness, stored, ran):
    @app.job(retries=1, backoff="1s")
    class Poll(Queueable):
        round: int

        def execute(self, ctx):
            following = app.enqueue(Poll(round=self.round + 1), delay="1h", **HELD)
            ran.append((self.round, following))
            assert len(ran) > 1  # so that the first attempt fails after its submit

    first = app.enqueue(Poll(round=1), **HELD)
    harness.advance("1m")
    [_, (_, kept)] = ran
    assert [job.id for job in app.jobs.list()] == [kept, first]
    with pytest.raises(DuplicateJob) as refusal:
        app.enqueue(Poll(round=1), **HELD)
    assert refusal.value.job_id == kept
    harness.advance("1h")
    assert [number for number, _ in ran] == [1, 1, 2]
    audit(stored)


def test_a_batch_submits_it_from_finish_and_not_from_a_chunk(app, harness, stored, ran):
    @app.job
    class Sweep(Batchable[int]):
        def start(self, ctx):
            return [1]

        def execute(self, ctx, scope):
            with pytest.raises(DuplicateJob):
                app.enqueue(JobRef("Sweep"), delay="1h", **HELD)

        def finish(self, ctx):
            ran.append(app.enqueue(JobRef("Sweep"), delay="1h", **HELD))

    first = app.enqueue(JobRef("Sweep"), **HELD)
    harness.advance("1m")
    with pytest.raises(DuplicateJob) as refusal:
        app.enqueue(JobRef("Sweep"), **HELD)
    assert (app.jobs.get(first).ok, [refusal.value.job_id]) == (True, ran)
    audit(stored)


def test_a_checkpoint_cannot_commit_it(app, harness):
    @app.job(retries=0)
    class Poll(Queueable):
        def execute(self, ctx):
            app.enqueue(Poll(), delay="1h", **HELD)
            ctx.checkpoint(1)

    app.enqueue(Poll(), **HELD)
    harness.advance("1m")
    [job] = app.jobs.list()
    assert job.error_type == "InvalidState"
    assert "after the last checkpoint" in job.extended_status
