"""Who changed what."""

from typing import Any

from apexq import App
from apexq_console.dashboard.handler import Handler
from apexq_console.dashboard.pages import PAGE, one_page


class AuditPage(Handler):
    tab = "audit"

    async def get(self) -> None:
        def read(app: App) -> dict[str, Any]:
            offset = self.number("offset")
            entries, has_more = one_page(app.audit(offset + PAGE + 1)[offset:])
            return {"entries": entries, "pages": self.by_offset("offset", PAGE, has_more)}

        await self.show("audit", read)
