from pathlib import Path

from apexq import App
from apexq.sqlalchemy import Database
from shop.models import Mail, Session

app = App("shop", config=Path(__file__).with_name("apexq.toml"))
db = Database(app, Session)


def mail(recipient: str, body: str) -> None:
    """Queue a message, if the running step succeeds."""
    db.session.add(Mail(recipient=recipient, body=body[:255]))
