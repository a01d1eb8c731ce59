"""The pages, the command and the metrics tell the same story of a bad night."""

import json
import re
from datetime import timedelta

import pytest
from playwright.sync_api import expect

from apexq import FixedRate
from tests.support.browser import chromium_page
from tests.support.http import Client
from tests.support.waiting import wait_for

HOUR = timedelta(hours=1)


def cells(page, first):
    """The text of the table row that begins with `first`."""
    rows = (re.findall(r"<td.*?>(.*?)</td>", row, re.S) for row in page.split("<tr")[1:])
    texts = (
        [" ".join(re.sub("<.*?>", " ", cell, flags=re.S).split()) for cell in row] for row in rows
    )
    return [row for row in texts if row and row[0].startswith(first)]


@pytest.mark.slow
@pytest.mark.needs("chromium")
def test_they_agree_on_held_jobs_batches_a_backfill_and_a_missed_night(cluster):
    cluster.configure("[limits]\nactive_batches = 1")
    app, jobs = cluster.app, cluster.jobs
    worker, beat = cluster.worker(), cluster.beat()
    for tenant in ("small", None):
        app.jobs.wait(app.enqueue(jobs.Note(), tenant=tenant), 60)

    # Last night is skipped, for a run that outlasts it. Earlier nights are then backfilled.
    app.pause("schedulable")
    night = app.now() + timedelta(seconds=2)
    rate = FixedRate("1h", anchor=night - 9 * HOUR)
    app.schedule("Nightly", rate, jobs.Tick(), overlap="skip", finish_within="1s")
    app.triggers.run_now("Nightly", night - HOUR)
    wait_for(lambda: app.triggers.get("Nightly").overdue_for)
    app.resume("schedulable")
    for job_id in app.triggers.backfill("Nightly", night - 4 * HOUR, night - 2 * HOUR):
        assert app.jobs.wait(job_id, 60).ok

    running = app.execute_batch(jobs.Numbers(count=30_000, quiet=True), scope=1, tenant="big")
    wait_for(lambda: app.jobs.get(running).job_items_processed)
    app.pause("batch")
    worker.terminate()
    app.execute_batch(jobs.Numbers(count=5), tenant="big")  # in the flex queue
    app.chain(*[jobs.Note()] * 5, tenant="small")  # one is ready, and four are Holding
    big = 30_000 - app.jobs.get(running).job_items_processed + 1

    client = Client(cluster.dashboard())
    metrics = client.metrics()
    doctor = cluster.apexq("doctor", "--json")
    assert doctor.wait() == 1
    findings = {
        each["check"]: each["message"] for each in json.loads(doctor.log[doctor.log.index("[\n") :])
    }

    by_queue, by_tenant = {"batch": big, "queueable": 5}, {"big": big, "small": 5}
    for queue, waiting in by_queue.items():
        assert metrics["apexq_queue_waiting", queue] == waiting
        assert f"{waiting:,} waiting" in findings[f"queue {queue}"]
    for tenant, waiting in by_tenant.items():
        assert metrics["apexq_tenant_waiting", tenant] == app.tenants.get(tenant).waiting == waiting
    assert "An earlier run was still open" in findings["trigger Nightly"]
    assert metrics["apexq_triggers_failing",] == metrics["apexq_trigger_overdue", "Nightly"] == 1

    with chromium_page(base_url=client.base) as page:
        page.goto("/broker")
        for queue, waiting in by_queue.items():
            expect(page.locator(f"[id='crm.{queue}'] td").nth(1)).to_have_text(str(waiting))

        for path in ("/apexq/limits", "/apexq"):
            page.goto(path)
            for queue, waiting in by_queue.items():
                expect(page.locator(f"#queue-{queue} td").nth(1)).to_have_text(f"{waiting:,}")
        expect(page.locator("h1")).to_contain_text("Needs attention")
        expect(page.locator("p:text-is('Steps waiting') + p")).to_have_text(f"{big + 5:,}")
        nightly = page.locator("tr", has=page.get_by_role("link", name="Nightly", exact=True))
        expect(nightly).to_contain_text(findings["trigger Nightly"])
        expect(nightly).to_contain_text("Last: Missed 1 time")

        page.get_by_role("link", name="Limits").click()
        backlogs, quota = (page.locator("#tenants tbody").nth(place) for place in (0, 1))
        expect(backlogs.locator("td")).to_have_text(["big", f"{big:,}", "small", "5"])
        shares = dict(row.split("\t") for row in quota.locator("tr").all_inner_texts())
    assert shares.keys() == {"big", "small", "All other work"}
    used = sum(int(each.replace(",", "")) for each in shares.values())
    assert used == metrics["apexq_quota_used",]
    assert beat.is_running


def test_the_dashboard_records_who_pressed_a_button(cluster):
    client = Client(cluster.dashboard(FLOWER_BASIC_AUTH="<ada>:pw"), b"<ada>:pw")
    trigger = cluster.app.schedule("Nightly", "@daily", cluster.jobs.Tick())
    client.fetch("/apexq/action", {"action": "pause", "target": trigger} | client.xsrf())
    for path in ("/apexq/audit", "/apexq/trigger/Nightly"):
        [row] = cells(client.fetch(path)[1], "Pause the trigger Nightly")
        assert row[2] == "&lt;ada&gt; the dashboard, from 127.0.0.1"
    cluster.app.abort("Nightly")
    assert not cells(client.fetch("/apexq/triggers")[1], "Nightly")
    assert cells(client.fetch("/apexq/triggers?ended=1")[1], "Nightly")
