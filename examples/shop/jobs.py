"""`apexq -A shop.jobs dev`"""

from datetime import timedelta
from pathlib import Path

import apexq
from apexq import App, JobError
from shop.db import sql

app = App("shop", config=Path(__file__).with_name("apexq.toml"))


def mail(recipient: str, body: str) -> None:
    """Put a message in the outbox, once even if the step runs twice."""
    key = f"{apexq.current().idempotency_key} {recipient} {body}"
    sql("INSERT OR IGNORE INTO outbox VALUES (?, ?, ?, 0)", key, recipient, body)


# @Scheduled(fixedRate = 300000)
@app.scheduled(fixed_rate="5m")
def check_inventory() -> None:
    for (name,) in sql("SELECT name FROM products WHERE stock < 10 AND NOT reordered"):
        mail("buyer@shop.example", f"Reorder {name}")
        sql("UPDATE products SET reordered = 1 WHERE name = ?", name)


# @Scheduled(fixedDelay = 30000, initialDelay = 10000)
@app.scheduled(fixed_delay="30s", initial_delay="10s")
def send_pending_emails() -> None:
    for key, recipient, body in sql("SELECT key, recipient, body FROM outbox WHERE NOT sent"):
        print(f"To {recipient!r}: {body!r}")  # in place of a mail server
        sql("UPDATE outbox SET sent = 1 WHERE key = ?", key)


# @Scheduled(cron = "0 0 8 * * MON-FRI", zone = "Asia/Ho_Chi_Minh")
@app.scheduled(cron="0 0 8 * * MON-FRI", dialect="spring", zone="Asia/Ho_Chi_Minh")
def sales_report() -> None:
    # From the fire time, not the clock, so that a late or repeated run reports the right day.
    day = (apexq.current().scheduled_for or app.now()).date() - timedelta(days=1)
    [(total,)] = sql("SELECT coalesce(sum(total), 0) FROM orders WHERE day = ?", day.isoformat())
    mail("owner@shop.example", f"Sales on {day}: {total}")


# @Scheduled(cron = "${shop.cleanup.cron:-}"): apexq.toml turns it off.
@app.scheduled(cron="@daily")
def empty_outbox() -> None:
    sql("DELETE FROM outbox WHERE sent")


@app.future(retries=3)
def remind(recipient: str, text: str) -> None:
    mail(recipient, f"Reminder: {text}")


# The scheduler's ErrorHandler
@app.on_error
def tell_the_owner(error: JobError) -> None:
    mail("owner@shop.example", f"{error.job} failed: {error.message}")
