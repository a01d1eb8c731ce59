"""The tenants that have a plan, and any one tenant."""

from typing import Any

from apexq import App
from apexq.client.search import Filters
from apexq.records import Gauge
from apexq_console.dashboard.handler import Handler
from apexq_console.dashboard.pages import one_page

_FAILURES = 10


class TenantsPage(Handler):
    tab = "tenants"

    async def get(self) -> None:
        def read(app: App) -> dict[str, Any]:
            tenants, has_more = one_page(app.tenants.list(self.text("after")))
            pages = {"First": self.link("tenants")} if self.text("after") else {}
            if has_more:
                pages["Next"] = self.with_query(after=tenants[-1].name)
            return {"tenants": tenants, "pages": pages}

        await self.show("tenants", read)


class TenantPage(Handler):
    """The name is in the query, since a browser would take a tenant named ".." for a path."""

    tab = "tenants"

    async def get(self) -> None:
        def read(app: App) -> dict[str, Any]:
            tenant = app.tenants.get(self.text("name"))
            failed = app.inspection.search(Filters(tenant=tenant.name, ok=False))
            return {
                "tenant": tenant,
                "quota": Gauge(tenant.used, tenant.daily_executions),
                "jobs": one_page(failed, _FAILURES)[0],
            }

        await self.show("tenant", read)
