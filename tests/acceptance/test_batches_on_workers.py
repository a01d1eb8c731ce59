from itertools import pairwise

from tests.support.waiting import wait_for


def test_a_job_aborted_before_any_worker_exists_never_runs(cluster):
    app, Note = cluster.app, cluster.jobs.Note
    app.abort(app.enqueue(Note(text="aborted")))
    after = app.enqueue(Note(text="after"))
    cluster.worker(concurrency=1)
    assert app.jobs.wait(after, timeout=30).ok
    assert [entry["text"] for entry in cluster.journal("began")] == ["after"]


def test_a_failing_a_doubled_and_a_lost_chunk_leave_exact_counts(cluster):
    cluster.configure('lease = "3s"')
    app, raw = cluster.app, cluster.raw
    cluster.beat()
    worker = cluster.worker()
    numbers = cluster.jobs.Numbers(count=1000, failing_chunk=7, gated_chunk=50, gate="go")
    job_id = app.execute_batch(numbers, scope=10)
    wait_for(lambda: len(cluster.journal("chunk")) == 50)
    worker.kill()

    raw.lpush("apexq:crm:wake:batch", wait_for(lambda: raw.lindex("apexq:crm:wake:batch", 0)))
    (cluster.directory / "go").touch()
    cluster.worker()

    job = app.jobs.wait(job_id, timeout=60)
    assert (job.job_items_processed, job.number_of_errors) == (100, 1)
    assert job.counts == {"records": 990, "sum": sum(range(1000)) - sum(range(60, 70))}
    assert [entry["chunk"] for entry in cluster.journal("chunk")] == [
        *range(1, 51),
        *range(50, 101),
    ]
    assert len(cluster.journal("finish")) == 1


def test_each_queue_has_one_wake_however_long_the_chain_and_large_the_batch(cluster):
    app, raw = cluster.app, cluster.raw
    app.enqueue_many([cluster.jobs.Note(text="x" * 100_000)] * 3)
    counts = [10, 10, 10**6, 10, 10, 10]
    ids = app.chain(*(cluster.jobs.Numbers(count=count, quiet=True) for count in counts))
    assert [raw.llen(f"apexq:crm:wake:{queue}") for queue in ("batch", "queueable")] == [1, 1]

    cluster.worker()
    jobs = [app.jobs.wait(job_id, timeout=120) for job_id in ids]
    assert [job.counts["records"] for job in jobs] == counts
    assert all(before.completed_at <= after.started_at for before, after in pairwise(jobs))
