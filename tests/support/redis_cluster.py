"""A Redis Cluster of three shards, each with a replica, on loopback."""

from contextlib import ExitStack, suppress

import redis
from redis.backoff import NoBackoff
from redis.crc import key_slot
from redis.retry import Retry

from apexq.store.local_server import THROWAWAY, LocalServer, free_port
from tests.support.waiting import wait_for

SLOTS = 16384


class Node(LocalServer):
    def __init__(self, directory):
        self.bus_port = free_port()
        options = [*THROWAWAY, "--cluster-enabled", "yes", "--cluster-port", str(self.bus_port)]
        options += ["--cluster-node-timeout", "2000", "--cluster-allow-replica-migration", "no"]
        options += ["--cluster-replica-validity-factor", "0", "--repl-diskless-sync-delay", "0"]
        super().__init__(
            directory, options=[*options, "--repl-ping-replica-period", "1", "--maxmemory", "256mb"]
        )
        self.raw = redis.Redis(
            "127.0.0.1", self.port, protocol=2, socket_timeout=10, retry=Retry(NoBackoff(), 1)
        )
        self.raw.response_callbacks.pop("CLUSTER NODES", None)

    def cluster(self, *words):
        return self.raw.execute_command("CLUSTER", *words)

    @property
    def id(self):
        return self.cluster("MYID")

    def owner_of(self, slot):
        """The ports of its primary and replicas, as this node sees them."""
        found = (
            servers for first, last, *servers in self.cluster("SLOTS") if first <= slot <= last
        )
        return [port for _, port, *_ in next(found, [])]


class RedisCluster:
    """`slot` is that of the app `crm`."""

    slot = key_slot(b"crm")

    def __init__(self, directory):
        self.nodes = [Node(directory / f"node{number}") for number in range(6)]
        self.url = ";".join(node.url for node in self.nodes)

    def __enter__(self):
        with ExitStack() as running:
            for node in self.nodes:
                running.enter_context(node)
            self._join()
            self._running = running.pop_all()
        return self

    def __exit__(self, *exception):
        self._running.close()

    def _join(self):
        primaries, replicas = self.nodes[:3], self.nodes[3:]
        for number, node in enumerate(primaries):
            node.cluster("SET-CONFIG-EPOCH", number + 1)
            node.cluster("ADDSLOTSRANGE", SLOTS * number // 3, SLOTS * (number + 1) // 3 - 1)
        for node in self.nodes:
            for other in self.nodes:
                node.cluster("MEET", "127.0.0.1", other.port, other.bus_port)
        for primary, replica in zip(primaries, replicas, strict=True):
            wait_for(lambda: primary.id in replica.cluster("NODES"))  # noqa: B023
            replica.cluster("REPLICATE", primary.id)
        self.wait_until_whole()

    def wait_until_whole(self):
        """Until all nodes agree on the slot's shard, and each primary's replica is up to date."""

        def is_whole():
            with suppress(redis.RedisError):
                views = {tuple(node.owner_of(self.slot)) for node in self.nodes}
                return (
                    [len(view) for view in views] == [2]
                    and all(b"cluster_state:ok" in node.cluster("INFO") for node in self.nodes)
                    and [_has_a_replica(node) for node in self.nodes].count(True) == 3
                )

        wait_for(is_whole, 90, "the cluster to be whole")

    def shard(self):
        """The primary that owns the slot, and its replica."""
        by_port = {node.port: node for node in self.nodes}
        return [by_port[port] for port in self.nodes[0].owner_of(self.slot)]

    def primaries(self):
        return [node for node in self.nodes if node.raw.info("replication")["role"] == "master"]

    def begin_migration(self, target):
        source = self.shard()[0]
        target.cluster("SETSLOT", self.slot, "IMPORTING", source.id)
        source.cluster("SETSLOT", self.slot, "MIGRATING", target.id)
        return source

    def move_keys(self, source, target, count):
        """False if there were none left."""
        if keys := source.cluster("GETKEYSINSLOT", self.slot, count):
            source.raw.execute_command(
                "MIGRATE", "127.0.0.1", target.port, "", 0, 10_000, "KEYS", *keys
            )
        return bool(keys)

    def finish_migration(self, source, target):
        while self.move_keys(source, target, 500):
            pass
        for node in (target, source):
            node.cluster("SETSLOT", self.slot, "NODE", target.id)
        self.wait_until_whole()


def _has_a_replica(node):
    replica = node.raw.info("replication").get("slave0", {})
    return replica.get("state") == "online" and replica["lag"] <= 1
