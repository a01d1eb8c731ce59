"""Checks the store's bookkeeping: a copy that is rebuilt from its records must be the same."""

import atexit
import json
import tempfile
from collections import Counter
from functools import cache
from pathlib import Path

import msgpack

from apexq.settings.schema import Limits
from apexq.store import Connection, RedisAddress
from apexq.store.local_server import LocalServer
from tests.support.stored import ROOT, Stored

WAITING, STARTED, NOT_OK, SKIPPED, OK = range(5)

# A rebuild forgets whose turn it is and which lines are parked. _audit_rotations checks those keys.
ROTATIONS = ("lanes:", "lane:", "awaited", "timers:gates", "turns:")
# These hold times that a rebuild can only estimate.
ESTIMATED = ("ended:", "expiries", "failures", "timers:stages")
# These may differ, because an entry that is not needed does no harm, and is dropped later.
MAY_HAVE_MORE = ("throttle-expiries", "timers:overlap", "timers:listeners")
MAY_HAVE_FEWER = ("timers:expiry", "throttles")
NOT_COMPARED = ("state", "counters", "written", "wake:", "rebuild-", "reserved-permits", *ROTATIONS)
TOTALS = ("charged", "charged_to_runs", "ready_runs", "ready_tenant_runs", "ready_others")
TOTALS += ("scheduled_jobs", "plans", "limiting_plans")

DUMP = """
local dumped = {}
for i, name in ipairs(redis.call('KEYS', ARGV[1])) do
  dumped[i] = {name, redis.call('DUMP', name)}
end
return dumped
"""


def audit(stored):
    """Assert that every index and counter agrees with the records. Returns the jobs."""
    _, copy, connection = _scratch()
    connection._clock = stored.clock
    _restore(_dump(stored), copy)
    jobs = copy.all_of("job")
    assert not copy.ranked("damage")
    _audit_steps(copy, jobs)
    _audit_rotations(copy)
    _audit_stages(copy, jobs)
    _audit_holdings(copy, jobs)
    _compare_with_a_rebuild({id for id, job in jobs.items() if "damaged" in job})
    return jobs


@cache
def _scratch():
    """Two databases of a Redis of its own: one for the original, and one to rebuild."""
    folder = tempfile.TemporaryDirectory(prefix="apexq-audit-")
    server = LocalServer(Path(folder.name), options=()).start()
    atexit.register(folder.cleanup)
    atexit.register(server.stop)
    connection = Connection("crm", RedisAddress.parse(server.url), 60, Limits())
    return Stored(server.url.removesuffix("0") + "1"), Stored(server.url), connection


def _dump(stored):
    """All keys as of one moment, because beats and workers may still be writing."""
    return {key.decode(): value for key, value in stored.binary.eval(DUMP, 0, ROOT + "*")}


def _restore(dumped, stored):
    with stored.binary.pipeline(transaction=False) as pipeline:
        pipeline.flushdb()
        for key, value in dumped.items():
            pipeline.restore(key, 0, value)
        pipeline.execute()


def _decoded(value):
    try:
        return msgpack.unpackb(value) if value[0] > 0x7F else value
    except ValueError:
        return value


def _read(stored, key):
    """Any key as a dict."""
    redis = stored.binary
    match redis.type(key):
        case b"string":
            return {b"": _decoded(redis.get(key))}
        case b"hash":
            return {field: _decoded(value) for field, value in redis.hgetall(key).items()}
        case b"zset":
            return dict(redis.zrange(key, 0, -1, withscores=True))
        case b"set":
            return dict.fromkeys(redis.smembers(key))
    return dict(enumerate(redis.lrange(key, 0, -1)))


def _merge_ok_jobs(stored):
    """A rebuild has them all in the zset."""
    if listed := stored.raw.lpop(ROOT + "newer-ok", 10**9):
        times, ids = list(map(int, listed[::2])), listed[1::2]
        assert times == sorted(times)
        assert times[-1] <= stored.record("counters")["last_ok"]
        assert stored.raw.zadd(ROOT + "ended:ok", dict(zip(ids, times, strict=True))) == len(ids)


def _compare_with_a_rebuild(damaged):
    """Rebuilds the copy in place."""
    original, rebuilt, connection = _scratch()
    _merge_ok_jobs(rebuilt)
    before = _dump(rebuilt)
    # The phases from "settle" on would go on to run things.
    while connection.setup("rebuild", lease=1000, repair=True)["phase"] != "settle":
        pass
    after = _dump(rebuilt)
    differing = [key for key in before.keys() | after if before.get(key) != after.get(key)]
    _restore(
        {key: before[key] for key in {*differing, ROOT + "counters"} & before.keys()}, original
    )
    assert not rebuilt.ranked("damage")

    for key in differing:
        name = key.removeprefix(ROOT)
        if name.startswith(NOT_COMPARED):
            continue
        found, right = _read(original, key), _read(rebuilt, key)
        if name.startswith("by-"):  # a lost record cannot say under what it was listed
            for job_id in damaged:
                found.pop(job_id.encode(), None)
                right.pop(job_id.encode(), None)
        if name.startswith(ESTIMATED):
            assert found.keys() == right.keys(), name
        elif name in MAY_HAVE_MORE:
            assert found.keys() >= right.keys(), name
        elif name in MAY_HAVE_FEWER:
            assert found.keys() <= right.keys(), name
        else:
            assert found == right, (name, found, right)

    found, right = original.record("counters"), rebuilt.record("counters")
    for total in TOTALS:
        assert found.get(total, 0) == right.get(total, 0), total
    assert found["sequence"] >= right["sequence"]
    assert found.get("oldest_bucket", 0) <= right.get("oldest_bucket", float("inf"))


def _is_open(job):
    return "step" in job or "chunks" in job


def _is_ok(job):
    return job["status"] == "Completed" and "errors" not in job


def _audit_steps(stored, jobs):
    assert all(_is_open(job) or "ended" in job for job in jobs.values())
    steps = {job_id: job["step"] for job_id, job in jobs.items() if "step" in job}
    batches = {key.removeprefix(ROOT + "steps:") for key in stored.keys("steps:*")}
    batches |= {job_id for job_id, job in jobs.items() if "inline_chunks" in job}
    assert batches == {job_id for job_id, job in jobs.items() if "chunks" in job}
    for job_id in batches:
        chunks = stored.records(f"steps:{job_id}")
        for inline in jobs[job_id].get("inline_chunks", []):
            assert str(inline["chunk"]) not in chunks
            chunks[str(inline["chunk"])] = inline
        assert Counter(step["state"] for step in chunks.values()) == jobs[job_id]["chunks"]
        steps |= {f"{number}/{job_id}": step for number, step in chunks.items()}
    in_doubt = {id for id, step in steps.items() if "ending" in step.get("prepared", ())}
    running = sorted({id for id, step in steps.items() if step["state"] == "running"} - in_doubt)
    assert running == sorted(id for each in stored.all_of("lease").values() for id in each["steps"])
    assert all("chunks" in jobs[id] for id, step in steps.items() if step["state"] == "chunks")


def _audit_rotations(stored):
    """A claim can reach every line, at once or when a gate opens."""
    raw, reachable, awaited = stored.raw, {}, stored.records("awaited")
    timers = dict(raw.zrange(ROOT + "timers:gates", 0, -1, withscores=True))
    for key in stored.keys("lanes:*"):
        rotation = key.removeprefix(ROOT + "lanes:")
        room, _, gate = rotation.partition("@")
        if gate:
            assert rotation in timers
            assert rotation in awaited[gate.partition("@")[2]]
        for lane in raw.zrange(key, 0, -1):
            for member, order in raw.zrange(
                f"{ROOT}lane:{rotation}:{lane}", 0, -1, withscores=True
            ):
                line = f"{ROOT}line:{room}:{member}:{lane}"
                reachable[line] = min(order, reachable.get(line, order))
    assert not raw.exists(f"{ROOT}lanes:{stored.record('counters').get('empty_rotation')}")
    if sole := stored.record("counters").get("sole_line"):
        room = sole.removeprefix(ROOT + "line:").partition(":")[0]
        [lane] = raw.zrange(f"{ROOT}lanes:{room}", 0, -1)
        [member] = raw.zrange(f"{ROOT}lane:{room}:{lane}", 0, -1)
        assert sole == f"{ROOT}line:{room}:{member}:{lane}"
    for line in stored.keys("line:*"):
        [(_, first)] = raw.zrange(line, 0, 0, withscores=True)
        assert reachable[line] <= first


def _audit_stages(stored, jobs):
    def standing(job):
        if "ended" not in job:
            return WAITING if job.get("step", {}).get("state") == "chain" else STARTED
        return OK if _is_ok(job) else SKIPPED if "skipped" in job else NOT_OK

    members = [job for job in jobs.values() if "stage" in job]
    sizes = Counter(job["stage"] for job in members)
    stages = {each: stored.record(f"stage:{each}") for each in sizes}
    assert {each: stage["records"] for each, stage in stages.items()} == sizes
    for job in members:
        stage = stages[job["stage"]]
        assert stage["signal"] == "go" or "started" not in job
        if "has_news" not in stage:
            assert (standing(job), stage["signal"]) not in [(WAITING, "go"), (WAITING, "skip")]
            assert standing(job) != SKIPPED or stage["signal"] == "skip"
        before = stages.get(stage.get("previous"))
        if "started" in job and before and "continues" not in before:
            assert not stored.raw.zcount(f"{ROOT}members:{stage['previous']}", 0, OK * 2**32 - 1)


def _audit_holdings(stored, jobs):
    limits = json.loads(stored.raw.get(ROOT + "state"))["limits"]
    is_open = {job_id for job_id, job in jobs.items() if _is_open(job)}

    def those_with(field):
        return {job_id for job_id, job in jobs.items() if field in job}

    assert those_with("slot") | those_with("flex_place") | those_with("holds_key") <= is_open
    assert len(those_with("slot")) <= limits["active_batches"]
    assert not those_with("flex_place") or len(those_with("slot")) == limits["active_batches"]
    for job_id, job in jobs.items():
        states = {job.get("step", {}).get("state"), *job.get("chunks", ())}
        assert ("slot" in states) == ("flex_place" in job)
        assert "running" not in states or job["type"] != "BatchApex" or "slot" in job
        assert job_id in is_open or job["status"] != "Completed" or "unfinished" not in job
    failed = {job_id for job_id, job in jobs.items() if job["status"] == "Failed"}
    with_records = {key.removeprefix(ROOT + "chunks:") for key in stored.keys("chunks:*")}
    assert with_records <= is_open | failed | set(stored.ranked("spare-records"))
    assert stored.record("counters").get("charged", 0) <= limits["daily_executions"]
