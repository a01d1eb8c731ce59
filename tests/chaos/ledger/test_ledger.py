import pytest

from tests.chaos.ledger.run import run

pytestmark = [pytest.mark.slow, pytest.mark.needs("pg_ctlcluster")]


@pytest.mark.parametrize("adapter", ["sqlalchemy", "django"])
def test_each_entry_is_written_exactly_once(tmp_path, adapter):
    report = run(tmp_path, adapter, count=40, seed=1)
    assert report.passed, report
    assert report.resolved.total() > 0


def test_the_checker_fails_without_receipts(tmp_path):
    aimed = ["kill_between_the_commits"]
    report = run(tmp_path, "sqlalchemy", count=3, seed=1, names=aimed, mutation="receipts")
    assert report.findings.doubled, report
