import signal
import time

import pytest

from apexq import JobRef
from tests.chaos import faults
from tests.chaos.faults import taking
from tests.chaos.run import run
from tests.chaos.sharded import OF_THE_CLUSTER, run_sharded
from tests.support.waiting import wait_for


@pytest.mark.slow
def test_the_promises_hold_through_a_minute_of_faults(tmp_path):
    report = run(tmp_path, seconds=60, seed=1)
    assert report.passed, report
    assert report.faults.total() >= 10


@pytest.mark.slow
def test_the_promises_hold_on_a_cluster(tmp_path):
    report = run_sharded(tmp_path, seconds=25, seed=1)
    assert report.passed, report
    assert report.faults.keys() & {each.__name__ for each in OF_THE_CLUSTER}


# A short run of random faults can miss a guard, so each of these is aimed at one.


def freeze_a_worker_in_mid_step(system, choices):
    worker = system.those("worker")[-1]  # the wide one, which takes most of them
    ids = []

    def attempts():
        return [entry for entry in system.cluster.journal("ran") if entry["job_id"] in ids]

    def is_frozen_in_mid_step():
        """On a busy machine, its steps may have ended by the time that the signal is sent."""
        worker.process.signal_all(signal.SIGCONT)
        # The priority keeps a second attempt from waiting behind the producers' jobs.
        batch = system.app.enqueue_many([JobRef("Work", {"seconds": 2})] * 12, priority=9)
        ids.extend(batch)
        wait_for(lambda: set(batch) <= {entry["job_id"] for entry in attempts()})
        worker.process.signal_all(signal.SIGSTOP)
        frozen_at = time.monotonic()
        return any(
            entry["worker"] == worker.process.pid and frozen_at < entry["at"] + 1.5
            for entry in attempts()
        )

    with taking(worker.in_fault):
        try:
            wait_for(is_frozen_in_mid_step, timeout=60)
            wait_for(lambda: any(entry["attempt"] == 2 for entry in attempts()), timeout=60)
        finally:
            worker.process.signal_all(signal.SIGCONT)


def lose_the_reply_to_a_fire(system, choices):
    trigger = system.app.triggers.get("Cron")  # the one that allows overlap
    beats = system.those("beat")
    for beat in beats:
        beat.proxy.lose_reply_to(trigger.id.encode())
    wait_for(lambda: any(beat.proxy.replies_lost for beat in beats))


def call_the_api_all_at_once(system, choices):
    system.app.enqueue(JobRef("Work", {"children": 12, "are_calls": True}))


def pause_batches_until_a_run_starves(system, choices):
    """On a busy machine, the paused batches may not have all the slots at the first try."""
    for _ in range(5):
        if not system.starved:
            faults.pause_batches_that_have_slots(system, choices)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("guard", "fault", "finding"),
    [
        ("fencing", freeze_a_worker_in_mid_step, "outcomes_doubled"),
        ("fire-guard", lose_the_reply_to_a_fire, "fires_doubled"),
        ("throttles", call_the_api_all_at_once, "throttles_broken"),
        ("kept-quota", faults.crowd_out_the_schedules, "starved"),
        ("slot-turns", faults.hog_the_slots, "starved"),
        ("stuck-slots", pause_batches_until_a_run_starves, "starved"),
        ("memory", faults.flood_the_memory, "overfilled"),
    ],
)
def test_the_checker_fails_without_a_guard(tmp_path, guard, fault, finding):
    report = run(tmp_path, seconds=4, seed=1, faults={"aimed": (fault, 1)}, mutation=guard)
    assert getattr(report.findings, finding), report
    assert not report.passed
