"""The dashboard behind a reverse proxy, with basic auth and with Flower's OAuth."""

import pytest

from tests.support.browser import chromium_page
from tests.support.gateways import Provider, ReverseProxy, serving
from tests.support.http import Client

WITH_A_PAGE_FOR_THE_NAME = """
from apexq_console.dashboard import handler, server
from tests.support.sample_app import app

class Name(handler.Handler):
    def get(self):
        self.write(repr(self.user_name))

server.ROUTES.append(("/name", Name))
"""


@pytest.fixture
def proxy(cluster):
    (cluster.directory / "named.py").write_text(WITH_A_PAGE_FOR_THE_NAME)
    cluster.module = "named"
    with serving(ReverseProxy) as proxy:
        proxy.prefix, proxy.base = "/ops/jobs", f"http://127.0.0.1:{proxy.server_port}/ops/jobs"
        yield proxy


def use_the_pages(cluster, page, base):
    """From the list of triggers: a button, a form with its redirect, and one of Flower's pages."""
    from playwright.sync_api import expect  # not every test run has it

    failed = []
    page.on("response", lambda reply: reply.status >= 400 and failed.append(reply.url))
    page.on("pageerror", failed.append)
    page.reload()
    page.get_by_role("link", name="Schedule a job").click()
    page.get_by_label("Name").fill("Nightly")
    page.locator("select[name=job]").select_option("Tick")
    page.get_by_role("button", name="Save").click()
    expect(page.locator("h1")).to_contain_text("Nightly")
    assert page.url.startswith(f"{base}/apexq/trigger/")
    page.wait_for_load_state()
    page.get_by_role("button", name="Pause").click()
    expect(page.locator("#notice")).to_contain_text("Nightly is paused")
    assert cluster.app.triggers.get("Nightly").state == "PAUSED"
    with page.expect_response(f"{base}/tasks/datatable*"):
        page.get_by_role("link", name="Tasks").click()
    assert not failed


@pytest.mark.slow
@pytest.mark.needs("chromium")
def test_basic_auth_works_through_a_proxy_and_names_the_user(cluster, proxy):
    users = "ops:one,zoë:t:wo"
    proxy.target = cluster.dashboard("--url_prefix=/ops/jobs/", FLOWER_BASIC_AUTH=users)
    with chromium_page(http_credentials={"username": "ops", "password": "one"}) as page:
        page.goto(proxy.base)
        page.get_by_role("link", name="Scheduled Jobs").click()
        page.wait_for_url(f"{proxy.base}/apexq/triggers")
        use_the_pages(cluster, page, proxy.base)
    names = [Client(proxy.base, each.encode()).fetch("/name")[1] for each in users.split(",")]
    assert names == ["'ops'", "'zoë'"]


@pytest.mark.slow
@pytest.mark.needs("chromium")
def test_oauth_lets_in_only_its_users_and_a_token_opens_only_the_metrics(cluster, proxy):
    with serving(Provider) as provider, chromium_page() as page:
        provider.users, base = ["ada@example.com", "eve@example.org"], proxy.base
        proxy.target = cluster.dashboard(
            *("--url_prefix=ops/jobs", "--auth=.*@example.com"),
            *("--auth_provider=flower.views.auth.OktaLoginHandler", "--oauth2_key=key"),
            f"--oauth2_redirect_uri={base}/login",
            FLOWER_OAUTH2_SECRET="s3cret",
            # To a browser, this is another site than 127.0.0.1.
            FLOWER_OAUTH2_OKTA_BASE_URL=f"http://localhost:{provider.server_port}",
            FLOWER_METRICS_TOKEN="t0ken\n",
        )
        page.goto(f"{base}/apexq/jobs")
        page.get_by_text("eve@example.org").click()
        page.get_by_text("Access denied").wait_for()

        page.goto(f"{base}/apexq/triggers?from=alert")
        # A page in another tab refreshes itself meanwhile.
        refresh = page.request.get(f"{base}/apexq", headers={"X-Apexq-Refresh": "1"})
        assert refresh.status == 403
        page.get_by_text("ada@example.com").click()
        page.wait_for_url(f"{base}/apexq/triggers?from=alert")
        use_the_pages(cluster, page, base)
        assert page.request.get(f"{base}/name").text() == "'ada@example.com'"
        assert page.request.get(f"{base}/metrics").ok

        page.get_by_role("link", name="Log out").click()
        page.wait_for_url(f"{base}/logout")
        assert page.request.get(f"{base}/metrics").status == 401

        for root in (base, proxy.target.removesuffix(proxy.prefix)):
            assert Client(root, token="t0ken").metrics()["apexq_store_up",] == 1
            assert Client(root, token="t0kén").fetch("/metrics")[0] == 401
            assert Client(root).fetch("/healthcheck") == (200, "OK")
        assert "ada@example.com</a>" in Client(base, token="t0ken").fetch("/apexq")[1]
    assert not any(each in cluster.processes[0].log for each in ("s3cret", "t0ken"))


def test_oauth_without_a_provider_is_refused(cluster):
    dashboard = cluster.apexq("dashboard", "--port=0", "--auth=ada@example.com")
    assert (dashboard.wait(), "without --auth_provider" in dashboard.log) == (2, True)
