import base64
import json
import re
import urllib.error
import urllib.request
from http.cookiejar import CookieJar
from urllib.parse import urlencode

from prometheus_client.parser import text_string_to_metric_families


class Client:
    def __init__(self, base, credentials=None, token=None):
        self.base = base
        self._opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor(CookieJar())
        )
        if credentials:
            self._opener.addheaders = [
                ("Authorization", f"Basic {base64.b64encode(credentials).decode()}")
            ]
        if token:
            self._opener.addheaders = [("Authorization", f"Bearer {token}")]

    def fetch(self, path, form=None, **headers):
        body = None if form is None else urlencode(form).encode()
        try:
            with self._opener.open(
                urllib.request.Request(self.base + path, body, headers), timeout=30
            ) as reply:
                return reply.status, reply.read().decode()
        except urllib.error.HTTPError as refusal:
            return refusal.code, refusal.read().decode()

    def json(self, path):
        return json.loads(self.fetch(path)[1])

    def xsrf(self):
        return {
            "_xsrf": re.search(r'name="_xsrf" value="(.+?)"', self.fetch("/apexq/schedule")[1])[1]
        }

    def metrics(self):
        families = text_string_to_metric_families(self.fetch("/metrics")[1])
        return {
            (each.name, *each.labels.values()): each.value
            for family in families
            for each in family.samples
        }
