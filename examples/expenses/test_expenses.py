import pytest

from expenses.jobs import Claim, app


@pytest.fixture
def apexq_app():
    return app


@pytest.mark.parametrize(("answered_after", "outcome"), [("2d", "paid 120"), ("4d", "declined")])
def test_an_expense_is_paid_only_if_it_is_approved_in_time(harness, answered_after, outcome):
    app.enqueue(Claim(expense=7, amount=120))
    harness.advance(answered_after)
    app.signal("approval:7", {"approved": True})
    harness.drain()
    assert [job.result for job in app.jobs.list(name="Settle")] == [outcome]
