"""Reads what the app `crm` has in Redis, without going through apexq."""

import msgpack
import redis

ROOT = "apexq:crm:"
PERMANENT_KEYS = {
    ROOT + name
    for name in (
        *("state", "counters", "memory", "queues", "outcomes", "throughput", "fires"),
        *("lock", "pulse", "beats", "workers", "definitions", "published", "defined-by"),
        *("audit:jobs", "audit:others"),
        *("wake:queueable", "wake:batch", "wake:schedulable"),
    )
}


class Stored:
    def __init__(self, url, clock=None):
        self.clock = clock  # the Harness's, if the store runs on that
        self.raw = redis.Redis.from_url(str(url), decode_responses=True)
        self.binary = redis.Redis.from_url(str(url))

    def keys(self, pattern):
        return list(set(self.raw.scan_iter(ROOT + pattern, 1000)))

    def ranked(self, pattern):
        """The members of all the zsets that match."""
        return sorted(each for key in self.keys(pattern) for each in self.raw.zrange(key, 0, -1))

    def record(self, name):
        return msgpack.unpackb(self.binary.get(ROOT + name))

    def records(self, name):
        stored = self.binary.hgetall(ROOT + name)
        return {field.decode(): msgpack.unpackb(value) for field, value in stored.items()}

    def all_of(self, kind):
        """The records that each have a key of this kind, by the rest of the key."""
        keys = self.keys(f"{kind}:*")
        records = map(msgpack.unpackb, self.binary.mget(keys) if keys else [])
        return {
            key.removeprefix(f"{ROOT}{kind}:"): each
            for key, each in zip(keys, records, strict=True)
        }

    def close(self):
        self.raw.close()
        self.binary.close()
