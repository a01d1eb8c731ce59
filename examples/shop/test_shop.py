from datetime import date, datetime

import pytest
from fastapi.testclient import TestClient
from sqlalchemy import create_engine, select, text

from shop.jobs import app
from shop.models import Mail, Order, Payment, Product, Session, Subscriber, create_tables
from shop.web import api

FRIDAY_MORNING = datetime.fromisoformat("2027-03-05T07:58+07:00")
pytestmark = pytest.mark.harness(now=FRIDAY_MORNING, declared=True)


@pytest.fixture
def apexq_app(tmp_path):
    Session.configure(bind=create_engine(f"sqlite:///{tmp_path}/shop.db"))
    create_tables()
    return app


def add(*rows):
    with Session.begin() as session:
        session.add_all(rows)


def column(query):
    with Session() as session:
        return session.scalars(query).all()


def mail_to(recipient):
    return column(select(Mail.body).filter_by(recipient=recipient).order_by(Mail.id))


def keep_only(name):
    for trigger in app.triggers.list():
        if trigger.name != name:
            app.triggers.pause(trigger.name)


@pytest.mark.harness(declared=False, replay=True)
def test_an_order_is_charged_once_though_each_step_runs_twice(harness):
    TestClient(api).post("/orders", json={"email": "ann@x.example", "cents": 1200})
    harness.drain()
    assert column(select(Payment.cents)) == [1200]
    assert mail_to("ann@x.example") == ["We have charged you 12.00 for order 1."]


@pytest.mark.harness(replay=True)
def test_each_subscriber_is_billed_once_a_month(harness):
    keep_only("BillSubscribers")
    add(*(Subscriber(monthly_cents=499) for _ in range(450)))
    harness.advance("31d")
    assert sum(column(select(Payment.cents))) == 450 * 499
    assert mail_to("owner@shop.example") == ["Billed 450 subscribers."]


def test_low_stock_is_reordered_once_and_the_mail_goes_out(harness):
    add(Product(name="tea", stock=3), Product(name="rice", stock=50))
    harness.advance("11m")
    assert app.triggers.get("check_inventory").times_triggered == 3
    assert mail_to("buyer@shop.example") == ["Reorder tea"]
    assert all(column(select(Mail.is_sent)))


def test_the_report_comes_on_weekdays_at_eight_in_vietnam(harness):
    keep_only("sales_report")
    add(*(Order(email="", cents=cents, day=date(2027, 3, 4)) for cents in (70, 5)))
    harness.advance("3d2m")
    assert mail_to("owner@shop.example") == ["Sales on 2027-03-04: 75", "Sales on 2027-03-07: 0"]


def test_a_schedule_is_turned_off_by_configuration(harness):
    assert [trigger.name for trigger in app.triggers.list()] == [
        "BillSubscribers",
        "check_inventory",
        "sales_report",
        "send_pending_emails",
    ]


@pytest.mark.harness(raise_errors=False)
def test_one_handler_hears_of_every_failure(harness):
    with Session.begin() as session:
        session.execute(text("DROP TABLE products"))
    harness.drain()
    assert mail_to("owner@shop.example") == ["check_inventory failed: OperationalError"]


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
