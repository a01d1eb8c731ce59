"""The chaos run with the store on a Redis Cluster, through failovers and slot migrations."""

import time
from contextlib import closing, suppress

import psutil
import redis

from apexq.store.local_server import LocalServer
from tests.chaos import faults
from tests.chaos.faults import taking
from tests.chaos.run import run
from tests.chaos.system import System
from tests.support.audit import DUMP, audit
from tests.support.redis_cluster import RedisCluster
from tests.support.stored import ROOT, Stored
from tests.support.waiting import wait_for


class ShardedSystem(System):
    def make_server(self, directory):
        return RedisCluster(directory)

    def make_proxy(self):
        return None  # the processes must reach whichever node the cluster names

    def audit(self):
        """On a copy, since the audit reads a store that is on one server."""
        primary = self.server.shard()[0].raw
        with (
            LocalServer(self.cluster.directory / "copy", options=[]) as copy,
            closing(Stored(copy.url)) as stored,
        ):
            with stored.binary.pipeline(transaction=False) as restoring:
                for name, value in primary.eval(DUMP, 1, "{crm}", "apexq:{crm}:*"):
                    restoring.restore(name.replace(b"apexq:{crm}:", ROOT.encode()), 0, value)
                restoring.execute()
            audit(stored)


def once_protected(system):
    """Waits until writes are confirmed again. Before that, apexq warns that they can be lost."""
    system.server.wait_until_whole()
    wait_for(lambda: not system.app.inspection.are_replicas_missing(), 60)
    time.sleep(2)  # each process looks at the replicas once a second


def is_replaced(shards, primary):
    others = (node for node in shards.nodes if node is not primary)
    with suppress(redis.RedisError):
        return all(node.owner_of(shards.slot)[:1] not in ([], [primary.port]) for node in others)


def kill_the_primary(system, choices):
    with taking(system.redis_in_fault):
        primary = system.server.shard()[0]
        primary.process.kill()
        primary.process.wait()
        wait_for(lambda: is_replaced(system.server, primary), 60)
        time.sleep(choices.uniform(0, 2))
        primary.start()
        once_protected(system)


def freeze_the_primary(system, choices):
    """It comes back believing that it is still the primary."""
    with taking(system.redis_in_fault):
        primary = system.server.shard()[0]
        process = psutil.Process(primary.process.pid)
        process.suspend()
        try:
            wait_for(lambda: is_replaced(system.server, primary), 60)
            time.sleep(choices.uniform(0, 1))
        finally:
            process.resume()
        once_protected(system)


def fail_over_by_hand(system, choices):
    with taking(system.redis_in_fault):
        primary, replica = system.server.shard()
        replica.cluster("FAILOVER")
        with suppress(TimeoutError):  # Redis gives up if the replica cannot catch up in 5 s
            wait_for(lambda: is_replaced(system.server, primary), 10)
        once_protected(system)


def kill_the_replica(system, choices):
    with taking(system.redis_in_fault):
        replica = system.server.shard()[1]
        replica.process.kill()
        replica.process.wait()
        time.sleep(choices.uniform(0, 3))
        replica.start()
        once_protected(system)


def migrate_the_slot(system, choices):
    with taking(system.redis_in_fault):
        shards = system.server
        target = choices.choice([n for n in shards.primaries() if n is not shards.shard()[0]])
        source = shards.begin_migration(target)
        shards.move_keys(source, target, choices.randrange(1, 500))
        time.sleep(choices.uniform(0, 4))
        shards.finish_migration(source, target)
        once_protected(system)


OF_THE_CLUSTER = [
    *(kill_the_primary, freeze_the_primary, fail_over_by_hand, kill_the_replica, migrate_the_slot)
]
OF_PROCESSES = [
    *(faults.kill_process, faults.terminate_process, faults.end_a_busy_wide_worker),
    *(faults.freeze_beat, faults.freeze_worker, faults.kill_pool_child),
]
FAULTS = {each.__name__: (each, 1) for each in OF_THE_CLUSTER + OF_PROCESSES} | {
    "migrate_the_slot": (migrate_the_slot, 2),
    "kill_the_primary": (kill_the_primary, 2),
}


def run_sharded(directory, seconds, seed):
    return run(directory, seconds, seed, FAULTS, pause=1.2, kind=ShardedSystem)
