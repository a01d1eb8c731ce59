"""The dashboard under what people do in a browser: double clicks, Back, keys, and scrolling."""

from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect

from apexq import FixedDelay, FixedRate
from tests.support.waiting import wait_for

pytestmark = pytest.mark.needs("chromium")


def slow_double_click(page, button):
    """The second click comes once the page has answered the first."""
    button.hover()
    with page.expect_response(lambda reply: reply.request.method == "POST"):
        page.mouse.down()
        page.mouse.up()
    expect(page.locator("#notice .alert")).to_be_visible()
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)


def wait_for_a_refresh(page):
    for _ in range(2):
        with page.expect_response(lambda reply: "x-apexq-refresh" in reply.request.headers):
            pass


def tab_to(page, element):
    for _ in range(80):
        if element.evaluate("element => element === document.activeElement"):
            return
        page.keyboard.press("Tab")
    raise AssertionError("The keyboard does not reach it")


@pytest.mark.slow
def test_a_double_click_acts_once_and_only_on_its_own_row(cluster, page):
    app = cluster.app
    for name in "ABC":
        app.schedule(name, "@daily", cluster.jobs.Tick())
    page.goto("/apexq/triggers")
    for label in ("Pause: B", "Run now: B", "Delete: A"):
        page.reload()
        slow_double_click(page, page.get_by_role("button", name=label))
        wait_for_a_refresh(page)
    states = {each.name: each.state for each in app.triggers.list()}
    assert (states, app.jobs.count()) == ({"B": "PAUSED_BLOCKED", "C": "WAITING"}, 1)
    expect(page.locator("#notice")).to_be_empty()

    page.goto("/apexq/schedule")
    page.get_by_label("Name").fill("New")
    page.locator("select[name=job]").select_option("Tick")
    page.get_by_role("button", name="Save").dblclick()
    expect(page.locator("#notice")).to_have_text("New is scheduled.")


def test_after_back_a_form_and_a_search_are_what_they_show(cluster, page):
    page.goto("/apexq/schedule")
    page.get_by_label("Name").fill("Parcels")
    page.locator("select[name=job]").select_option("Ship")
    page.get_by_label("to.floor").fill("3")
    page.locator("select[name='field.speed']").select_option(label="FAST")
    page.get_by_label("No value for insured").check()
    page.get_by_label("At", exact=True).fill("")
    page.get_by_text("Interval", exact=True).click()
    page.get_by_role("link", name="Limits").click()
    page.go_back()
    expect(page.get_by_label("to.floor")).to_be_editable()
    expect(page.locator("#preview")).to_contain_text("Every 15m")
    page.get_by_role("button", name="Save").click()
    expect(page.locator("h1")).to_contain_text("Parcels")
    args = {"to": {"city": "Paris", "floor": 3}, "speed": 2, "insured": None}
    assert cluster.app.triggers.get("Parcels").args == args

    cluster.app.enqueue(cluster.jobs.Note())
    page.goto("/apexq/jobs")
    page.locator("select[name=status]").select_option("Failed")
    page.get_by_role("button", name="Search").click()
    expect(page.locator("#jobs")).to_contain_text("No job matches")
    page.go_back()
    expect(page.locator("#jobs tbody tr")).to_have_count(1)
    expect(page.locator("select[name=status]")).to_have_value("")


def test_saving_reschedule_unedited_changes_nothing(cluster, page):
    moment = datetime(2090, 10, 29, 0, 30, 7, 123_000, UTC)
    for when in [
        "0 0 2 ? * 2-6",
        moment,
        FixedRate("90m", "1s", moment),
        FixedDelay("1500ms", "9d"),
    ]:
        options = {"zone": "Europe/Paris", "end_at": moment, "replace": True}
        trigger_id = cluster.app.schedule("T", when, cluster.jobs.Tick(), **options)
        before = cluster.app.inspection.trigger("T")
        page.goto(f"/apexq/schedule?trigger={trigger_id}")
        page.get_by_role("button", name="Save").click()
        expect(page.locator("#notice")).to_have_text("T is unchanged.")
        assert cluster.app.inspection.trigger("T") == before


def test_with_the_keyboard_alone_retry_a_group_of_failures_and_pause_a_trigger(cluster, page):
    app, failing = cluster.app, cluster.jobs.Square(number=1, fails=True)
    app.schedule("Nightly", "@yearly", cluster.jobs.Tick())
    app.enqueue_many([failing] * 300)
    cluster.beat()
    cluster.worker()
    page.goto("/")
    expect(page.locator("#failures")).to_contain_text("300 jobs")
    tab_to(page, page.get_by_role("link", name="Retry: Square, AssertionError"))
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("Retry 300 jobs?")
    later = app.jobs.wait(app.enqueue(failing), timeout=30)
    (cluster.directory / "mended").touch()
    tab_to(page, page.get_by_role("button", name="Retry 300 jobs"))
    page.keyboard.press("Enter")
    expect(page.locator("#notice")).to_have_text("Retried 300 jobs.")
    wait_for(lambda: app.jobs.count(ok=True) == 300)
    assert app.jobs.get(later.id).attempts == 1
    app.jobs.retry(later.id)
    page.goto("/apexq")
    expect(page.locator("h1 .badge")).to_have_text("All is well")

    page.goto("/apexq/triggers?q=NIGHT")
    tab_to(page, page.get_by_role("button", name="Pause: Nightly"))
    page.keyboard.press("Space")
    expect(page.get_by_role("button", name="Resume: Nightly")).to_be_focused()


def test_a_refresh_keeps_scroll_focus_and_selection(cluster, page):
    worker = cluster.worker()
    page.goto(f"/apexq/job/{(job_id := cluster.app.enqueue(cluster.jobs.Ship()))}")
    expect(page.locator(".apexq-progress")).to_have_text("3 / 4")
    expect(page.locator("#lines pre").last).to_contain_text("INFO parcel <b>79</b>")
    page.locator("#lines").focus()
    page.locator("#lines").evaluate("log => { log.scrollTop = -300 }")
    page.locator("#facts code").first.evaluate("id => getSelection().selectAllChildren(id)")
    (cluster.directory / "go").touch()
    expect(page.locator("h1 .badge")).to_have_text("Completed")
    expect(page.locator("#lines")).to_be_focused()
    assert page.evaluate("[lines.scrollTop, String(getSelection())]") == [-300, job_id]
    assert f"on its way job_id={job_id!r}" in worker.log


def test_a_refresh_keeps_a_sideways_scroll(cluster, page):
    first, *_ = cluster.app.chain(*[cluster.jobs.Note()] * 9)
    page.goto(f"/apexq/job/{first}")
    chain = page.locator(".apexq-chain")
    scrolled = chain.evaluate("chain => { chain.scrollLeft = 200; return chain.scrollLeft }")
    cluster.worker()
    expect(chain.locator("small").last).to_have_text("1 ok")
    assert chain.evaluate("chain => chain.scrollLeft") == scrolled > 0


def test_at_any_width_no_button_is_off_screen_and_a_list_pages_both_ways(cluster, page):
    app = cluster.app
    app.schedule("Nightly_reconciliation_of_EU", "0 0 2 ? * MON-FRI", cluster.jobs.Tick())
    app.enqueue_many(cluster.jobs.Note(text=f"note {number}") for number in range(120))
    for _ in range(7):
        app.execute_batch(cluster.jobs.Numbers(count=1))
    app.pause("mail")
    for width in (1280, 390):
        page.set_viewport_size({"width": width, "height": 800})
        for path in ("", "/triggers", "/jobs?name=Note", "/flex", "/limits", "/schedule"):
            page.goto(f"/apexq{path}")
            expect(page.locator("#banners")).to_contain_text("The queue mail is paused")
            rights = "all => all.map(each => each.getBoundingClientRect().right)"
            assert max(page.locator(".apexq .btn, html").evaluate_all(rights)) <= width, path
            assert page.evaluate("document.documentElement.scrollWidth") <= width, path

    page.goto("/apexq/jobs?name=Note")
    for link, first in [("Older", 69), ("Older", 19), ("Newer", 69), ("Newer", 119)]:
        page.get_by_role("link", name=link).click()
        expect(page.locator("#jobs tbody tr").first).to_contain_text(f"note {first}")
