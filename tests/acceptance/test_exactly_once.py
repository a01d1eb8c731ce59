"""Guarantee 8 on real workers, with each adapter and each database."""

import sys
from contextlib import closing

import pytest

from apexq import JobRef
from tests.chaos.ledger import traps
from tests.chaos.ledger.checker import check
from tests.chaos.ledger.system import Ledger
from tests.support.databases import KINDS, database
from tests.support.waiting import wait_for

with_each = pytest.mark.parametrize("adapter", ["sqlalchemy", "django"])


@pytest.fixture
def kind():
    return "sqlite"


@pytest.fixture
def ledger(cluster, adapter, kind):
    with database(kind) as url, closing(Ledger(adapter, url)) as opened:
        cluster.configure('lease = "3s"')
        opened.attach(cluster)
        yield opened
        cluster.kill_all()


@with_each
@pytest.mark.parametrize("kind", KINDS)
def test_kills_on_either_side_of_the_commit_lose_and_double_nothing(cluster, ledger, kind):
    cluster.environment["LEDGER_IS_ROUTED"] = "yes" if kind == "sqlite" else ""
    ledger.create_tables(cluster)
    app, folder = cluster.app, cluster.directory / traps.FOLDER
    cluster.beat()
    worker = cluster.worker(concurrency=2)
    names = ["Pay", "AsyncPay", "Bill", "AsyncPages"]
    for name, moment in zip(
        names, ["committed", "prepared", "committed", "committed"], strict=True
    ):
        (trap := folder / f"{worker.pid}.{moment}.kill").touch()
        app.enqueue(JobRef(name, {"order": name}))
        wait_for(lambda trap=trap: not trap.exists())
    wait_for(lambda: app.jobs.count(ok=True) == app.jobs.count() >= 18, 60)

    orders = [f"{name} ordered" for name in names]
    found = check(app, [*orders, *ledger.read()])
    assert (found.lost, found.doubled, found.wrong) == ([], [], [])
    log = cluster.processes[1].log
    assert (log.count("committed=True"), log.count("committed=False")) == (3, 1)


@pytest.mark.parametrize(
    ("adapter", "command"),
    [("sqlalchemy", "apexq create-tables"), ("django", "manage.py migrate apexq")],
)
def test_a_missing_table_stops_the_worker_and_names_the_command(cluster, ledger, adapter, command):
    worker = cluster.apexq("worker", COLUMNS="300")
    assert (worker.wait(), command in worker.log, "Traceback" in worker.log) == (1, True, False)
    if adapter == "sqlalchemy":
        assert cluster.apexq("create-tables").wait() == 0
        cluster.worker()


@pytest.mark.parametrize("adapter", ["sqlalchemy"])
def test_a_wide_worker_commits_many_async_sessions_at_once(cluster, ledger):
    ledger.create_tables(cluster)
    producer = "from tests.chaos.ledger.load import *\nwith ledger.request('x') as enqueue:\n"
    producer += " [enqueue(AsyncPages(order=str(number))) for number in range(30)]"
    assert cluster.spawn(sys.executable, "-c", producer).wait() == 0
    cluster.beat()
    cluster.worker("--threads", "10", concurrency=None)
    wait_for(lambda: cluster.app.jobs.count(ok=True) == 120, 60)
    entries = [entry for entry in ledger.read() if entry != "x"]
    found = check(cluster.app, [*(f"{number} ordered" for number in range(30)), *entries])
    assert (found.lost, found.doubled, found.wrong) == ([], [], [])
