"""The governor limits and `ctx.limits`, in the Harness."""

import time

import pytest

import apexq
from apexq import InvalidJob, StepLimitExceeded
from apexq_testkit import make_context
from tests.support.waiting import finished


def compute(seconds):
    until = time.process_time() + seconds
    while time.process_time() < until:
        pass


def test_a_step_that_catches_its_limit_still_fails_and_commits_nothing(app, harness, work, ran):
    @app.future(cpu_limit="100ms")
    def greedy():
        work.enqueue("child")
        try:
            compute(60)
        except StepLimitExceeded:
            ran.append("caught")

    job = finished(harness, greedy.enqueue())
    assert (job.error_type, ran) == ("StepLimitExceeded", ["caught"])


def test_ctx_limits_counts_only_this_step(app, harness, ran):
    @app.future(timeout="1m")
    def measures(seconds: float):
        compute(seconds)
        ran.append(apexq.current().limits)

    app.enqueue_many([measures.job(0.3), measures.job(0)])
    harness.drain()
    assert ran[0].cpu_seconds >= 0.25 > ran[1].cpu_seconds
    assert 0 < ran[0].seconds_left < 59.8


@pytest.mark.parametrize(
    "option",
    [{"memory_limit": each} for each in ("lots", 512, "-1GB", True, 1.5)]
    + [{"cpu_limit": each} for each in ("soon", "0s")],
    ids=str,
)
def test_a_bad_limit_is_refused_by_name(app, option):
    with pytest.raises(InvalidJob, match=f"{next(iter(option))} is .*expected"):
        app.future(name="job", **option)(lambda: None)


def test_make_context_can_stand_for_a_stopping_worker_near_its_limits():
    ctx = make_context(stopping=True, limits=(59.0, 10**9, 2.0), resume_from=7)
    assert (ctx.stopping, ctx.limits.seconds_left, ctx.resume_from) == (True, 2.0, 7)
