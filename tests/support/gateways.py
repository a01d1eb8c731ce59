"""What stands in front of a dashboard: a reverse proxy, and an OAuth provider with Okta's paths."""

import json
import threading
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit


@contextmanager
def serving(handler):
    """Yields the server, whose attributes the handler reads."""
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class _Handler(BaseHTTPRequestHandler):
    def body(self):
        return self.rfile.read(int(self.headers.get("Content-Length", 0)))

    def answer(self, status, headers=(), body=b""):
        self.send_response_only(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)


class ReverseProxy(_Handler):
    """Passes on only the server's `prefix`, to its `target`. Like nginx, it replaces the Host."""

    def do_GET(self):
        if not self.path.startswith(self.server.prefix):
            return self.answer(404)
        headers = {name: value for name, value in self.headers.items() if name != "Host"}
        with closing(HTTPConnection(urlsplit(self.server.target).netloc, timeout=30)) as upstream:
            upstream.request(self.command, self.path, self.body() or None, headers)
            reply = upstream.getresponse()
            return self.answer(reply.status, reply.getheaders(), reply.read())

    do_POST = do_GET


class Provider(_Handler):
    """Its page has a link to sign in as each of the server's `users`."""

    def do_GET(self):
        address = urlsplit(self.path)
        if address.path == "/v1/userinfo":
            email = self.headers["Authorization"].removeprefix("Bearer ")
            return self._json(email=email, email_verified=True)
        if address.path != "/v1/authorize":
            return self.answer(404)
        asked = dict(parse_qsl(address.query))
        back = f"{asked['redirect_uri']}?{urlencode({'state': asked['state']})}"
        links = [f'<a href="{back}&code={user}">{user}</a>' for user in self.server.users]
        return self.answer(200, [("Content-Type", "text/html")], " ".join(links).encode())

    def do_POST(self):
        self._json(access_token=dict(parse_qsl(self.body().decode()))["code"])

    def _json(self, **values):
        self.answer(200, [("Content-Type", "application/json")], json.dumps(values).encode())
