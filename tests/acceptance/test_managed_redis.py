"""Redis as clouds run it: with replicas, evicting policies, less INFO, and idle links dropped."""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from types import SimpleNamespace

import msgpack
import pytest
import redis

from apexq import App, JobRef, LimitExceeded, StoreUnavailable, UnsuitableStore, WaitFor
from apexq.store import scripts
from apexq.store.local_server import THROWAWAY, LocalServer
from apexq.store.suitability import judge
from tests.support.cluster import Cluster
from tests.support.proxy import Proxy
from tests.support.sentinel import sentinel_group
from tests.support.stored import Stored
from tests.support.waiting import wait_for

FORBID_INFO = ("redis.pcall('INFO'", "redis.pcall('FORBIDDEN'")
NOTE = JobRef("Note")


@pytest.fixture
def pair(tmp_path):
    """A primary, and its replica behind a proxy."""
    options = [*THROWAWAY, "--repl-diskless-sync-delay", "0"]
    with ExitStack() as running:
        primary = running.enter_context(LocalServer(tmp_path / "primary", options=options))
        link = Proxy(primary.port)
        running.callback(link.close)
        follow = [*options, "--replicaof", "127.0.0.1", str(link.port)]
        replica = running.enter_context(LocalServer(tmp_path / "replica", options=follow))
        on_primary = redis.Redis.from_url(primary.url)
        on_primary.set("first", 1)
        wait_for(lambda: on_primary.wait(1, 100) and on_primary.info()["connected_slaves"])
        yield SimpleNamespace(primary=primary, replica=replica, link=link)


@pytest.mark.parametrize(("settings", "loses"), [({}, False), ({"confirm_replicas": 0}, True)])
def test_killing_a_primary_whose_replica_lags_loses_no_acknowledged_job(pair, settings, loses):
    app, acknowledged = App("crm", redis_url=pair.primary.url, **settings), []
    # Otherwise each thread may load the function library, which would put the replica further
    # behind than apexq waits.
    App("crm", redis_url=pair.primary.url).enqueue(NOTE)
    pair.link.lag = 0.2

    def produce():
        with suppress(StoreUnavailable):
            while True:
                acknowledged.append(app.enqueue(NOTE))

    with ThreadPoolExecutor(32) as threads:
        for _ in range(32):
            threads.submit(produce)
        try:
            wait_for(lambda: len(acknowledged) > 200)
        finally:
            pair.primary.process.kill()
            pair.link.close()
    redis.Redis.from_url(pair.replica.url).replicaof("NO", "ONE")
    kept = {job.id for job in App("crm", redis_url=pair.replica.url).jobs.list()}
    assert bool(set(acknowledged) - kept) == loses


def test_a_signal_that_has_won_outlives_a_failover(pair):
    app, won = App("crm", redis_url=pair.primary.url, redis_timeout="2s"), []
    waiting = app.enqueue_many(WaitFor(f"go:{number}") for number in range(400))
    pair.link.lag = 0.05

    def send(number):
        with suppress(StoreUnavailable):
            if pair.primary.process.poll() is None and app.signal(f"go:{number}", "before"):
                won.append(number)

    with ThreadPoolExecutor(16) as threads:
        threads.map(send, range(400))
        wait_for(lambda: len(won) > 30)
        pair.primary.process.kill()
        pair.link.close()
    redis.Redis.from_url(pair.replica.url).replicaof("NO", "ONE")
    app = App("crm", redis_url=pair.replica.url)
    for number, job_id in enumerate(waiting):
        is_first = app.signal(f"go:{number}", "after")
        assert not (is_first and number in won)
        assert app.jobs.get(job_id).result == ("after" if is_first else "before")


def hasty(server, **settings):
    return App("crm", redis_url=server.url, redis_timeout="1s", **settings)


def let_a_minute_pass(server):
    stored = Stored(server.url)
    known = stored.record("replicas")
    known["missing_since"] -= 60_000
    stored.binary.set("apexq:crm:replicas", msgpack.packb(known))


def is_accepted(app):
    with suppress(StoreUnavailable):
        return app.enqueue(NOTE)


def cut_off_the_replica(pair):
    pair.link.is_blocked = True
    pair.link.cut()
    wait_for(lambda: not redis.Redis.from_url(pair.primary.url).info()["connected_slaves"])


def test_a_failover_to_a_replica_that_was_cut_off_loses_no_submit_that_returned(pair):
    running = hasty(pair.primary)
    returned = wait_for(lambda: is_accepted(running))
    # A submit that was refused while the replica was catching up may have been stored too.
    before = [job.id for job in running.jobs.list()]
    assert before[0] == returned
    cut_off_the_replica(pair)
    for producer in (running, hasty(pair.primary)):  # the second has just started
        with pytest.raises(StoreUnavailable, match=r"failover may be under way.* \d+ s more"):
            producer.enqueue(NOTE)
    pair.primary.process.kill()
    redis.Redis.from_url(pair.replica.url).replicaof("NO", "ONE")
    promoted = hasty(pair.replica)
    after = promoted.enqueue(NOTE)
    assert [job.id for job in promoted.jobs.list()] == [after, *before]


def test_a_silent_replica_holds_up_only_submits_and_only_for_a_minute(pair, tmp_path, caplog):
    app = hasty(pair.primary)
    with Cluster(pair.primary.url, tmp_path) as cluster:
        before = wait_for(lambda: is_accepted(app))
        pair.link.is_blocked = True
        pair.link.go_silent()
        assert not is_accepted(app)
        known = len(list(app.jobs.list()))
        assert not is_accepted(hasty(pair.primary))
        assert len(list(app.jobs.list())) == known  # it was refused before it was written
        assert is_accepted(hasty(pair.primary, confirm_replicas=0))
        cluster.beat()
        cluster.worker()
        assert app.jobs.wait(before, 60).ok

        let_a_minute_pass(pair.primary)
        wait_for(lambda: is_accepted(app))
        doctor = cluster.apexq("doctor")
        assert (doctor.wait(), "none confirms its writes" in doctor.log) == (1, True)
        assert "event=store.unsafe" in caplog.text

        pair.link.is_blocked = False
        pair.link.cut()
        wait_for(lambda: cluster.apexq("doctor").wait() == 0, 60)
        cut_off_the_replica(pair)
        assert not is_accepted(hasty(pair.primary))  # a new gap has a minute of its own


def test_a_replica_that_is_back_counts_also_where_wait_is_forbidden(pair):
    app = hasty(pair.primary)
    wait_for(lambda: is_accepted(app))
    cut_off_the_replica(pair)
    assert not is_accepted(app)
    redis.Redis.from_url(pair.primary.url).execute_command("ACL SETUSER default -wait")
    pair.link.is_blocked = False
    wait_for(lambda: not hasty(pair.primary).inspection.are_replicas_missing())


def test_a_beat_notices_a_replica_though_nothing_is_submitted(pair, tmp_path):
    with Cluster(pair.primary.url, tmp_path) as cluster:
        cluster.beat()
        wait_for(lambda: cluster.raw.exists("apexq:crm:replicas"))
        cut_off_the_replica(pair)
        assert not is_accepted(hasty(pair.primary))


@pytest.mark.parametrize("is_from_a_snapshot", [False, True])
def test_a_primary_that_restarts_alone_is_not_taken_for_a_promoted_one(pair, is_from_a_snapshot):
    wait_for(lambda: is_accepted(hasty(pair.primary)))
    pair.link.is_blocked = True
    if is_from_a_snapshot:
        redis.Redis.from_url(pair.primary.url).save()
        pair.primary.options = []
    pair.primary.stop()
    pair.primary.start()
    with pytest.raises(StoreUnavailable, match="failover may be under way"):
        hasty(pair.primary).enqueue(NOTE)


@pytest.mark.needs("redis-sentinel")
def test_a_planned_failover_loses_no_acknowledged_job(tmp_path):
    with sentinel_group(tmp_path) as group, ThreadPoolExecutor(8) as threads:
        (tmp_path / "apexq.toml").write_text(group.settings + 'redis_timeout = "20s"')
        app = App("crm", redis_url=group.url, config=tmp_path / "apexq.toml")
        group.on_primary.set("first", 1)
        wait_for(lambda: group.on_primary.wait(1, 100))
        acknowledged = [app.enqueue(NOTE)]
        group.on_sentinel.execute_command("SENTINEL FAILOVER main")

        def is_over():
            acknowledged.extend(threads.map(app.enqueue, [NOTE] * 8))
            with suppress(redis.ConnectionError):
                return group.on_primary.info()["role"] == "slave"

        wait_for(is_over, 60)
        assert set(acknowledged) == {job.id for job in app.jobs.list()}


@pytest.mark.needs("redis-sentinel")
def test_a_producer_that_finds_a_new_primary_waits_for_no_other(tmp_path, monkeypatch, caplog):
    with sentinel_group(tmp_path) as group:
        (tmp_path / "apexq.toml").write_text(group.settings + 'redis_timeout = "60s"')
        app = App("crm", redis_url=group.url, config=tmp_path / "apexq.toml")
        before = app.enqueue(NOTE)
        group.primary.process.kill()
        app.usage()  # which returns once there is a new primary
        naps = []
        clock = SimpleNamespace(monotonic=time.monotonic, sleep=naps.append)
        monkeypatch.setattr("apexq.store.replicas.time", clock)
        after = app.enqueue(NOTE)
        assert not naps
        assert [job.id for job in app.jobs.list()] == [after, before]
        assert "No replica confirms its writes any more" in caplog.text


def test_confirm_replicas_refuses_instead(pair):
    strict = App("crm", redis_url=pair.primary.url, confirm_replicas=2, redis_timeout="1s")
    with pytest.raises(StoreUnavailable, match="confirm_replicas is 2, and 1 are connected"):
        strict.enqueue(NOTE)
    assert not list(strict.jobs.list())
    app = App("crm", redis_url=pair.primary.url, confirm_replicas=1, redis_timeout="1s")
    app.enqueue(NOTE)
    pair.link.go_silent()
    with pytest.raises(StoreUnavailable, match="0 confirmed"):
        app.enqueue(NOTE)


def test_a_connection_that_was_dropped_silently_is_replaced(server):
    proxy = Proxy(server.port)
    app = App("crm", redis_url=proxy.url, redis_timeout="2s")
    app.enqueue(NOTE)
    proxy.go_silent()
    assert app.jobs.get(app.enqueue(NOTE)).status == "Queued"
    proxy.close()


def change_the_library(monkeypatch, old, new):
    library = scripts.library()
    assert old.encode() in library.source
    source = library.source.replace(old.encode(), new.encode())
    changed = scripts.Library(source, library.functions, library.first_lines)
    monkeypatch.setattr("apexq.store.server.library", lambda: changed)


@pytest.mark.parametrize("hides", ["INFO from scripts", "maxmemory"])
def test_a_server_that_evicts_volatile_keys_and_hides_its_memory(tmp_path, monkeypatch, hides):
    options, limits = [*THROWAWAY, "--maxmemory-policy", "volatile-lru"], {}
    if hides == "maxmemory":
        limits["redis_bytes"] = 12 * 2**20
        hide = ("'\\nmaxmemory:", "'\\nleft_out:")
    else:
        options += ["--maxmemory", "12mb"]
        hide = FORBID_INFO
    change_the_library(monkeypatch, *hide)
    with LocalServer(tmp_path, options=options) as server:
        app, raw = App("crm", redis_url=server.url, limits=limits), redis.Redis.from_url(server.url)
        with pytest.raises(LimitExceeded, match="80%"):  # noqa: PT012
            for _ in itertools.repeat(None, 1000):
                app.enqueue(JobRef("Note", {"text": "x" * 50_000}))
        assert 0.7 < raw.info("memory")["used_memory"] / (12 * 2**20) < 0.9
        assert {raw.ttl(key) for key in raw.scan_iter()} == {-1}


@pytest.fixture
def without_info(tmp_path, monkeypatch):
    """An app on a server of 12 MB that lets no script call INFO."""
    change_the_library(monkeypatch, *FORBID_INFO)
    with LocalServer(tmp_path, options=[*THROWAWAY, "--maxmemory", "12mb"]) as server:
        app = App("crm", redis_url=server.url)
        app.enqueue(NOTE)
        yield app, server.url


def submit_too_much(app):
    with pytest.raises(LimitExceeded, match="80%"):
        app.enqueue_many([JobRef("Note", {"text": "x" * 100_000})] * 90)


def test_a_refused_submit_takes_no_room_from_the_next(without_info, monkeypatch):
    app, _ = without_info
    # The next one comes before any client has said anew how full Redis is.
    evaluate = app.store.connection._evaluate
    monkeypatch.setattr(
        app.store.connection,
        "_evaluate",
        lambda script, *rest: {} if "note_memory" in script else evaluate(script, *rest),
    )
    submit_too_much(app)
    app.enqueue(NOTE)


def test_an_app_in_another_database_leaves_the_measurement_alone(without_info):
    app, url = without_info
    App("crm", redis_url=url.removesuffix("/0") + "/1").enqueue(NOTE)
    submit_too_much(app)


def test_the_first_call_after_a_failover_knows_how_full_redis_is(without_info):
    app, url = without_info
    with redis.Redis.from_url(url) as raw:
        raw.function_flush()  # a new primary has none of the library's variables either
        submit_too_much(app)
        raw.function_flush()
        assert app.health().memory.limit == 12 * 2**20


def test_a_stored_job_is_not_reported_as_refused_once_info_is_forbidden(without_info):
    _, url = without_info
    app = App("crm", redis_url=url, confirm_replicas=0)  # or it would also ask about replicas
    app.enqueue(NOTE)
    with redis.Redis.from_url(url) as raw:
        raw.execute_command("ACL", "SETUSER", "default", "-info")
    large = JobRef("Note", {"text": "x" * 100_000})  # after which Redis is to be measured again
    assert app.jobs.get(app.enqueue(large)).status == "Queued"
    with pytest.raises(UnsuitableStore, match="ACL"):
        app.enqueue_many([large] * 90)


def test_the_advice_on_durability_fits_the_service():
    info = "redis_version:7.1.0\r\nos:Amazon ElastiCache\r\naof_enabled:0\r\nconnected_slaves:"
    [warning] = judge(info + "0").warnings
    assert ("appendonly" in warning, "add a replica" in warning) == (False, True)
    assert not judge(info + "1").warnings
