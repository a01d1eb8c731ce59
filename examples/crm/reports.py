"""Reports: one saved in the database, and a job that sends them over HTTP."""

import json
import urllib.error
import urllib.request

from apexq import Context, Fail, Queueable, Retry
from crm import db
from crm.app import app


@app.job(retries=3)
class SaveReport(Queueable):
    title: str
    total: int

    def execute(self, ctx: Context) -> None:
        # If the worker dies after this commit, the step runs again, with the same key.
        row = (ctx.idempotency_key, self.title, self.total)
        db.change("INSERT OR IGNORE INTO reports VALUES (?, ?, ?)", [row])


@app.job(retries=5, backoff="30s", timeout="1m")
class PostReports(Queueable):
    url: str

    def execute(self, ctx: Context) -> None:
        body = json.dumps(dict(db.rows("SELECT title, total FROM reports"))).encode()
        headers = {"Content-Type": "application/json", "Idempotency-Key": ctx.idempotency_key}
        try:
            urllib.request.urlopen(urllib.request.Request(self.url, body, headers)).close()
        except urllib.error.HTTPError as error:
            if error.code == 429:  # not a failure, so it uses up no retry
                seconds = error.headers.get("Retry-After", "")
                raise Retry(after=f"{seconds}s" if seconds.isdigit() else "1m") from None
            if error.code < 500:  # trying again would not help
                raise Fail(f"The server refused the reports: {error.code}") from None
            raise
