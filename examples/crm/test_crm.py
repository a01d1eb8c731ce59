import json
import threading
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from apexq_testkit import make_context
from crm import db
from crm.jobs import accounts, app, cases, leads, reports

pytestmark = pytest.mark.harness(now=datetime(2027, 3, 1, tzinfo=UTC))


@pytest.fixture
def apexq_app(tmp_path, monkeypatch):
    monkeypatch.setenv("CRM_DB", str(tmp_path / "crm.db"))
    return app


def insert(table, *rows):
    db.change(f"INSERT INTO {table} VALUES ({', '.join('?' * len(rows[0]))})", rows)


def saved_reports():
    return dict(db.rows("SELECT title, total FROM reports"))


@pytest.mark.harness(replay=True)
def test_stale_cases_are_closed_and_reported_once_even_if_every_step_runs_twice(harness):
    insert("cases", (1, "Open", "2026-01-01"), (2, "Open", "2027-02-20"))
    app.schedule("Nightly cleanup", "0 0 2 * * ?", cases.NightlyCleanup())
    harness.stop_test()
    assert list(db.column("SELECT status FROM cases")) == ["Closed", "Open"]
    assert list(db.column("SELECT total FROM reports")) == [1]


def test_one_method_can_be_called_directly(apexq_app):
    insert("cases", (1, "Open", "2026-01-01"))
    ctx = make_context()
    cases.CloseStaleCases().execute(ctx, [1, 2])
    assert ctx.counts["closed"] == 1


@pytest.mark.harness(declared=True)
def test_the_timings_of_apexq_toml(harness):
    insert(
        "leads", (1, "a@x.example", "Lost", "2026-01-01"), (2, "b@x.example", "Lost", "2027-01-01")
    )
    insert("billing", (1, "Acme", "10.50"))
    harness.advance("1d")
    assert list(db.column("SELECT id FROM leads")) == [2]
    assert list(db.rows("SELECT name, revenue FROM accounts")) == [("Acme", "10.50")]
    assert {each.name: each.times_triggered for each in app.triggers.list()} == {
        "account_rating": 0,
        "account_sync": 24,
        "lead_cleanup": 1,
        "lead_pipeline": 1,
        "nightly_cleanup": 1,
    }


def test_accounts_are_rated_and_their_revenue_adds_up_across_chunks(harness):
    insert(
        "accounts", (1, "A", "2000000.40", None), (2, "B", "5", None), (3, "C", "1000000.40", None)
    )
    app.execute_batch(accounts.RateAccounts(), scope=1)
    harness.drain()
    assert list(db.column("SELECT rating FROM accounts")) == ["Hot", "Cold", "Hot"]
    assert saved_reports() == {"Revenue of Hot accounts": 3_000_001, "Revenue of Cold accounts": 5}


def test_each_batch_of_the_pipeline_sees_the_work_of_the_one_before(harness):
    insert(
        "leads",
        (1, " Ada@x.example", "New", ""),
        (2, "ada@x.example", "New", ""),
        (3, "?", "New", ""),
    )
    app.enqueue(leads.LeadPipeline())
    harness.drain()
    assert list(db.rows("SELECT email, status FROM leads")) == [
        ("ada@x.example", "Qualified"),
        ("?", "New"),
    ]


def test_a_lead_is_chased_at_growing_intervals_until_it_is_won(harness):
    insert("leads", (1, "ada@x.example", "Qualified", ""))
    app.enqueue(leads.ChaseLead(lead_id=1))
    harness.advance("5d")
    db.change("UPDATE leads SET status = ?", [("Won",)])
    harness.advance("30d")
    assert [run.scheduled_for.day for run in app.triggers.runs("Chase lead 1")] == [8, 4, 2]
    assert not list(app.triggers.list())


@pytest.fixture
def busy_server():
    """Answers 429 the first time."""
    received = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            received.append((self.headers["Idempotency-Key"], body))
            self.send_response(429 if len(received) == 1 else 204)
            self.send_header("Retry-After", "120")
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}", received
        server.shutdown()


def test_reports_are_posted_again_when_the_server_says(harness, busy_server):
    url, received = busy_server
    insert("reports", ("key", "Closed", 3))
    job_id = app.enqueue(reports.PostReports(url=url))
    harness.advance("119s")
    assert len(received) == 1
    harness.advance("1s")
    assert app.jobs.get(job_id).ok
    assert received == [(received[0][0], {"Closed": 3})] * 2
