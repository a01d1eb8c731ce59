"""What the pages tell someone on call, and whether it can be read."""

import re

import pytest
from playwright.sync_api import expect

from apexq import JobRef
from tests.support.waiting import wait_for

pytestmark = pytest.mark.needs("chromium")

_COLOURS = """all => all.filter(each => each.checkVisibility()).map(each => {
  const layers = [];
  for (let at = each; at; at = at.parentElement) layers.push(getComputedStyle(at).backgroundColor);
  return [each.textContent.trim(), getComputedStyle(each).color, layers];
})"""


def painted(*layers):
    """Red, green and blue from 0 to 1, of CSS colours that are given topmost first."""
    seen = [1, 1, 1]
    for layer in reversed(layers):
        red, green, blue, alpha, *_ = [*map(float, re.findall(r"[\d.]+", layer)), 1]
        full = 255 if layer.startswith("rgb") else 1
        pairs = zip((red, green, blue), seen, strict=True)
        seen = [alpha * top / full + (1 - alpha) * under for top, under in pairs]
    return seen


def contrast(colour, backgrounds):
    """As WCAG 2 defines it."""

    def luminance(channels):
        linear = (c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in channels)
        return sum(c * weight for c, weight in zip(linear, (0.2126, 0.7152, 0.0722), strict=True))

    dark, light = sorted(map(luminance, (painted(colour, *backgrounds), painted(*backgrounds))))
    return (light + 0.05) / (dark + 0.05)


@pytest.fixture
def mixed_runs(cluster):
    """A trigger whose first run failed, whose second is ok, and whose third is open."""
    app = cluster.app
    app.schedule("Nightly", "@yearly", cluster.jobs.Numbers(count=1, failing_chunk=1))
    worker = cluster.worker()
    for runs in (1, 2):
        app.triggers.run_now("Nightly")
        wait_for(
            lambda n=runs: sum(bool(run.ended_at) for run in app.triggers.runs("Nightly")) == n
        )
        (cluster.directory / "mended").touch()
    worker.kill()
    app.triggers.run_now("Nightly")


def test_runs_differ_by_more_than_colour(page, mixed_runs):
    page.goto("/apexq/triggers")
    marks = page.locator(".apexq-strip a")
    expect(marks).to_have_text(["✕", "✓", "…"])
    expect(marks.nth(1)).to_have_accessible_name(re.compile(": OK$"))


def test_buttons_badges_and_links_have_enough_contrast_light_and_dark(cluster, page, mixed_runs):
    cluster.app.pause("mail")
    cluster.app.triggers.pause("Nightly")
    backgrounds, ratios = set(), {}
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme, reduced_motion="reduce")
        for path in ("", "/triggers", "/jobs?status=Completed", "/limits", "/schedule"):
            page.goto(f"/apexq{path}")
            backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
            things = page.locator(".apexq :is(.btn:not(:disabled), .badge, a)")
            for text, colour, layers in things.evaluate_all(_COLOURS):
                ratios[scheme, path, text] = contrast(colour, layers)
    assert (len(backgrounds), ("dark", "/triggers", "Delete") in ratios) == (2, True)
    assert {thing: ratio for thing, ratio in ratios.items() if ratio < 4.5} == {}


def test_a_date_that_some_months_lack_is_announced(page):
    page.goto("/apexq/schedule")
    page.get_by_text("Monthly").click()
    page.locator("select[name=date]").select_option("31")
    expect(page.locator("#preview")).to_contain_text("A month without day 31 is skipped")
    page.locator("select[name=date]").select_option(label="last")
    expect(page.locator("#preview")).to_contain_text("last day")
    expect(page.locator("#preview")).not_to_contain_text("skipped")


def test_a_holding_batch_says_where_it_stands_and_leads_to_who_holds_the_slots(cluster, page):
    app, stuck = cluster.app, cluster.jobs.Numbers(count=1, gated_chunk=1, gate="go")
    cluster.worker()
    *holders, first, second = (app.execute_batch(stuck) for _ in range(7))
    wait_for(lambda: len(cluster.journal("chunk")) == 2)
    page.goto(f"/apexq/job/{second}")
    expect(page.locator("#news")).to_contain_text("number 2 in the flex queue")
    expect(page.locator("#fact-Created")).to_contain_text(re.compile(r"\((.+ ago|just now|now)\)"))
    page.get_by_role("link", name="See who holds the slots").click()
    expect(page.locator("#flex .apexq-name small")).to_have_text([first, second])
    expect(page.locator("#slots h2")).to_have_text("Slots in use: 5 of 5")
    for holder in holders:
        expect(page.locator(f"#slots a[href$='{holder}']")).to_be_visible()


def test_limits_names_every_job_that_used_quota(cluster, page):
    names = sorted(f"Job{number:02}" for number in range(12))
    for name in names:
        cluster.app.enqueue(JobRef(name, queue="queueable"))
    page.goto("/apexq/limits")
    expect(page.locator("#quota tbody .apexq-name")).to_have_text(names)


def test_a_red_run_opens_the_descendant_that_failed(cluster, page):
    app = cluster.app
    app.schedule("Nightly", "@yearly", cluster.jobs.Launch(failing_chunk=3))
    cluster.worker()
    app.triggers.run_now("Nightly")
    page.goto("/apexq/triggers")
    expect(page.locator(".apexq-strip a")).to_have_text("✕")
    page.locator(".apexq-strip a").click()
    expect(page.locator("h1")).to_have_text("Numbers Completed with 1 error")
