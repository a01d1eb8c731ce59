import time

import pytest

from apexq import InvalidJob, InvalidState, JobRef, Queueable, upgrading
from apexq.databases import outbox
from tests.support.audit import audit

DEBOUNCED = {"unique_key": "7", "delay": "30s", "on_duplicate": "replace"}


def test_ignore_returns_the_job_that_has_the_key(app, harness, work, ran):
    ids = {app.enqueue(work.job(each), unique_key="7", on_duplicate="ignore") for each in "abc"}
    harness.drain()
    assert (len(ids), ran) == (1, ["a"])


def test_replace_runs_the_last_edit_once_things_are_quiet(app, harness, stored, work, ran):
    ids = set()
    for edit in ("a", "b" * 2000, "c"):
        ids.add(app.enqueue(work.job(edit), **DEBOUNCED))
        harness.advance("29s")
        audit(stored)
    assert not ran
    harness.advance("1s")
    assert (len(ids), ran, app.jobs.count()) == (1, ["c"], 1)


def test_max_delay_counts_from_the_first_submit(app, harness, work, ran):
    for edit in "abcdefgh":
        app.enqueue(work.job(edit), **DEBOUNCED, max_delay="70s")
        harness.advance("20s")
    assert ran == ["d", "h"]


def test_an_edit_during_the_run_makes_a_new_job(app, harness, other, ran):
    @app.job
    class Reindex(Queueable):
        edit: int

        def execute(self, ctx):
            ran.append(self.edit)
            if self.edit == 1:
                other.enqueue(JobRef("Reindex", {"edit": 2}), **DEBOUNCED)

    app.enqueue(Reindex(edit=1), **DEBOUNCED)
    harness.advance("1m")
    assert ran == [1, 2]


def test_a_step_replaces_with_its_success_and_gets_the_holders_id(app, harness, work, ran):
    ids = [app.enqueue(work.job("a"), **DEBOUNCED)]

    @app.future
    def edit(text: str):
        ids.append(app.enqueue(work.job(text), **DEBOUNCED))
        assert text != "bad"

    edit.enqueue("b")
    edit.enqueue("bad")
    harness.advance("1m")
    assert (len(set(ids)), ran) == (1, ["b"])


def test_the_edits_of_one_transaction_make_one_job(app, harness, work, ran):
    with app.transaction():
        ids = {app.enqueue(work.job(each), **DEBOUNCED) for each in "abc"}
    harness.advance("1m")
    assert ran == ["c"]
    assert ids == {job.id for job in app.jobs.list()}


def row_for(app, job):
    rows = []
    outbox.put(app, "default", lambda: app.enqueue(job, **DEBOUNCED), rows.append)
    return list(enumerate(rows))


@pytest.mark.parametrize(("gap", "expected"), [("1s", ["new"]), ("1m", ["new", "new"])])
def test_a_call_that_arrives_late_never_brings_older_fields(app, harness, work, ran, gap, expected):
    row = row_for(app, work.job("old"))
    app.enqueue(work.job("new"), **DEBOUNCED)
    harness.advance(gap)
    outbox.submit(app, row)
    harness.advance("1m")
    assert ran == expected


def test_an_outbox_whose_clock_is_slow_keeps_the_last_edit(app, harness, work, ran, monkeypatch):
    app.enqueue(work.job("old"), **DEBOUNCED)
    monkeypatch.setattr(time, "time_ns", lambda true=time.time_ns: true() - 60 * 10**9)
    outbox.submit(app, row_for(app, work.job("new")))
    harness.advance("1m")
    assert ran == ["new"]


def test_an_edit_during_a_repair_is_kept_though_its_id_is_not(app, harness, work, ran):
    holder = app.enqueue(work.job("old"), **DEBOUNCED)
    app.store.upkeep.rebuild(15_000, repair=True)
    assert app.enqueue(work.job("new"), **DEBOUNCED) != holder
    upgrading.repair(app)
    harness.advance("1m")
    assert (ran, [job.id for job in app.jobs.list()]) == (["new"], [holder])


def test_a_submit_that_is_sent_again_leaves_a_newer_edit(app, harness, work, ran):
    app.enqueue(work.job("first"), **DEBOUNCED)
    app.store.jobs.submit(resent := [app.prepare(work.job("old"), DEBOUNCED)])
    app.enqueue(work.job("new"), **DEBOUNCED)
    app.store.jobs.submit(resent)
    harness.advance("1m")
    assert ran == ["new"]


def test_a_retry_takes_the_newest_edit_that_was_not_withdrawn(app, harness, ran):
    @app.future(retries=1, backoff="1h")
    def index(text: str):
        ran.append(text)
        assert len(ran) > 1

    for text in ("old", "new"):
        app.enqueue(index.job(text), **DEBOUNCED)
        harness.advance("1m")
    app.enqueue(index.job("another's"), tenant="b", **DEBOUNCED)
    harness.advance("2h")
    assert ran == ["old", "new", "another's", "new"]

    ran.clear()
    app.enqueue(index.job("old"), **DEBOUNCED)
    harness.advance("1m")
    app.abort(app.enqueue(index.job("withdrawn"), **DEBOUNCED))
    harness.advance("2h")
    assert ran == ["old", "old"]


@pytest.mark.parametrize("choice", ["ignore", "replace"])
def test_a_job_stands_in_only_for_its_own_tenant(app, harness, stored, work, ran, choice):
    options, ids = DEBOUNCED | {"on_duplicate": choice}, []

    @app.future
    def edit():
        ids.append(app.enqueue(work.job("a"), **options))

    with app.transaction():
        ids += [app.enqueue(work.job(each), tenant=each, **options) for each in "aab"]
    app.enqueue(edit.job(), tenant="a")
    harness.drain()
    audit(stored)
    harness.advance("1m")
    assert sorted(ran) == ["a", "b"]
    assert [app.jobs.get(each).tenant for each in ids] == ["a", "a", "b", "a"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"on_duplicate": "ignore"}, "no unique_key"),
        ({"unique_key": "7", "on_duplicate": "skip"}, "expected one of"),
        ({**DEBOUNCED, "unique_until": "ended"}, "would be missed"),
        ({**DEBOUNCED, "job_id": "edit-1"}, "Leave out job_id"),
        ({**DEBOUNCED, "max_delay": "1s"}, "at least as long as delay"),
        ({"unique_key": "7", "max_delay": "1m"}, "without on_duplicate"),
    ],
)
def test_options_that_do_not_fit_together_are_refused(app, harness, work, options, message):
    with pytest.raises(InvalidJob, match=message):
        app.enqueue(work.job(), **options)


def test_run_now_ends_a_delay_and_a_backoff(app, harness, stored):
    @app.job(retries=1, backoff="1h")
    class Flaky(Queueable):
        def execute(self, ctx):
            assert ctx.attempt == 2

    job_id = app.enqueue(Flaky(), delay="1d")
    for attempts in (1, 2):
        assert app.jobs.run_now(job_id)
        assert not app.jobs.run_now(job_id)
        harness.drain()
        assert app.jobs.get(job_id).attempts == attempts
        audit(stored)
    with pytest.raises(InvalidState, match="is Completed"):
        app.jobs.run_now(job_id)
