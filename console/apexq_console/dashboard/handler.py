"""What all of our pages share: Flower's authentication, stricter guards, and calls off the loop."""

import asyncio
from collections.abc import Callable
from typing import Any, TypeVar
from urllib.parse import urlencode

from flower.views import BaseHandler
from tornado import web

from apexq import ApexqError, App, NotFound, StoreUnavailable, UnsuitableStore
from apexq.store.address import is_loopback
from apexq.times import find_zone
from apexq_console import words

T = TypeVar("T")

_PATIENCE_SECONDS = 10
_POLICY = (
    "default-src 'self'; img-src 'self' data:; style-src 'self' 'unsafe-inline'; "
    "frame-ancestors 'none'"
)


async def off_the_loop(handler: web.RequestHandler, call: Callable[[App], T]) -> T:
    threads, app = handler.settings["apexq_threads"], handler.settings["apexq"]
    try:
        async with asyncio.timeout(_PATIENCE_SECONDS):
            return await asyncio.get_running_loop().run_in_executor(threads, call, app)
    except TimeoutError:
        raise StoreUnavailable(f"Redis did not answer within {_PATIENCE_SECONDS} s.") from None


class Handler(BaseHandler):  # type: ignore[misc]
    tab = ""

    def set_default_headers(self) -> None:
        """Not Flower's, which can open a server without auth to other sites."""
        self.set_header("X-Content-Type-Options", "nosniff")
        self.set_header("Content-Security-Policy", _POLICY)
        self.set_header("Cache-Control", "no-store")

    def check_xsrf_cookie(self) -> None:
        """Flower checks no token without OAuth. We always do."""
        web.RequestHandler.check_xsrf_cookie(self)

    @web.authenticated
    def prepare(self) -> None:
        options = self.application.options
        # Without auth, a site could otherwise point its own name at 127.0.0.1.
        if not (options.basic_auth or options.auth or is_loopback(self.request.host_name)):
            raise web.HTTPError(403, "Without authentication, use localhost or 127.0.0.1")
        if self.request.method == "POST" and options.read_only:
            raise web.HTTPError(403, "Read only mode is enabled")

    def text(self, name: str) -> str:
        """An argument as it was typed. Flower's `get_argument` would escape it."""
        return str(web.RequestHandler.get_argument(self, name, "", strip=False))

    def number(self, name: str) -> int:
        text = self.text(name)
        return int(text) if text.isascii() and text.isdigit() and len(text) < 10 else 0

    async def show(self, template: str, read: Callable[[App], dict[str, Any]]) -> None:
        def read_with_time(app: App) -> dict[str, Any]:
            return {"now": app.now(), "zone": find_zone(app.settings.timezone), **read(app)}

        self.render_page(template, **await off_the_loop(self, read_with_time))

    def render_page(self, template: str, **values: Any) -> None:
        is_refresh = "X-Apexq-Refresh" in self.request.headers
        notice = None if is_refresh else self.get_signed_cookie("apexq_notice")
        if notice:
            self.clear_cookie("apexq_notice")
        tone, _, message = (notice or b"").decode().partition(":")
        can_change = not self.application.options.read_only
        self.render(
            f"apexq/{template}.html",
            words=words,
            notice=(message, tone),
            can_change=can_change,
            **values,
        )

    def return_to(self, address: str, message: str, tone: words.Tone = "success") -> None:
        self.set_signed_cookie(
            "apexq_notice", f"{tone}:{message[:500]}", httponly=True, samesite="Lax"
        )
        self.redirect(address, status=303)

    def link(self, page: str, *path: str, **query: object) -> str:
        given = {name: value for name, value in query.items() if value}
        return str(self.reverse_url(f"apexq.{page}", *path)) + (
            f"?{urlencode(given)}" if given else ""
        )

    def log_exception(self, kind: Any, error: Any, trace: Any) -> None:
        if not isinstance(error, ApexqError):
            super().log_exception(kind, error, trace)

    def write_error(self, status_code: int, **details: Any) -> None:
        error = details.get("exc_info", (None, None))[1]
        if isinstance(error, ApexqError):
            is_outage = isinstance(error, StoreUnavailable | UnsuitableStore)
            self.set_status(503 if is_outage else 404 if isinstance(error, NotFound) else 400)
            self.render("apexq/problem.html", notice=(str(error), "danger"), is_outage=is_outage)
        else:
            super().write_error(status_code, **details)
