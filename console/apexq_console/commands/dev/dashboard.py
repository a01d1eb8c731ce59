"""The dashboard's process under `apexq dev`, where Flower's own buttons work without a password.

They call Flower's API, which is closed unless there is authentication. FLOWER_UNAUTHENTICATED_API
would open it to every site that the browser visits. This opens it to the dashboard's own pages.
"""

from typing import Any
from urllib.parse import urlsplit

from flower.api import BaseApiHandler
from tornado import web

from apexq.store.address import is_loopback
from apexq_console.main import main


def _prepare(handler: Any) -> None:
    options, request = handler.application.options, handler.request
    if options.basic_auth or options.auth or handler.unauthenticated_api:
        return  # Flower's own rules apply
    # A site could otherwise point its own name at 127.0.0.1.
    if not is_loopback(request.host_name):
        raise web.HTTPError(403, "Without authentication, use localhost or 127.0.0.1")
    site, origin = request.headers.get("Sec-Fetch-Site", "none"), request.headers.get("Origin")
    if site not in ("none", "same-origin") or (origin and urlsplit(origin).netloc != request.host):
        raise web.HTTPError(403, "Without authentication, only the dashboard's pages may call this")
    if request.method not in ("GET", "HEAD"):
        web.RequestHandler.check_xsrf_cookie(handler)


if __name__ == "__main__":
    BaseApiHandler.prepare = _prepare
    main(prog_name="apexq")
