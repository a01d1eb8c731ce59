"""The servers that apexq works with, and those that it refuses."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
import trustme

from apexq import App, FixedRate, JobRef, LimitExceeded, StoreUnavailable, UnsuitableStore
from apexq.store.local_server import THROWAWAY, LocalServer, free_port
from apexq.store.suitability import judge
from tests.support.cluster import Cluster
from tests.support.sentinel import PASSWORD, SENTINEL_PASSWORD, sentinel_group
from tests.support.waiting import wait_for

NO_CONFIG = ("--rename-command", "CONFIG", "")
# As the deployment page gives it.
ACL = "on >p@ss/word ~apexq:crm:* ~crm.* ~_kombu.* ~*.crm.pidbox* &* +@all -@dangerous +info"


def run_a_schedule(cluster):
    processes = [cluster.beat(), cluster.worker()]
    cluster.app.schedule("Once", cluster.app.now(), cluster.jobs.Launch())
    wait_for(lambda: any(run.ok for run in cluster.app.triggers.runs("Once")))
    return "".join(process.log for process in processes)


@pytest.mark.needs("redis-server")  # the embedded one has no TLS
def test_tls_with_an_acl_user_and_without_config(tmp_path):
    authority, port = trustme.CA(), free_port()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    pem = tmp_path / "server.pem"
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    options = [*THROWAWAY, *NO_CONFIG, "--user", "default", "off", "--user", "crm", *ACL.split()]
    options += ["--tls-port", str(port), "--tls-auth-clients", "no"]
    options += ["--tls-cert-file", str(pem), "--tls-key-file", str(pem)]
    untrusting = f"rediss://crm:p%40ss%2Fword@127.0.0.1:{port}/0"
    url = f"{untrusting}?ssl_ca_certs={tmp_path / 'ca.pem'}"

    with LocalServer(tmp_path / "redis", options=options), Cluster(url, tmp_path) as cluster:
        assert "word" not in run_a_schedule(cluster)
        with pytest.raises(UnsuitableStore, match="user and password") as refusal:
            App("crm", redis_url=url.replace("word", "wrong")).now()
        assert "wrong" not in str(refusal.value)
        stranger = App("crm", redis_url=untrusting, redis_timeout="1s")
        with pytest.raises(StoreUnavailable, match="certificate verify failed"):
            stranger.now()
        with pytest.raises(Exception, match="certificate verify failed"):
            stranger.celery.connection_for_write().connect()


def test_a_unix_socket(tmp_path_factory):
    directory = tmp_path_factory.mktemp("s")  # a socket's path must be short
    options = [*THROWAWAY, "--unixsocket", str(directory / "s"), "--requirepass", "s3cret"]
    url = f"unix://:s3cret@{directory / 's'}?db=2"
    with LocalServer(directory, options=options), Cluster(url, directory) as cluster:
        assert "s3cret" not in run_a_schedule(cluster)


@pytest.mark.needs("redis-sentinel")
def test_work_goes_on_through_a_sentinel_failover(tmp_path):
    with (
        sentinel_group(tmp_path) as group,
        Cluster(group.url, tmp_path, toml=group.settings) as cluster,
    ):
        cluster.configure(group.settings, redis_timeout="60s")
        app, processes = cluster.app, [*cluster.beats(2), cluster.worker()]
        app.schedule("Tick", FixedRate("200ms"), cluster.jobs.Tick())
        batch = app.execute_batch(cluster.jobs.Numbers(count=1000, gated_chunk=3, gate="go"))
        wait_for(lambda: len(cluster.journal("chunk")) == 3)
        group.on_primary.set("replicated", 1)
        assert group.on_primary.wait(1, 10_000) == 1

        group.primary.process.kill()
        (tmp_path / "go").touch()
        job = app.jobs.wait(batch, timeout=90)
        ticks = len(cluster.journal("tick"))
        wait_for(lambda: len(cluster.journal("tick")) > ticks + 2, timeout=60)

        assert (job.ok, job.counts["records"], len(cluster.journal("chunk"))) == (True, 1000, 5)
        for process in processes:
            assert process.is_running
            assert PASSWORD not in process.log
            assert SENTINEL_PASSWORD not in process.log


def test_a_full_redis_refuses_new_work_and_still_drains(tmp_path):
    options = [*THROWAWAY, *NO_CONFIG, "--maxmemory", "12mb"]
    with (
        LocalServer(tmp_path / "redis", options=options) as server,
        Cluster(server.url, tmp_path) as cluster,
    ):
        app, raw, accepted = cluster.app, cluster.raw, []
        cluster.beat()
        cluster.worker()
        too_large = app.execute_batch(cluster.jobs.Numbers(count=None))
        assert "did not fit in Redis" in app.jobs.wait(too_large, timeout=60).extended_status
        wait_for(lambda: raw.info("memory")["used_memory"] < 6 * 2**20)

        app.pause()
        batch = app.execute_batch(cluster.jobs.Numbers(count=1))
        with pytest.raises(LimitExceeded, match="80% of maxmemory"):  # noqa: PT012
            for _ in range(1000):
                accepted.append(app.enqueue(cluster.jobs.Note(text="x" * 50_000)))
        raw.setrange("another tenant's data", 8 * 2**20, "x")
        assert raw.info("memory")["used_memory"] > 12 * 2**20
        wait_for(lambda: '"pressure":95' in raw.get("apexq:crm:state"))

        app.resume()
        assert all(app.jobs.wait(job_id, timeout=60).ok for job_id in accepted)
        assert app.jobs.get(batch).held_for == "memory"
        assert app.jobs.purge(older_than="0s") >= len(accepted) - 1
        raw.delete("another tenant's data")
        assert app.jobs.wait(batch, timeout=60).ok


def fill(raw):
    raw.setrange("another program's data", 8 * 2**20, "x")
    raw.config_set("maxmemory", "6mb")


def test_a_new_release_waits_for_room_on_a_full_redis(cluster):
    cluster.configure("", redis_timeout="1s")
    fill(cluster.raw)
    processes = [cluster.apexq("beat"), cluster.apexq("worker", "-c", "1")]
    with pytest.raises(StoreUnavailable, match=r"memory is full.*Raise maxmemory"):
        cluster.app.enqueue(cluster.jobs.Note())
    wait_for(lambda: all("memory is full" in process.log for process in processes))

    cluster.raw.config_set("maxmemory", "100mb")
    delayed = cluster.app.enqueue(cluster.jobs.Note(), delay="10ms")  # It needs the beat too.
    assert cluster.app.jobs.wait(delayed, timeout=60).ok
    assert all(process.is_running for process in processes)


def test_work_goes_on_once_a_deleted_library_fits_again(cluster):
    processes = [cluster.beat(), cluster.worker(concurrency=1)]
    running = cluster.app.enqueue(cluster.jobs.Note(gate="go"))
    wait_for(lambda: cluster.journal("began"))
    fill(cluster.raw)
    cluster.raw.function_flush()
    (cluster.directory / "go").touch()
    wait_for(lambda: all("memory is full" in process.log for process in processes))

    cluster.raw.config_set("maxmemory", "100mb")
    delayed = cluster.app.enqueue(cluster.jobs.Note(), delay="10ms")
    assert all(cluster.app.jobs.wait(job_id, timeout=60).ok for job_id in (running, delayed))
    assert all(process.is_running for process in processes)
    assert len(cluster.journal("began")) == 2


@pytest.mark.parametrize("code", ["MASTERDOWN", "READONLY", "NOREPLICAS", "BUSY", "MISCONF"])
def test_a_temporary_refusal_is_retried_until_it_ends(server, cluster, code):
    raw, patient = cluster.raw, App("crm", redis_url=server.url, redis_timeout="60s")
    hasty = App("crm", redis_url=server.url, redis_timeout="1s")
    hasty.now()

    with socket.socket() as absent_primary, ThreadPoolExecutor(2) as threads:
        absent_primary.bind(("127.0.0.1", 0))
        if code in ("MASTERDOWN", "READONLY"):
            raw.config_set("replica-serve-stale-data", "yes" if code == "READONLY" else "no")
            raw.replicaof(*absent_primary.getsockname())
            words, end = "It is a replica", lambda: raw.replicaof("NO", "ONE")
        elif code == "NOREPLICAS":
            raw.config_set("min-replicas-to-write", 1)
            words, end = code, lambda: raw.config_set("min-replicas-to-write", 0)
        elif code == "MISCONF":
            (server.directory / "dump.rdb").mkdir()  # The snapshot cannot take this name.
            raw.config_set("save", "3600 1")
            raw.bgsave()
            wait_for(lambda: raw.info("persistence")["rdb_last_bgsave_status"] == "err")
            words, end = code, lambda: raw.config_set("save", "")
        else:
            raw.config_set("busy-reply-threshold", 10)
            threads.submit(cluster.raw.eval, "while true do end", 0)
            wait_for(lambda: "Slow script" in (server.directory / "redis.log").read_text())
            words, end = code, raw.script_kill
        try:
            waiting = threads.submit(patient.enqueue, JobRef("Note"))
            with pytest.raises(StoreUnavailable, match=words):
                # A replica refuses every write as READONLY, so only a read meets MASTERDOWN.
                hasty.now() if code == "MASTERDOWN" else hasty.enqueue(JobRef("Note"))
        finally:
            end()
        assert [waiting.result()] == [job.id for job in patient.jobs.list()]
    assert f"errorstat_{code}" in raw.info("errorstats")


@pytest.mark.parametrize(
    ("options", "fix"),
    [
        (("--maxmemory-policy", "allkeys-lru"), "set maxmemory-policy to noeviction"),
        (("--rename-command", "FCALL", ""), "lacks FUNCTION LOAD or FCALL"),
    ],
    ids=["evicting", "no-functions"],
)
def test_an_unsuitable_server_is_refused_at_start_with_the_fix(tmp_path, options, fix):
    server = LocalServer(tmp_path / "redis", options=[*THROWAWAY, *NO_CONFIG, *options])
    with server, Cluster(server.url, tmp_path) as cluster:
        with pytest.raises(UnsuitableStore, match=fix):
            cluster.app.enqueue(JobRef("Note"))
        for process in [cluster.apexq("beat"), cluster.apexq("worker")]:
            assert process.wait() == 1
            assert fix in process.log
            assert "Traceback" not in process.log


def test_a_server_that_is_too_old_is_refused():
    [fault] = judge("redis_version:6.2.14\r\nredis_mode:standalone\r\naof_enabled:1").faults
    assert "upgrade to Redis 7.0" in fault


def test_a_newer_format_is_refused_also_by_a_process_that_is_already_connected(cluster):
    cluster.app.now()
    cluster.raw.set("apexq:crm:state", json.dumps({"format": 4}))
    with pytest.raises(UnsuitableStore, match="format 4.*Upgrade apexq"):  # noqa: RUF043
        cluster.app.enqueue(JobRef("Note"))
    assert sorted(cluster.raw.keys()) == ["apexq:crm:counters", "apexq:crm:state"]


def test_a_server_without_persistence_is_named_loudly_and_may_come_back_empty(tmp_path, caplog):
    with LocalServer(tmp_path, options=NO_CONFIG) as server:
        app = App("crm", redis_url=server.url)
        app.enqueue(JobRef("Note"))
        assert "a restart LOSES accepted jobs" in caplog.text
        server.stop()
        server.start()
        assert [app.enqueue(JobRef("Note"))] == [job.id for job in app.jobs.list()]
