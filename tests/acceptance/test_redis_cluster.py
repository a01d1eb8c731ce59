"""The store on a real Redis Cluster."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from apexq import (
    App,
    FixedRate,
    InvalidSettings,
    JobRef,
    StoreUnavailable,
    UnsuitableStore,
    upgrading,
)
from tests.support.cluster import Cluster
from tests.support.http import Client
from tests.support.redis_cluster import RedisCluster
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow


@pytest.fixture
def shards(tmp_path):
    with RedisCluster(tmp_path) as started:
        yield started


def another_primary(shards):
    return next(node for node in shards.primaries() if node is not shards.shard()[0])


def test_work_and_celerys_tools_follow_a_failover_and_a_resharding(shards, tmp_path):
    toml = 'redis_timeout = "60s"\nlimits.daily_executions = "unlimited"'
    # The URL names only a node of another shard.
    with Cluster(another_primary(shards).url, tmp_path, toml=toml) as cluster:
        app, processes = cluster.app, [cluster.beat(), cluster.worker("--task-events")]
        flower = Client(cluster.dashboard(FLOWER_BASIC_AUTH="ops:pw"), b"ops:pw")
        wait_for(lambda: flower.json("/api/workers?status=1"))
        app.schedule("Tick", FixedRate("200ms"), cluster.jobs.Tick())
        batch = app.execute_batch(cluster.jobs.Numbers(count=1000, gated_chunk=3, gate="go"))
        wait_for(lambda: len(cluster.journal("chunk")) == 3)

        def everything_works():
            ticks = len(cluster.journal("tick"))
            wait_for(lambda: len(cluster.journal("tick")) > ticks + 2, 60)
            client = App("crm", redis_url=shards.url).celery
            with client.connection_for_write() as fresh:
                wait_for(lambda: client.control.ping(timeout=2, limit=1, connection=fresh), 60)
            task_id = client.send_task("Note").id
            wait_for(lambda: task_id in [each["job_id"] for each in cluster.journal("ended")], 60)
            seen = len(flower.json("/api/tasks"))
            wait_for(lambda: len(flower.json("/api/tasks")) > seen, 60)

        everything_works()
        primary, _ = shards.shard()
        primary.process.kill()
        primary.process.wait()
        app.enqueue(cluster.jobs.Note())  # which returns once there is a new primary
        primary.start()
        shards.wait_until_whole()
        everything_works()

        target = another_primary(shards)
        shards.finish_migration(shards.begin_migration(target), target)
        (tmp_path / "go").touch()
        everything_works()
        job = app.jobs.wait(batch, timeout=60)
        assert (job.ok, job.counts["records"], len(cluster.journal("chunk"))) == (True, 1000, 5)
        assert all(process.is_running for process in processes)
        assert [node.raw.dbsize() > 0 for node in shards.primaries()].count(True) == 1
        queues = {each["name"] for each in flower.json("/api/queues/length")["active_queues"]}
        assert {"crm.batch", "crm.celery"} <= queues
        doctor = cluster.apexq("doctor")
        assert doctor.wait() == 0, doctor.log


def test_no_script_runs_while_the_slot_is_half_moved(shards):
    app = App("crm", redis_url=shards.url, redis_timeout="60s")
    ids = app.enqueue_many([JobRef("Note")] * 50)
    target = another_primary(shards)
    source = shards.begin_migration(target)
    shards.move_keys(source, target, 20)
    with pytest.raises(StoreUnavailable, match=r"slot is moving.*resharding has ended"):
        App("crm", redis_url=shards.url, redis_timeout="1s").enqueue(JobRef("Note"))
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(app.enqueue, JobRef("Note"))
        shards.finish_migration(source, target)
        ids.append(waiting.result())
    assert [job.id for job in app.jobs.list()] == ids[::-1]
    assert app.inspection.damage() == (0, [])


def test_a_process_outlives_the_removal_of_the_only_node_that_its_url_names(shards):
    named = next(node for node in shards.nodes[3:] if node not in shards.shard())
    app = App("crm", redis_url=named.url)
    app.now()
    for node in shards.nodes:
        if node is not named:
            node.cluster("FORGET", named.id)
    named.cluster("RESET")
    for _ in range(8):  # each new connection asks the next node
        app.store.connection.sockets.close()
        assert app.enqueue(JobRef("Note"))


def test_a_submit_that_is_sent_again_is_still_confirmed_by_the_replica(shards):
    app = App("crm", redis_url=shards.url, redis_timeout="1s")
    wait_for(lambda: app.enqueue(JobRef("Note"), job_id="same"))
    primary, replica = shards.shard()
    before = primary.raw.info("replication")["master_repl_offset"]
    app.enqueue(JobRef("Note"), job_id="same")
    assert replica.raw.info("replication")["slave_repl_offset"] > before


def test_a_repair_that_moves_to_another_server_halfway_misses_no_job(shards):
    app = App("crm", redis_url=shards.url, redis_timeout="60s")
    app.enqueue_many([JobRef("Note")] * 3000)
    while app.store.upkeep.rebuild(3000, repair=True)["phase"] != "index":
        pass
    for _ in range(8):
        assert app.store.upkeep.rebuild(3000)["phase"] == "index"
    target = another_primary(shards)
    shards.finish_migration(shards.begin_migration(target), target)
    upgrading.repair(app)
    assert app.health().queues["queueable"].waiting == 3000


def test_apps_spread_over_the_shards_and_a_wrong_url_is_explained(shards, server):
    for name in ("crm", "shop", "billing", "mail", "search", "video"):
        App(name, redis_url=shards.url).enqueue(JobRef("Note"))
    assert all(node.raw.dbsize() for node in shards.primaries())
    with pytest.raises(UnsuitableStore, match="SELECT is not allowed in cluster mode"):
        App("crm", redis_url=shards.nodes[0].url.removesuffix("0") + "1").now()
    with pytest.raises(InvalidSettings, match=r"several servers, but .* is not a cluster"):
        App("crm", redis_url=f"{server.url};{server.url}").now()
