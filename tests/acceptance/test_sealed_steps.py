"""Steps are sealed on real workers, of processes and of threads."""

import signal
import time
from collections import Counter

import pytest

from apexq import JobRef
from tests.support.cluster import Cluster
from tests.support.waiting import wait_for

PROCESSES, THREADS = ("-c", "2"), ("--threads", "200")
either_pool = pytest.mark.parametrize("pool", [PROCESSES, THREADS], ids=["processes", "threads"])


@pytest.fixture
def cluster(server, tmp_path):
    with Cluster(server.url, tmp_path, "tests.support.unruly_jobs", 'lease = "2s"') as started:
        started.beat()
        yield started


def start(cluster, pool):
    return cluster.worker(*pool, "-Q", "queueable", concurrency=None)


def submit(cluster, name, **args):
    return cluster.app.enqueue(JobRef(name, args))


def outcome(cluster, job_id):
    job = cluster.app.jobs.wait(job_id, 60)
    return (job.extended_status or "ok").partition(":")[0], job.attempts


def test_two_hundred_steps_at_once_each_have_exactly_their_own_effects(cluster):
    app, worker = cluster.app, start(cluster, THREADS)
    endings = {"ok": "ok", "fail": "AssertionError", "timeout": "StepTimeout"}
    plans = [
        (("Mixed", "MixedAsync")[number % 2], {"number": number, "ending": [*endings][number % 3]})
        for number in range(1, 201)
    ]
    ids = app.enqueue_many(JobRef(*plan) for plan in plans)
    wait_for(lambda: len(cluster.journal("began")) == 200)
    assert app.health().queues["queueable"].running == 200
    (cluster.directory / "go").touch()

    for job_id, (_, plan) in zip(ids, plans, strict=True):
        assert outcome(cluster, job_id) == (endings[plan["ending"]], 1)
        made = [plan["number"]] * 3 * (plan["ending"] == "ok")
        assert [each.args["number"] for each in app.jobs.list(parent_id=job_id)] == made
        assert app.jobs.get(job_id).counts["sum"] == sum(made)
    assert all(each.parent_job_id for each in app.jobs.list(name="child"))
    assert len({entry["loop"] for entry in cluster.journal("began") if "loop" in entry}) == 1
    assert worker.terminate() == 0


@pytest.mark.parametrize(("pool", "neighbours"), [(PROCESSES, 1), (THREADS, 199)])
@pytest.mark.slow
def test_only_the_job_that_kills_its_worker_fails_for_that(cluster, pool, neighbours):
    app, workers = cluster.app, []
    ids = app.enqueue_many([JobRef("neighbour", {"seconds": 0.8})] * neighbours)
    culprit = submit(cluster, "poison")

    def supervise():
        if not (workers and workers[-1].is_running):
            workers.append(cluster.apexq("worker", *pool))
        return not next(app.jobs.list(status=["Queued", "Processing"]), None)

    wait_for(supervise, 150)
    assert [each.id for each in app.jobs.list(ok=False)] == [culprit]
    assert outcome(cluster, culprit)[0] == "WorkerLost"
    assert max(app.jobs.get(each).attempts for each in ids) > 1
    assert 3 <= len(cluster.journal("poison")) <= 4


@pytest.mark.parametrize(
    ("pool", "how", "ending"),
    [
        *((pool, how, "StepTimeout") for pool in (PROCESSES, THREADS) for how in ("system", "run")),
        (PROCESSES, "die", "ok"),
    ],
)
def test_a_stopped_steps_subprocesses_end_before_its_next_attempt(cluster, pool, how, ending):
    worker = start(cluster, pool)
    assert outcome(cluster, submit(cluster, "shell", how=how)) == (ending, 2)
    assert [entry["is_beside_another"] for entry in cluster.journal("shell")] == [False, False]
    assert worker.is_running


@either_pool
def test_what_cannot_be_stopped_ends_with_its_process_before_the_next_attempt(cluster, pool):
    kinds = ["thread", "process pool", "orphan"]
    ids = [submit(cluster, "leaves", kind=kind) for kind in kinds]
    first = start(cluster, ("-c", "3") if pool == PROCESSES else pool)
    wait_for(lambda: len(cluster.journal("leaves")) >= 3)
    start(cluster, ("-c", "1"))  # which is free to take a retry at once
    assert [outcome(cluster, each) for each in ids] == [("ok", 2)] * 3
    assert [cluster.app.jobs.get(each).result for each in ids] == ["gone"] * 3
    assert first.is_running == (pool == PROCESSES)


@either_pool
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_job_can_use_multiprocessing(cluster, pool, method):
    start(cluster, pool)
    job = cluster.app.jobs.wait(submit(cluster, "uses_processes", method=method), 90)
    assert job.ok, job.extended_status
    assert [cluster.app.jobs.get(each).args["number"] for each in job.result] == [0, 1, 2]


@pytest.mark.parametrize(
    ("pool", "waits"),
    [(PROCESSES, ["pool", "event", "item"]), (THREADS, ["item"])],
    ids=["processes", "threads"],
)
def test_timeouts_strike_in_a_wait_or_a_log_call_and_harm_nothing_else(cluster, pool, waits):
    worker = start(cluster, pool)
    assert outcome(cluster, submit(cluster, "leaves_a_daemon")) == ("ok", 1)
    ids = [submit(cluster, "blocked", on=each) for each in ["logging"] * 4 + waits]
    assert [outcome(cluster, each) for each in ids] == [("StepTimeout", 1)] * len(ids)
    assert outcome(cluster, submit(cluster, "neighbour")) == ("ok", 1)
    (cluster.directory / "go").touch()
    assert not (cluster.directory / "hurt").exists()
    assert ("step.killed" in worker.log, worker.is_running) == (False, True)


def test_a_timeout_on_threads_kills_only_its_own_subprocesses(cluster):
    worker = start(cluster, THREADS)
    slow = [submit(cluster, "runs", seconds=600), submit(cluster, "runs_async", seconds=600)]
    wait_for(lambda: len(cluster.journal("runs")) == 2)
    healthy = [submit(cluster, f"{name}_patiently", seconds=3) for name in ("runs", "runs_async")]
    assert [outcome(cluster, each) for each in slow] == [("StepTimeout", 1)] * 2
    assert [cluster.app.jobs.wait(each, 60).result for each in healthy] == [0, 0]
    assert (worker.children(), worker.is_running) == ([], True)


def test_another_steps_background_program_does_not_hold_up_a_timeout_on_threads(cluster):
    worker = start(cluster, THREADS)
    ids = cluster.app.enqueue_many([JobRef("sleeps_too_long"), JobRef("leaves_a_daemon")])
    assert [outcome(cluster, each) for each in ids] == [("StepTimeout", 1), ("ok", 1)]
    assert "worker.retiring" not in worker.log


@either_pool
def test_a_daemon_thread_that_a_step_starts_outlives_its_timeout(cluster, pool):
    cluster.environment["PYTHON_THREAD_INHERIT_CONTEXT"] = "1"  # as free-threaded 3.14 has it
    start(cluster, ("-c", "1") if pool == PROCESSES else pool)
    assert outcome(cluster, submit(cluster, "uses_a_daemon", hangs=True)) == ("StepTimeout", 1)
    assert outcome(cluster, submit(cluster, "uses_a_daemon", hangs=False)) == ("ok", 1)
    assert [each.parent_job_id for each in cluster.app.jobs.list(name="child")] == [None, None]


@either_pool
@pytest.mark.parametrize("name", ["neighbour", "awaits_for_ever"])
def test_an_abort_with_stop_interrupts_only_that_step(cluster, pool, name):
    app, worker = cluster.app, start(cluster, pool)
    stopped = submit(cluster, name, **({"gate": "never"} if name == "neighbour" else {}))
    other = submit(cluster, "neighbour", gate="go")
    wait_for(lambda: len(cluster.journal()) == 2)
    app.abort(stopped)
    assert app.jobs.get(stopped).is_running
    assert cluster.apexq("abort", stopped, "--stop").wait() == 0
    wait_for(lambda: not app.jobs.get(stopped).is_running)
    (cluster.directory / "go").touch()
    assert (app.jobs.get(stopped).status, outcome(cluster, other)) == ("Aborted", ("ok", 1))
    assert ("step.killed" in worker.log, cluster.raw.exists("apexq:crm:stopping")) == (False, 0)


def test_a_worker_whose_thread_cannot_be_stopped_finishes_the_rest_and_exits(cluster):
    app, worker = cluster.app, start(cluster, THREADS)
    healthy = submit(cluster, "neighbour", gate="go")
    stuck = [submit(cluster, "stuck", on_a_thread=each) for each in (False, True)]
    wait_for(lambda: "worker.retiring" in worker.log)
    later = submit(cluster, "neighbour")
    assert [app.jobs.get(each).status for each in stuck] == ["Processing"] * 2
    (cluster.directory / "go").touch()
    assert worker.wait() == 1
    assert [outcome(cluster, each) for each in stuck] == [("StepTimeout", 1)] * 2
    assert (outcome(cluster, healthy), app.jobs.get(later).attempts) == (("ok", 1), 0)


def test_a_coroutine_that_blocks_the_loop_for_good_costs_its_neighbours_no_retry_or_quota(cluster):
    worker = start(cluster, THREADS)
    innocent = submit(cluster, "awaits_for_ever")
    wait_for(cluster.journal)
    culprit, unbegun = cluster.app.enqueue_many([JobRef("blocks_the_loop"), JobRef("awaits")])
    assert (outcome(cluster, culprit), worker.wait()) == (("StepTimeout", 1), 1)
    assert [cluster.app.jobs.get(each).status for each in (innocent, unbegun)] == ["Queued"] * 2
    used = cluster.app.usage().daily_executions.used
    start(cluster, THREADS)
    wait_for(lambda: cluster.app.jobs.get(innocent).attempts == 2)
    assert cluster.app.usage().daily_executions.used == used


def test_the_time_that_a_worker_was_frozen_does_not_count_against_its_loop(cluster):
    worker = start(cluster, THREADS)
    submit(cluster, "leaves_the_loop_busy")
    wait_for((cluster.directory / "blocked").exists)
    time.sleep(0.3)  # for the watchdog to ask the loop, which nothing shows
    worker.signal_all(signal.SIGSTOP)
    time.sleep(cluster.app.settings.lease / 1000 + 0.5)
    worker.signal_all(signal.SIGCONT)
    time.sleep(0.3)  # for it to look again
    (cluster.directory / "go").touch()
    assert outcome(cluster, submit(cluster, "awaits")) == ("ok", 1)
    assert "worker.retiring" not in worker.log


def test_thousands_of_timeouts_at_once_do_not_end_the_worker(cluster):
    app = cluster.app
    app.enqueue_many([JobRef("sleeps_too_long")] * 3000)
    worker = start(cluster, ("--threads", "3000"))
    wait_for(lambda: app.jobs.count(error_type="StepTimeout") == 3000, 90)
    assert ("worker.retiring" in worker.log, worker.is_running) == (False, True)


def test_a_stopped_steps_queued_executor_items_never_start(cluster):
    start(cluster, THREADS)
    assert outcome(cluster, submit(cluster, "queues_items")) == ("StepTimeout", 1)
    assert outcome(cluster, submit(cluster, "frees_the_executor")) == ("ok", 1)
    assert not cluster.journal("item")


def test_a_coroutine_that_never_awaits_is_stopped_and_the_loop_goes_on(cluster):
    worker = start(cluster, THREADS)
    assert outcome(cluster, submit(cluster, "never_awaits")) == ("StepTimeout", 1)
    assert (outcome(cluster, submit(cluster, "awaits")), worker.is_running) == (("ok", 1), True)


def test_a_thread_that_lost_its_lease_is_stopped_and_its_worker_goes_on(cluster):
    worker = start(cluster, THREADS)
    job_id = submit(cluster, "neighbour", gate="go")
    wait_for(lambda: cluster.journal("neighbour"))
    worker.signal_all(signal.SIGSTOP)
    wait_for(lambda: cluster.app.jobs.get(job_id).status == "Queued")
    worker.signal_all(signal.SIGCONT)
    wait_for(lambda: "step.lease_lost" in worker.log)
    (cluster.directory / "go").touch()
    assert (outcome(cluster, job_id), worker.is_running) == (("ok", 2), True)


def test_sigterm_to_a_pool_process_is_a_loss_and_no_error_of_the_job(cluster):
    worker = start(cluster, PROCESSES)
    job_id = submit(cluster, "neighbour", gate="go")
    [entry] = wait_for(lambda: cluster.journal("neighbour"))
    next(each for each in worker.children() if each.pid == entry["pid"]).terminate()
    wait_for(lambda: len(cluster.journal("neighbour")) == 2)
    (cluster.directory / "go").touch()
    assert outcome(cluster, job_id) == ("ok", 2)


def test_busy_threads_leave_room_for_the_workers_other_queues(cluster):
    app = cluster.app
    app.enqueue_many([JobRef("neighbour", {"seconds": 0.1})] * 5000)
    cluster.worker("--threads", "4", concurrency=None)
    wait_for(lambda: app.health().queues["queueable"].running == 4)
    other = app.enqueue(JobRef("awaits"), queue="batch")
    assert app.jobs.wait(other, 30).ok
    assert Counter(each.status for each in app.jobs.list())["Queued"] > 4000
