from tests.chaos.run import run


def test_the_promises_hold_through_a_minute_of_faults(tmp_path):
    report = run(tmp_path, seconds=60, seed=1)
    assert report.passed, report
    assert report.faults.total() >= 10


def test_the_checker_fails_without_the_fencing_check(tmp_path):
    report = run(tmp_path, seconds=25, seed=1, faults=["freeze_worker"], mutation="fencing")
    assert report.findings.outcomes_doubled, report
    assert not report.passed


def test_the_checker_fails_without_the_fire_guard(tmp_path):
    report = run(tmp_path, seconds=8, seed=1, faults=["lose_replies"], mutation="fire-guard")
    assert report.findings.fires_doubled, report
    assert not report.passed
