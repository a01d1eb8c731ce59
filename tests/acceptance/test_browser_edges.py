"""The dashboard at its edges: the ends of pages, slow loads, refusals, and what was left out.

Each test makes several checks, because a dashboard and a browser take seconds to start.
"""

import re
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from apexq import FixedRate, JobRef, WaitFor
from tests.acceptance.test_browser_habits import wait_for_a_refresh

pytestmark = [pytest.mark.needs("chromium"), pytest.mark.slow]

_FLAKY_APP = """
from apexq import Queueable
from tests.support.sample_app import app

@app.job(retries=1, backoff="1h")
class Flaky(Queueable):
    def execute(self, ctx):
        for number in range(500):
            ctx.log.info("line %d", number)
        ctx.log.info("x" * 5000)
        raise ValueError("it is <b>broken</b>")
"""


def test_forms(cluster, page):
    any_time_can_be_entered(cluster, page)
    a_preview_says_what_to_change(cluster, page)
    a_search_keeps_what_is_typed_while_it_loads(page)
    a_backfill_shows_its_times_in_place(cluster, page)
    a_refusal_is_named_and_stays(cluster, page)


def any_time_can_be_entered(cluster, page):
    app, odd = cluster.app, datetime(2090, 1, 2, 3, 4, 5, 678_000, UTC)
    once = app.schedule_batch(cluster.jobs.Numbers(count=1), "Once", 90)
    page.goto(f"/apexq/schedule?trigger={once}")
    page.get_by_label("Date and time").fill("2090-01-01T10:00")
    page.get_by_role("button", name="Save").click()
    expect(page.locator("#facts")).to_contain_text("Once, at 2090-01-01 10:00:00")

    bounds = {"start_at": odd, "end_at": odd + timedelta(days=9)}
    rate = app.schedule("Rate", FixedRate("1h", anchor=odd), cluster.jobs.Tick(), **bounds)
    page.goto(f"/apexq/schedule?trigger={rate}")
    for label, day in [("Aligned with", 1), ("Start date", 1), ("End date", 9)]:
        page.get_by_label(label).fill(f"2090-01-0{day}T10:00")
    page.get_by_role("button", name="Save").click()
    expect(page.locator("#notice")).to_have_text("Rate is rescheduled.")


def a_preview_says_what_to_change(cluster, page):
    app, preview = cluster.app, page.locator("#preview")
    trigger_id = app.schedule("Paused", FixedRate("1h"), cluster.jobs.Tick())
    app.triggers.pause(trigger_id)
    due = app.triggers.get(trigger_id).next_fire_time  # at once, so it has passed
    page.goto(f"/apexq/schedule?trigger={trigger_id}")
    expect(preview.locator("li").first).to_contain_text(f"{due + timedelta(hours=1):%F %T}")
    expect(preview).to_contain_text("It is paused")
    page.get_by_label("Time zone").fill("New York")
    expect(preview).to_contain_text("Did you mean 'America/New_York'?")
    page.get_by_text("Cron", exact=True).click()
    page.get_by_label("Expression").fill("0 2 * * * /usr/bin/backup")
    expect(preview).to_contain_text("Write '0 2 * * *', and choose the dialect unix.")


def a_search_keeps_what_is_typed_while_it_loads(page):
    held = []
    page.route("**/apexq.js", lambda route: held.append(route), times=1)
    with page.expect_request("**/apexq.js"):
        page.goto("/apexq/jobs", wait_until="commit")
    page.get_by_label("Tag").fill("typed early")
    with page.expect_response(lambda reply: "x-apexq-refresh" in reply.request.headers):
        held[0].continue_()
    expect(page.get_by_label("Tag")).to_have_value("typed early")


def a_backfill_shows_its_times_in_place(cluster, page):
    cluster.app.schedule("Nightly", "@daily", cluster.jobs.Tick())
    page.set_viewport_size({"width": 1280, "height": 400})
    page.emulate_media(reduced_motion="reduce")  # or a scroll to an input may still be under way
    page.goto("/apexq/trigger/Nightly")
    page.get_by_label("From").fill("2024-03-30")
    page.get_by_label("To", exact=True).fill("2024-04-01")
    button = page.get_by_role("button", name="Show the times")
    button.focus()
    scrolled = page.evaluate("scrollY")
    page.keyboard.press("Enter")
    expect(page.locator("#backfill-times li")).to_have_count(3)
    wait_for_a_refresh(page)
    assert (page.locator("#backfill-times li").count(), page.evaluate("scrollY")) == (3, scrolled)
    assert scrolled > 0
    expect(button).to_be_focused()


def a_refusal_is_named_and_stays(cluster, page):
    # As if the cookie had been cleared, which the next refresh would mend.
    page.route("**/action", lambda route: route.continue_(post_data="action=pause"), times=1)
    page.get_by_role("button", name="Pause: Nightly").click()
    refusal = re.compile(r"refuses with 403 \(.*xsrf.*\)\. Nothing was changed")
    expect(page.locator("#notice")).to_contain_text(refusal)
    wait_for_a_refresh(page)
    expect(page.locator("#notice")).to_contain_text(refusal)
    expect(page.locator("#stale")).to_be_hidden()

    cluster.kill_all()
    page.get_by_role("button", name="Pause: Nightly").click()
    expect(page.locator("#notice")).to_contain_text("may or may not have been made")
    expect(page.locator("#stale")).to_contain_text("The server does not answer")


def test_lists(cluster, page):
    a_batch_moves_across_a_page(cluster, page)
    an_emptied_page_goes_back(cluster, page)
    a_queues_link_finds_its_jobs_behind_many_others(cluster, page)


def a_batch_moves_across_a_page(cluster, page):
    app, rows = cluster.app, page.locator("#flex .apexq-name small")
    *_, a, b = (app.execute_batch(cluster.jobs.Numbers(count=1)) for _ in range(5 + 51))
    page.goto("/apexq/flex")
    page.locator(f"#row-{a}").get_by_role("button", name="Down").click()
    expect(rows.last).to_have_text(b)
    page.get_by_role("link", name="Next").click()
    expect(page.get_by_role("button", name="Down")).to_be_disabled()
    page.get_by_role("button", name="Up").click()
    expect(rows).to_have_text([b])
    app.abort(b)
    expect(rows).to_have_count(50)


def an_emptied_page_goes_back(cluster, page):
    app = cluster.app
    for number in range(51):
        app.schedule(f"T{number:02}", "@yearly", cluster.jobs.Tick())
        app.tenants.set(f"T{number:02}", weight=2)
    page.goto("/apexq/triggers?offset=50")
    page.get_by_role("button", name="Delete: T50").click()
    expect(page.locator("#triggers tbody tr")).to_have_count(50)
    assert "offset" not in page.url
    app.tenants.reset("T50")
    page.goto("/apexq/tenants?after=T49")
    expect(page.locator("#tenants tbody tr")).to_have_count(50)


def a_queues_link_finds_its_jobs_behind_many_others(cluster, page):
    mail = cluster.app.enqueue(cluster.jobs.Mail())
    for _ in range(40):
        cluster.app.enqueue_many([cluster.jobs.Note()] * 1000)
    page.goto("/apexq")
    page.locator("#queue-mail a").click()
    expect(page.locator(f"#row-{mail}")).to_be_visible()


def test_a_jobs_page(cluster, page):
    (cluster.directory / "flaky_app.py").write_text(_FLAKY_APP)
    cluster.module = "flaky_app"
    cluster.worker()
    a_retry_shows_its_traceback_and_what_its_log_lacks(cluster, page)
    a_stage_leads_to_all_of_its_jobs(cluster, page)
    a_mistyped_signal_is_mended_and_sent(cluster, page)


def a_retry_shows_its_traceback_and_what_its_log_lacks(cluster, page):
    page.goto(f"/apexq/job/{cluster.app.enqueue(JobRef('Flaky'))}")
    expect(page.locator("#errors pre")).to_contain_text('raise ValueError("it is <b>broken</b>")')
    expect(page.locator("#log h2")).to_have_text("Log: the last 200 lines of 501")
    expect(page.locator("#lines pre").last).to_contain_text("[… 3,050 characters left out …]")


def a_stage_leads_to_all_of_its_jobs(cluster, page):
    squares = [cluster.jobs.Square(number=n, fails=n < 5) for n in range(60)]
    ids, last = cluster.app.chain(squares, cluster.jobs.Gather())
    cluster.app.jobs.wait(last, timeout=30)
    page.goto(f"/apexq/job/{last}")
    expect(page.locator("#news")).to_contain_text(f"Square ({ids[0]}) and 4 more")
    page.get_by_role("link", name="5 not ok").click()
    expect(page.locator("#jobs .badge")).to_have_text(["Failed"] * 5)
    page.get_by_role("link", name="Back to the chain").click()
    page.get_by_role("link", name="55 ok").click()
    page.get_by_role("link", name="Next").click()
    expect(page.locator("#jobs tbody tr")).to_have_count(5)
    expect(page.locator(f"#row-{ids[-1]}")).to_be_visible()


def a_mistyped_signal_is_mended_and_sent(cluster, page):
    waiting, _ = cluster.app.chain(WaitFor("approval"), cluster.jobs.Gather())
    page.goto(f"/apexq/job/{waiting}")
    value = page.get_by_label("Its value, as JSON")
    value.fill("yes")
    page.get_by_role("button", name="Send the signal").click()
    expect(page.locator("#notice")).to_contain_text("expected JSON")
    expect(value).to_have_value("yes")
    value.fill("true")
    value.press("Enter")
    expect(page.locator("#fact-Result code")).to_have_text("true")
