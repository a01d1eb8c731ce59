"""A schedule launches a batch that chains a queueable, on real beats and workers."""

import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from datetime import timedelta
from multiprocessing import get_context

import psutil

from apexq import App, JobRef, QuotaExceeded
from tests.support.waiting import wait_for


def test_plain_celery_runs_a_schedule_its_batch_and_the_report(cluster):
    celery = [sys.executable, "-m", "celery", "-A", f"{cluster.module}:celery"]
    cluster.spawn(*celery, "worker")
    cluster.spawn(*celery, "beat")
    app = cluster.app
    app.schedule("Nightly", app.now() + timedelta(seconds=1), cluster.jobs.Launch())
    mail = app.enqueue(cluster.jobs.Mail())

    [run] = wait_for(lambda: [run for run in app.triggers.runs("Nightly") if run.ended_at])
    [batch] = app.jobs.list(parent_id=run.job_id)
    [report] = app.jobs.list(parent_id=batch.id)
    assert run.ok
    assert (batch.total_job_items, batch.counts["sum"]) == (10, sum(range(1000)))
    assert (report.args["text"], report.ok) == ("counted 1000", True)
    assert app.jobs.wait(mail, timeout=30).ok
    assert app.usage().daily_executions.by_job == {"Numbers": 12, "Launch": 1, "Note": 1, "Mail": 1}


def test_killing_the_lock_holder_twice_doubles_no_fire_and_another_beat_takes_over(cluster):
    cluster.beats(3)
    cluster.worker()
    app = cluster.app
    app.schedule("Every second", "* * * * * ?", cluster.jobs.Tick(), overlap="allow")

    def fired_after(moment):
        return next(app.jobs.list(since=moment), None)

    for _ in range(2):
        moment = app.now()
        wait_for(lambda moment=moment: fired_after(moment))
        cluster.lock_holder().kill()
        killed_at = app.now() + timedelta(milliseconds=1)
        wait_for(lambda killed_at=killed_at: fired_after(killed_at))
        first = list(app.jobs.list(since=killed_at))[-1]
        assert first.created_at - killed_at < timedelta(seconds=4)

    app.triggers.pause("Every second")
    fires = app.triggers.get("Every second").times_triggered
    wait_for(lambda: len(cluster.journal("tock")) >= fires)
    times = Counter(entry["scheduled_for"] for entry in cluster.journal("tick"))
    assert (len(times), set(times.values())) == (fires, {1})


def submit_until_refused(url, start_at):
    app, accepted = App("crm", redis_url=url), []
    app.now()
    time.sleep(max(start_at - time.time(), 0))
    try:
        while True:
            accepted.append(app.enqueue(JobRef("Note")))
    except QuotaExceeded:
        return accepted


def test_racing_producers_get_exactly_the_quota_and_all_of_it_runs(cluster):
    cluster.configure("[limits]\ndaily_executions = 200")
    cluster.beat()
    cluster.worker()
    with ProcessPoolExecutor(4, get_context("fork")) as producers:
        start_at = time.time() + 0.5
        shares = producers.map(submit_until_refused, [cluster.url] * 4, [start_at] * 4)
        accepted = [job_id for share in shares for job_id in share]

    assert len(accepted) == 200
    assert all(cluster.app.jobs.wait(job_id, timeout=30).ok for job_id in accepted)
    assert sorted(entry["job_id"] for entry in cluster.journal("ended")) == sorted(accepted)
    assert cluster.app.usage().daily_executions.used == 200


def test_a_batch_whose_worker_is_killed_completes_with_exact_counts(cluster):
    cluster.beat()
    worker = cluster.worker()
    numbers = cluster.jobs.Numbers(count=10_000, gated_chunk=20, gate="go")
    job_id = cluster.app.execute_batch(numbers)
    wait_for(lambda: len(cluster.journal("chunk")) == 20)

    worker.kill()
    killed_at = time.time()
    (cluster.directory / "go").touch()
    cluster.worker()

    job = cluster.app.jobs.wait(job_id, timeout=60)
    assert (job.ok, job.job_items_processed) == (True, 50)
    assert job.counts == {"records": 10_000, "sum": sum(range(10_000))}
    assert [entry["chunk"] for entry in cluster.journal("chunk")] == [*range(1, 21), *range(20, 51)]
    assert cluster.journal("chunk")[20]["at"] - killed_at < 20  # with the default lease


def peak_megabytes(process):
    """The kernel's high-water mark, so that no spike between samples is missed."""
    with open(f"/proc/{process.pid}/status") as status:  # noqa: PTH123
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1024


def test_a_million_records_leave_the_workers_memory_flat(cluster):
    worker = cluster.worker(concurrency=1)
    app, processes = cluster.app, [psutil.Process(worker.pid), *worker.children()]
    assert app.jobs.wait(app.execute_batch(cluster.jobs.Numbers(count=50_000, quiet=True)), 60).ok
    before = [peak_megabytes(process) for process in processes]

    job = app.jobs.wait(app.execute_batch(cluster.jobs.Numbers(count=10**6, quiet=True)), 120)

    assert (job.ok, job.counts["records"], job.total_job_items) == (True, 10**6, 5000)
    for process, peak in zip(processes, before, strict=True):
        assert peak_megabytes(process) - peak < 4  # the records alone would take 36
    assert not cluster.raw.keys("*:chunks:*")
