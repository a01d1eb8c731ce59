"""The features that docs/adding-a-wait.md shows work, with no change to the core."""

import re
from datetime import timedelta
from pathlib import Path

import pytest

from apexq import upgrading
from apexq.client import calls
from apexq.store import scripts
from tests.support.audit import audit

PAGE = Path(__file__).parents[2] / "docs" / "adding-a-wait.md"
BEFORE = "require('features.batches.slots')"


@pytest.fixture(autouse=True)
def with_the_feature(monkeypatch):
    examples = re.findall(r"```lua\n(.*?)```", PAGE.read_text(), re.DOTALL)
    feature = "local timed_waits = require('core.timed_waits')\n" + "".join(examples)
    read = scripts._read
    monkeypatch.setattr(
        scripts, "_read", lambda path: read(path).replace(f"\n{BEFORE}", f"\n{feature}{BEFORE}")
    )
    scripts.library.cache_clear()
    yield
    scripts.library.cache_clear()


def enqueue(app, job, copies=1, **option):
    payload = calls.payload(app.registry, job)
    payload.spec = payload.spec | option
    requests = [calls.enqueue_call(payload, {}) for _ in range(copies)]
    app.store.jobs.submit(requests)
    return [request["id"] for request in requests]


def test_jobs_wait_for_the_other_job(app, harness, work, stored):
    first = app.enqueue(work.job(), delay="1h")
    aborted, *followers = enqueue(app, work.job(), copies=450, after_job=first)
    app.abort(aborted)
    harness.drain()
    job = app.jobs.get(followers[-1])
    assert (job.status, job.held_for, job.wait.job_id) == ("Holding", "after_job", first)
    audit(stored)
    upgrading.repair(app)
    harness.advance("1h")
    assert app.jobs.count(ok=True) == 1 + len(followers)
    audit(stored)


def test_a_timed_wait_keeps_the_order_of_its_jobs(app, harness, work, ran, stored):
    time = app.now() + timedelta(hours=1)
    labels = [str(number) for number in range(30)]
    ids = [enqueue(app, work.job(each), embargo=time.timestamp() * 1000)[0] for each in labels]
    harness.advance("59m")
    assert (app.jobs.get(ids[0]).wait.opens_at, ran) == (time, [])
    audit(stored)
    harness.advance("1m")
    assert ran == labels
