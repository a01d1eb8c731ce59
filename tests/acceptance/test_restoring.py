"""Backing up, restoring and moving an app, as docs/how-to/backups.md shows it."""

import json
import shutil
import subprocess
from contextlib import closing

import pytest

from apexq import (
    App,
    FixedRate,
    InvalidJob,
    InvalidState,
    JobRef,
    StoreUnavailable,
    UnsuitableStore,
    restoring,
)
from apexq.store import copying
from apexq.store.local_server import THROWAWAY, LocalServer
from tests.support import releases
from tests.support.audit import audit
from tests.support.cluster import Cluster
from tests.support.redis_cluster import RedisCluster
from tests.support.stored import Stored
from tests.support.waiting import wait_for
from tests.upgrade.test_upgrades import PROGRAM, Upgrade


@pytest.fixture
def new_server(tmp_path):
    with LocalServer(tmp_path / "new", options=THROWAWAY) as started:
        yield started


def output(cluster, *arguments):
    process = cluster.apexq(*arguments, COLUMNS="300")
    process.wait()
    return process.log


def ran(app):
    return {job.scheduled_for for job in app.jobs.list(trigger="Tick", ok=True)}


@pytest.mark.needs("redis-cli")
def test_no_fire_time_runs_twice_after_a_restore(server, new_server, tmp_path):
    backup = tmp_path / "backup.rdb"
    with Cluster(server.url, tmp_path) as old:
        old.beat(), old.worker()
        old.app.schedule("Tick", FixedRate("200ms"), old.jobs.Tick(), misfire="all")
        wait_for(lambda: ran(old.app), 60)
        old.app.pause()
        open_run = wait_for(lambda: next(old.app.jobs.list(status="Queued"), None))
        plain = old.app.enqueue(old.jobs.Note(), delay="2s")
        old.app.store.connection.server.send("CONFIG", "SET", "repl-diskless-sync-delay", "0")
        subprocess.run(["redis-cli", "-u", server.url, "--rdb", backup], check=True)
        in_backup = ran(old.app)
        old.app.resume()
        wait_for(lambda: len(ran(old.app)) > len(in_backup) + 3)
    (tmp_path / "again").mkdir()
    with Cluster(new_server.url, tmp_path / "again") as new:
        assert "holds no job" in output(new, "doctor")
        assert "Restored" in output(new, "restore", str(backup))
        new.app.resume()
        new.beat(), new.worker()
        assert new.app.jobs.wait(plain, 60).ok
        wait_for(lambda: ran(new.app) - in_backup)
        assert ran(new.app) & ran(old.app) == in_backup
        assert "restore" in {run.missed_because for run in new.app.triggers.runs("Tick")}
        assert "may have run since" in new.app.jobs.get(open_run.id).extended_status
        new.app.triggers.pause("Tick")
        wait_for(lambda: not new.app.triggers.get("Tick").blocked_by)
        new.app.jobs.retry(open_run.id)
        assert new.app.jobs.wait(open_run.id, 60).ok
        with pytest.raises(InvalidState, match="Stop all of its workers and beats"):
            restoring.restore(new.app, backup)


def test_a_redis_that_has_loaded_a_snapshot_itself_is_restored_in_place(server, tmp_path):
    app = App("crm", redis_url=server.url)
    app.schedule("Tick", FixedRate("1h"), JobRef("Tick"))
    run, plain = app.triggers.run_now("Tick"), app.enqueue(JobRef("Note"))
    app.store.connection.server.send("SAVE")
    (tmp_path / "cloud").mkdir()
    shutil.copy(server.directory / "dump.rdb", tmp_path / "cloud")
    with LocalServer(tmp_path / "cloud", options=()) as cloud:
        restoring.restore(app := App("crm", redis_url=cloud.url), None)
        assert [app.jobs.get(each).status for each in (run, plain)] == ["Aborted", "Queued"]
    with pytest.raises(InvalidJob, match="is not a snapshot"):
        restoring.restore(app, server.directory / "redis.log")


def test_a_restore_finds_the_database_that_has_the_work(server, new_server):
    job_id = App("crm", redis_url=server.url.removesuffix("0") + "2").enqueue(JobRef("Note"))
    stray, new = (App("crm", redis_url=each.url) for each in (server, new_server))
    stray.jobs.count()
    stray.store.connection.server.send("SAVE")
    backup = server.directory / "dump.rdb"
    restoring.restore(new, backup)
    assert ([job.id for job in new.jobs.list()], new.audit()[0].action) == ([job_id], "restore")
    backup.write_bytes(backup.read_bytes()[:-200])
    with pytest.raises(InvalidJob, match="may be cut short"):
        restoring.restore(new, backup)


@pytest.mark.slow
@pytest.mark.needs("git")
@pytest.mark.parametrize("format", releases.BY_FORMAT)
def test_a_backup_of_an_earlier_release_is_upgraded_as_it_is_restored(
    cluster, server, new_server, tmp_path, format
):
    old = Upgrade(cluster, format)
    cluster.kill_all()
    before = json.loads(old.run("dump", **old.old).stdout)
    cluster.raw.save()
    new = App("crm", redis_url=new_server.url, lease="1s")
    with pytest.raises(StoreUnavailable, match=f"format {format}.*before you move it"):
        restoring.move(new, server.url)
    assert old.state["format"] == format

    restoring.restore(new, server.directory / "dump.rdb")
    restoring.restore(in_place := App("crm", redis_url=server.url, lease="1s"), None)
    of_open_runs = {
        job["id"] for job in before["jobs"] if job["trigger_id"] and not job["completed_at"]
    }
    for app in (new, in_place):
        jobs = {job.id: job for job in app.jobs.list()}
        assert {id: job.args for id, job in jobs.items()} == {
            job["id"]: job["args"] for job in before["jobs"]
        }
        aborted = {id for id, job in jobs.items() if "may have run" in (job.extended_status or "")}
        assert aborted == of_open_runs != set()
        triggers = app.triggers.list(include_ended=True)
        assert {each.id for each in triggers} == {each["id"] for each in before["triggers"]}
        with closing(Stored(app.address)) as stored:
            audit(stored)

    (tmp_path / "again").mkdir()
    with Cluster(new_server.url, tmp_path / "again", PROGRAM) as restored:
        (restored.directory / "go").touch()
        restored.beat(), restored.worker()
        assert new.jobs.wait(old.ids["running"], 60).ok
        wait_for(lambda: "restore" in {run.missed_because for run in new.triggers.runs("Blocked")})


def fill(app):
    app.schedule("Tick", FixedRate("1h"), JobRef("Tick"))
    app.triggers.run_now("Tick")
    app.enqueue_many([JobRef("Note", {"text": "é" * 2000})] * 1200, tenant="a", tags=["t"])
    app.chain(JobRef("Note"), JobRef("Note"), delay="1h")
    app.tenants.set("a", weight=2)
    app.pause("batch")


def contents(app):
    jobs = [(job.id, job.status, job.args) for job in app.jobs.list()]
    return jobs, list(app.triggers.list()), list(app.tenants.list()), app.audit()[-1]


@pytest.mark.slow
def test_an_app_is_moved_and_restored_to_a_cluster_and_from_it(server, new_server, tmp_path):
    old, new = (App("crm", redis_url=each.url) for each in (server, new_server))
    fill(old)
    old.enqueue(JobRef("Note"), tenant="{another slot}", tags=["{t}"])
    before = contents(old)
    old.store.connection.server.send("SAVE")
    backup = shutil.copy(server.directory / "dump.rdb", tmp_path / "backup.rdb")
    with RedisCluster(tmp_path) as shards:
        owner = shards.shard()[0]
        url = next(node.url for node in shards.primaries() if node is not owner)
        sharded = App("crm", redis_url=url)
        restoring.move(sharded, server.url)
        assert contents(sharded) == before

        owner.raw.save()
        restoring.restore(new, owner.directory / "dump.rdb")
        restoring.move(old, url)
        assert contents(old) == before

        restoring.restore(sharded, backup)
        for app in (new, sharded):
            assert {job.id for job in app.jobs.list()} == {id for id, *_ in before[0]}
            assert app.jobs.count(status="Aborted") == 1  # the open run
        with Cluster(url, tmp_path) as running:
            running.beat(), running.worker()
            wait_for(lambda: sharded.jobs.count(status="Queued", tenant="a") == 0, 90)
            assert sharded.jobs.count(ok=True, tenant="a") > 1000
    for app in (old, new):
        with closing(Stored(app.address)) as stored:
            audit(stored)


def test_a_move_keeps_everything_and_closes_the_old_redis(server, new_server, monkeypatch):
    old, new = (App("crm", redis_url=each.url) for each in (server, new_server))
    fill(old)
    before = contents(old)
    with monkeypatch.context() as killed:
        killed.setattr(restoring, "_arrive", lambda *_, **__: None)
        restoring.move(new, server.url)
    with pytest.raises(UnsuitableStore, match="has not finished"):
        new.enqueue(JobRef("Note"))
    for app in (old, new):
        with pytest.raises(InvalidState, match="cannot be done"):
            restoring.restore(app, None)
    restoring.move(new, server.url)
    assert contents(new) == before
    with closing(Stored(new.address)) as stored:
        audit(stored)
    with pytest.raises(UnsuitableStore, match=f"has moved to {new_server.url}"):
        old.enqueue(JobRef("Note"))
    for app, url in [(new, server.url), (new, new_server.url), (old, server.url)]:
        with pytest.raises((InvalidState, UnsuitableStore)):
            restoring.move(app, url)

    restoring.move(old, new_server.url)  # and back
    assert contents(old) == before


def test_a_move_that_cannot_be_made_leaves_both_as_they_were(server, new_server):
    old, new = (App("crm", redis_url=each.url) for each in (server, new_server))
    old.enqueue_many([JobRef("Note", {"text": "x" * 10_000})] * 1000)
    job_id = new.enqueue(JobRef("Note"))
    with pytest.raises(InvalidState, match="would be lost"):
        restoring.move(new, server.url)
    assert new.jobs.get(job_id)

    new_server.erase()
    new.store.connection.server.send("CONFIG", "SET", "maxmemory", "6mb")
    with pytest.raises(StoreUnavailable, match=r"copy .* failed: .*maxmemory"):
        restoring.move(new, server.url)
    assert old.jobs.count() == 1000


def test_a_move_that_another_has_overtaken_destroys_nothing(server, new_server, monkeypatch):
    old, new = (App("crm", redis_url=each.url) for each in (server, new_server))
    ids, replace_keys = [old.enqueue(JobRef("Note"))], copying.replace_keys

    def overtaken(*arguments):
        monkeypatch.undo()
        restoring.move(new, server.url)
        ids.append(new.enqueue(JobRef("Note")))
        replace_keys(*arguments)

    monkeypatch.setattr(copying, "replace_keys", overtaken)
    with pytest.raises(InvalidState, match="taken over"):
        restoring.move(new, server.url)
    assert {job.id for job in new.jobs.list()} == set(ids)
    with pytest.raises(UnsuitableStore, match="has moved"):
        old.enqueue(JobRef("Note"))
