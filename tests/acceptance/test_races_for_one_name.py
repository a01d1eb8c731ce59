"""Real processes that race for one unique key, or against one signal's timeout."""

import multiprocessing
import random
import time
from collections import Counter

from apexq import App, JobRef, WaitFor
from tests.support.waiting import wait_for


def edit_and_debounce(url):
    """Each submit must get a job that starts after its edit."""
    app = App("crm", redis_url=url)
    for _ in range(10):
        edited_at = app.now()
        job_id = app.enqueue(JobRef("Note"), unique_key="7", delay="5ms", on_duplicate="replace")
        started_at = app.jobs.get(job_id).started_at
        assert started_at is None or started_at >= edited_at


def test_fifty_processes_that_debounce_one_key_never_miss_an_edit(cluster, server):
    cluster.beat(), cluster.worker()
    cluster.app.jobs.wait(cluster.app.enqueue(cluster.jobs.Note()), 60)
    forks = multiprocessing.get_context("fork")
    editors = [forks.Process(target=edit_and_debounce, args=(server.url,)) for _ in range(50)]
    for editor in editors:
        editor.start()
    for editor in editors:
        editor.join(60)
    assert [editor.exitcode for editor in editors] == [0] * 50
    wait_for(lambda: all(job.ok for job in cluster.app.jobs.list()))
    assert cluster.app.jobs.count() < 500


def test_a_signal_that_races_with_the_timeout_and_an_abort_has_one_outcome(cluster):
    app, choices = cluster.app, random.Random(1)
    cluster.beat(), cluster.worker()
    app.jobs.wait(app.enqueue(cluster.jobs.Note()), 60)
    chains = []
    for number in range(120):
        waiting = WaitFor(f"go:{number}", timeout=f"{choices.choice([1, 3, 6, 60_000])}ms")
        chains.append(ids := app.chain(waiting, cluster.jobs.Note()))
        time.sleep(choices.uniform(0, 0.005))
        if number % 3 == 0:
            app.abort(ids[0])
        assert app.signal(f"go:{number}", number)
    outcomes = Counter()
    for number, ids in enumerate(chains):
        waited, following = (app.jobs.wait(each, 60) for each in ids)
        outcomes[waited.status] += 1
        assert (waited.result, following.attempts) == ((number, 1) if waited.ok else (None, 0))
    assert set(outcomes) == {"Completed", "Failed", "Aborted"}
