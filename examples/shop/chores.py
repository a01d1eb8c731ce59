"""The usual Spring patterns."""

from datetime import timedelta

from sqlalchemy import delete, func, select

import apexq
from apexq import JobError
from shop.app import app, db, mail
from shop.models import Mail, Order, Product


# @Scheduled(fixedRate = 300000)
@app.scheduled(fixed_rate="5m")
def check_inventory() -> None:
    low = select(Product).where(Product.stock < 10, ~Product.is_reordered)
    for product in db.session.scalars(low).all():
        mail("buyer@shop.example", f"Reorder {product.name}")
        product.is_reordered = True


# @Scheduled(fixedDelay = 30000, initialDelay = 10000)
@app.scheduled(fixed_delay="30s", initial_delay="10s")
def send_pending_emails() -> None:
    """The mail server is outside the database, so a crash can send these messages again."""
    for message in db.session.scalars(select(Mail).where(~Mail.is_sent)).all():
        print(f"To {message.recipient!r}: {message.body!r}")  # in place of a mail server
        message.is_sent = True


# @Scheduled(cron = "0 0 8 * * MON-FRI", zone = "Asia/Ho_Chi_Minh")
@app.scheduled(cron="0 0 8 * * MON-FRI", dialect="spring", zone="Asia/Ho_Chi_Minh")
def sales_report() -> None:
    # From the fire time, not the clock, so that a late run reports the right day.
    day = (apexq.current().scheduled_for or app.now()).date() - timedelta(days=1)
    cents = db.session.scalar(select(func.sum(Order.cents)).where(Order.day == day))
    mail("owner@shop.example", f"Sales on {day}: {cents or 0}")


# @Scheduled(cron = "${shop.cleanup.cron:-}"): apexq.toml turns it off.
@app.scheduled(cron="@daily")
def delete_sent_emails() -> None:
    db.session.execute(delete(Mail).where(Mail.is_sent))


@app.future(retries=3)
def remind(recipient: str, text: str) -> None:
    mail(recipient, f"Reminder: {text}")


# The scheduler's ErrorHandler
@app.on_error
def tell_the_owner(error: JobError) -> None:
    mail("owner@shop.example", f"{error.job} failed: {error.type}")
