"""What all of our pages share: Flower's authentication, stricter guards, and calls off the loop."""

import asyncio
import secrets
from base64 import b64decode
from collections.abc import Callable
from typing import Any, TypeVar
from urllib.parse import urlencode

from flower.views import BaseHandler
from tornado import web

from apexq import ApexqError, App, NotFound, StoreUnavailable, UnsuitableStore, acting_as
from apexq.store.address import is_loopback
from apexq.times import find_zone
from apexq_console import words

T = TypeVar("T")

_PATIENCE_SECONDS = 10
_ANSWERS_KEPT = 1000
_POLICY = (
    "default-src 'self'; img-src 'self' data:; style-src 'self' 'unsafe-inline'; "
    "frame-ancestors 'none'"
)


async def off_the_loop(
    handler: web.RequestHandler, call: Callable[[App], T], seconds: float | None = _PATIENCE_SECONDS
) -> T:
    threads, app = handler.settings["apexq_threads"], handler.settings["apexq"]
    try:
        async with asyncio.timeout(seconds):
            return await asyncio.get_running_loop().run_in_executor(threads, call, app)
    except TimeoutError:
        raise StoreUnavailable(f"Redis did not answer within {seconds} s.") from None


class Handler(BaseHandler):  # type: ignore[misc]
    tab = ""
    is_live = True  # its page keeps itself fresh
    patience: float | None = _PATIENCE_SECONDS

    def set_default_headers(self) -> None:
        """Not Flower's, which can open a server without auth to other sites."""
        self.set_header("X-Content-Type-Options", "nosniff")
        self.set_header("Content-Security-Policy", _POLICY)
        self.set_header("Cache-Control", "no-store")

    def check_xsrf_cookie(self) -> None:
        """Flower checks no token without OAuth. We always do."""
        web.RequestHandler.check_xsrf_cookie(self)

    @property
    def user_name(self) -> str | None:
        """OAuth's email address or basic auth's user. None if the dashboard has neither."""
        if isinstance(user := self.current_user, str):
            return user
        if not self.application.options.basic_auth:
            return None
        credentials = b64decode(self.request.headers["Authorization"].split()[1])
        return credentials.decode().partition(":")[0]

    def prepare(self) -> None:
        options = self.application.options
        if not self.current_user:
            self._send_to_sign_in()
            return
        # Without auth, a site could otherwise point its own name at 127.0.0.1.
        if not (options.basic_auth or options.auth or is_loopback(self.request.host_name)):
            raise web.HTTPError(403, "Without authentication, use localhost or 127.0.0.1")
        if self.request.method == "POST" and options.read_only:
            raise web.HTTPError(403, "Read only mode is enabled")
        if self._is_visit and (wanted := self.get_signed_cookie("apexq_wanted")):
            self.clear_cookie("apexq_wanted")
            self.redirect(wanted.decode())

    @property
    def _is_visit(self) -> bool:
        """False for a button, and for a page that refreshes itself."""
        return self.request.method == "GET" and "X-Apexq-Refresh" not in self.request.headers

    def _send_to_sign_in(self) -> None:
        # Each visit to Flower's /login spoils a sign-in that is under way in another tab.
        if not self._is_visit:
            raise web.HTTPError(403, "You are signed out. Reload the page to sign in")
        # Flower forgets the address on the way to the provider, and returns to the start page.
        self.set_signed_cookie(
            "apexq_wanted", self.request.uri, None, max_age=600, httponly=True, samesite="Lax"
        )
        self.redirect(self.get_login_url())

    def text(self, name: str) -> str:
        """An argument as it was typed. Flower's `get_argument` would escape it."""
        return str(web.RequestHandler.get_argument(self, name, "", strip=False))

    def number(self, name: str) -> int:
        text = self.text(name)
        return int(text) if text.isascii() and text.isdigit() and len(text) < 19 else 0

    async def show(self, template: str, read: Callable[[App], dict[str, Any]]) -> None:
        def read_all(app: App) -> dict[str, Any]:
            health = self.health = app.health()
            zone = find_zone(app.settings.timezone)
            return {"health": health, "now": health.now, "zone": zone, **read(app)}

        self.render_page(template, **await off_the_loop(self, read_all, self.patience))

    async def change(self, call: Callable[[App], T]) -> T:
        """A form that is sent twice, as by a double click, acts once and gets the same answer."""
        answers: dict[int, asyncio.Future[T]] = self.settings["apexq_answers"]
        who, source = self.user_name or "anonymous", f"the dashboard, from {self.request.remote_ip}"

        def as_the_user(app: App) -> T:
            with acting_as(who, source):
                return call(app)

        form = hash(self.request.body if self.text("once") else self.new_token())
        if form not in answers:
            answers[form] = asyncio.ensure_future(off_the_loop(self, as_the_user, self.patience))
            if len(answers) > _ANSWERS_KEPT:
                del answers[next(iter(answers))]
        try:
            return await answers[form]
        except Exception:
            answers.pop(form, None)
            raise

    def new_token(self) -> str:
        return secrets.token_hex(8)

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

    def with_query(self, **changes: object) -> str:
        """This page's own address, with some arguments changed or dropped."""
        query = {name: self.text(name) for name in self.request.query_arguments} | changes
        return f"{self.request.path}?{urlencode({k: v for k, v in query.items() if v})}"

    def by_offset(self, name: str, size: int, has_more: bool) -> dict[str, str]:
        """The links to the neighbouring pages, by their labels."""
        offset = self.number(name)
        pages = {"Previous": self.with_query(**{name: max(offset - size, 0)})} if offset else {}
        return pages | ({"Next": self.with_query(**{name: offset + size})} if has_more else {})

    def log_exception(self, kind: Any, error: Any, trace: Any) -> None:
        if not isinstance(error, ApexqError):
            super().log_exception(kind, error, trace)

    def write_error(self, status_code: int, **details: Any) -> None:
        error = details.get("exc_info", (None, None))[1]
        if isinstance(error, ApexqError):
            is_outage = isinstance(error, StoreUnavailable | UnsuitableStore)
            self.set_status(503 if is_outage else 404 if isinstance(error, NotFound) else 400)
            self.is_live = self.request.method == "GET"
            self.render_page("problem", problem=str(error), is_outage=is_outage, health=None)
        else:
            super().write_error(status_code, **details)
