from datetime import datetime

import pytest
from fastapi.testclient import TestClient

from shop.db import sql
from shop.jobs import app
from shop.web import api

FRIDAY_MORNING = datetime.fromisoformat("2027-03-05T07:58+07:00")
pytestmark = pytest.mark.harness(now=FRIDAY_MORNING, declared=True)


@pytest.fixture
def apexq_app(tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_DB", str(tmp_path / "shop.db"))
    return app


def mail_to(recipient):
    return [body for (body,) in sql("SELECT body FROM outbox WHERE recipient = ?", recipient)]


def keep_only(name):
    for trigger in app.triggers.list():
        if trigger.name != name:
            app.triggers.pause(trigger.name)


def test_low_stock_is_reordered_once_and_the_mail_goes_out(harness):
    sql("INSERT INTO products VALUES ('tea', 3, 0), ('rice', 50, 0)")
    harness.advance("11m")
    assert app.triggers.get("check_inventory").times_triggered == 3
    assert mail_to("buyer@shop.example") == ["Reorder tea"]
    assert sql("SELECT * FROM outbox WHERE NOT sent") == []


def test_the_report_comes_on_weekdays_at_eight_in_vietnam(harness):
    keep_only("sales_report")
    sql("INSERT INTO orders VALUES ('2027-03-04', 70), ('2027-03-04', 5)")
    harness.advance("3d2m")
    assert mail_to("owner@shop.example") == ["Sales on 2027-03-04: 75", "Sales on 2027-03-07: 0"]


def test_a_schedule_is_turned_off_by_configuration(harness):
    assert [trigger.name for trigger in app.triggers.list()] == [
        "check_inventory",
        "sales_report",
        "send_pending_emails",
    ]


@pytest.mark.harness(raise_errors=False)
def test_one_handler_hears_of_every_failure(harness):
    sql("ALTER TABLE products DROP COLUMN stock")
    harness.drain()
    assert mail_to("owner@shop.example") == ["check_inventory failed: no such column: stock"]


@pytest.mark.harness(declared=False)
def test_remind_me_at_three(harness):
    client = TestClient(api)
    reminder = {"recipient": "me@x.example", "at": "2027-03-05T15:00+07:00"}
    client.post("/reminders", json=reminder | {"text": "tea"})
    cancelled = client.post("/reminders", json=reminder | {"text": "never mind"}).json()["id"]
    assert client.delete(f"/reminders/{cancelled}").status_code == 204

    harness.advance("7h1m")
    assert mail_to("me@x.example") == []
    harness.advance("1m")
    assert mail_to("me@x.example") == ["Reminder: tea"]
