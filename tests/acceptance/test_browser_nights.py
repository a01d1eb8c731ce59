"""What the pages say in the morning. The Harness lives through the nights before."""

from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from apexq import Retry, Schedulable, acting_as
from tests.support.cluster import Cluster

pytestmark = pytest.mark.needs("chromium")

DAY = timedelta(days=1)
LAST_NIGHT = datetime.now(UTC).replace(minute=0, second=0, microsecond=0) - timedelta(hours=6)
NIGHTLY = f"0 0 {LAST_NIGHT.hour} * * ?"


@pytest.fixture
def cluster(app, harness, tmp_path):
    @app.job
    class Tick(Schedulable):
        fails_on: datetime | None = None

        def execute(self, ctx):
            assert ctx.scheduled_for != self.fails_on, "The report is empty"

    @app.future
    def unending():
        raise Retry(after="7d")

    app.schedule("Still running", LAST_NIGHT - DAY, unending.job())
    app.schedule("Failed", NIGHTLY, Tick(fails_on=LAST_NIGHT), finish_within="4h")
    app.schedule("Fine", NIGHTLY, Tick(fails_on=LAST_NIGHT - 3 * DAY))
    app.schedule("Skipped", NIGHTLY, Tick(), misfire="skip")
    app.schedule("Later", NIGHTLY, Tick(), start_at=LAST_NIGHT + 9 * DAY)
    for name in ("Once", "Paused once"):
        app.schedule(name, LAST_NIGHT - DAY, Tick())
    with acting_as("ada@example.com", "the dashboard, from 10.0.0.7"):
        app.triggers.pause("Paused once")
        app.triggers.reschedule("Failed", overlap="skip")
    harness.advance("1d")
    harness._now += 3 * 3_600_000  # no beat runs
    harness.advance("4h")
    for name in ("Failed", "Fine"):
        app.triggers.backfill(name, LAST_NIGHT - 4 * DAY, LAST_NIGHT - 2 * DAY)
    harness.drain()
    with Cluster(str(app.store.connection.address), tmp_path) as started:
        yield started


@pytest.mark.slow
@pytest.mark.harness(now=LAST_NIGHT - DAY - timedelta(hours=1))
def test_the_morning_after(page):
    def row(name):
        return page.locator("tr", has=page.get_by_role("link", name=name, exact=True))

    page.goto("/apexq")
    expect(page.locator("h1")).to_contain_text("Needs attention")
    expect(row("Failed")).to_contain_text("It is overdue")
    expect(row("Skipped")).to_contain_text("No beat was running")
    expect(row("Fine")).to_have_count(0)

    page.goto("/apexq/triggers")
    expect(row("Failed")).to_contain_text("Last: Not OK")
    expect(row("Fine")).to_contain_text("Last: OK")
    expect(row("Still running")).to_contain_text("Last: Running")
    expect(row("Once")).to_have_count(0)
    row("Paused once").get_by_role("button", name="Resume").click()
    expect(page.locator("#notice")).to_contain_text("will not fire, since its time passed")
    page.get_by_role("link", name="Show ended").click()
    expect(row("Once")).to_contain_text("COMPLETE")

    page.goto("/apexq/trigger/Later")
    for since, expected in [(-3, "starts only at"), (3, "From is 2")]:
        page.get_by_label("From").fill(f"{LAST_NIGHT + since * DAY:%Y-%m-%d}")
        page.get_by_role("button", name="Show the times").click()
        expect(page.locator("#backfill")).to_contain_text(expected)

    page.get_by_role("link", name="Reschedule").click()
    page.get_by_label("Finish within").fill("90m")
    page.get_by_role("button", name="Save").click()
    expect(page.locator("#facts")).to_contain_text("1h30m")

    page.get_by_role("link", name="Audit").click()
    expect(row("Pause the trigger Paused once")).to_contain_text("ada@example.com")
