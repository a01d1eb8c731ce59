"""The feature that docs/adding-a-wait.md shows works, with no change to the core."""

import re
from pathlib import Path

import pytest

from apexq.client import calls
from apexq.store import scripts
from tests.support.audit import audit

PAGE = Path(__file__).parents[2] / "docs" / "adding-a-wait.md"
BEFORE = "require('features.batches.slots')"


@pytest.fixture(autouse=True)
def with_the_feature(monkeypatch):
    [feature] = re.findall(r"```lua\n(.*?)```", PAGE.read_text(), re.DOTALL)
    read = scripts._read
    monkeypatch.setattr(
        scripts, "_read", lambda path: read(path).replace(f"\n{BEFORE}", f"\n{feature}{BEFORE}")
    )
    scripts.library.cache_clear()
    yield
    scripts.library.cache_clear()


def enqueue_after(app, job, other, copies=1):
    payload = calls.payload(app.registry, job)
    payload.spec = payload.spec | {"after_job": other}
    requests = [calls.enqueue_call(payload, {}) for _ in range(copies)]
    app.store.jobs.submit(requests)
    return [request["id"] for request in requests]


def test_jobs_wait_for_the_other_job(app, harness, work, stored):
    first = app.enqueue(work.job(), delay="1h")
    aborted, *followers = enqueue_after(app, work.job(), first, copies=450)
    app.abort(aborted)
    harness.drain()
    job = app.jobs.get(followers[-1])
    assert (job.status, job.held_for, job.wait.job_id) == ("Holding", "after_job", first)
    audit(stored)
    harness.advance("1h")
    assert app.jobs.count(ok=True) == 1 + len(followers)
    audit(stored)
