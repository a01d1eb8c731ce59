"""Checks the store's bookkeeping from outside, against its job records."""

import json
from collections import Counter

import msgpack
import redis

ROOT = "apexq:crm:"
PERMANENT_KEYS = {
    ROOT + name
    for name in (
        "state",
        "counters",
        "rotation",
        "names",
        "outcomes",
        "backlog",
        "lock",
        "pulse",
        "beats",
        "throughput",
    )
} | {ROOT + name for name in ("workers", "definitions", "published", "defined-by", "growers")}


WAITING, STARTED, NOT_OK, SKIPPED, OK = range(5)


def is_ok(job):
    return job["status"] == "Completed" and "errors" not in job


class Stored:
    """What the app `crm` has in Redis, with its records unpacked."""

    def __init__(self, url):
        self.raw = redis.Redis.from_url(str(url), decode_responses=True)
        self._binary = redis.Redis.from_url(str(url))

    def keys(self, pattern):
        return list(set(self.raw.scan_iter(ROOT + pattern, 1000)))

    def members(self, pattern, read):
        return sorted(member for key in self.keys(pattern) for member in read(key))

    def ranked(self, pattern):
        return self.members(pattern, lambda key: self.raw.zrange(key, 0, -1))

    def record(self, name):
        return msgpack.unpackb(self._binary.get(ROOT + name))

    def records(self, name):
        stored = self._binary.hgetall(ROOT + name)
        return {field.decode(): msgpack.unpackb(value) for field, value in stored.items()}

    def at_one_moment(self, *reads):
        with self._binary.pipeline() as transaction:
            for command, name in reads:
                transaction.execute_command(command, ROOT + name)
            return transaction.execute()

    def jobs(self):
        keys = self.keys("job:*")
        records = map(msgpack.unpackb, self._binary.mget(keys) if keys else [])
        return {
            key.removeprefix(ROOT + "job:"): job for key, job in zip(keys, records, strict=True)
        }

    def steps(self, jobs):
        """Each open step by its id, with its job."""
        found = {job_id: (job, job["step"]) for job_id, job in jobs.items() if "step" in job}
        for job_id in (key.removeprefix(ROOT + "steps:") for key in self.keys("steps:*")):
            chunks = self.records(f"steps:{job_id}")
            assert Counter(step["state"] for step in chunks.values()) == jobs[job_id]["chunks"]
            found |= {f"{n}/{job_id}": (jobs[job_id], step) for n, step in chunks.items()}
        return found

    def close(self):
        self.raw.close()
        self._binary.close()


def audit(stored):
    """Assert that every counter and index agrees with the records. Returns the jobs."""
    jobs = stored.jobs()
    steps = stored.steps(jobs)
    is_open = {step_id.rpartition("/")[2] for step_id in steps}
    assert all("ended" in job for job_id, job in jobs.items() if job_id not in is_open)
    assert {job_id for job_id, job in jobs.items() if "chunks" in job} <= is_open
    assert stored.ranked("by-status:*") == sorted(jobs)
    assert stored.ranked("ended:*ok") == sorted(jobs.keys() - is_open)
    assert not stored.ranked("damage")
    _audit_indexes(stored, jobs)
    _audit_places(stored, steps)
    _audit_lines(stored, steps)
    _audit_gates(stored)
    _audit_stages(stored, jobs)
    _audit_holdings(stored, jobs, is_open)
    return jobs


def _audit_indexes(stored, jobs):
    for field in ("parent", "trigger", "tenant"):
        filed = [id for id in stored.ranked(f"by-{field}:*") if "damaged" not in jobs[id]]
        assert filed == sorted(id for id in jobs if field in jobs[id] and "damaged" not in jobs[id])
    assert stored.ranked("by-tag:*") == sorted(id for id in jobs for _ in jobs[id].get("tags", ()))
    failed = [
        id
        for id, job in jobs.items()
        if job["status"] in ("Failed", "Completed") and not is_ok(job)
    ]
    assert stored.ranked("by-failure:*") == sorted(failed)
    groups = sorted(key.removeprefix(ROOT + "by-failure:") for key in stored.keys("by-failure:*"))
    assert stored.ranked("failures") == groups


def _audit_places(stored, steps):
    def those(state):
        return sorted(step_id for step_id, (_, step) in steps.items() if step["state"] == state)

    leases = stored.records("leases")
    assert those("running") == sorted(step for lease in leases.values() for step in lease["steps"])
    assert sorted(leases) == stored.ranked("expiries")
    assert those("ready") == stored.ranked("line:*")
    assert those("delay") == sorted(each.split()[1] for each in stored.ranked("delayed"))
    assert those("quota") == stored.ranked("awaiting-quota")
    held_lanes = sorted(key.removeprefix(ROOT + "held:") for key in stored.keys("held:*"))
    assert (those("quota"), held_lanes) == (stored.ranked("held:*"), stored.ranked("held-lanes"))
    assert those("reservation") == stored.ranked("reserving")
    assert those("overlap") == stored.ranked("overlapping:*")
    assert those("slot") == stored.ranked("flex") == stored.ranked("flex-group:*")
    assert those("memory") == stored.ranked("awaiting-memory:*")
    assert all("chunks" in steps[each][0] for each in those("chunks"))


def _audit_lines(stored, steps):
    raw = stored.raw
    ready = [(job, step) for job, step in steps.values() if step["state"] == "ready"]
    backlog = {field: int(count) for field, count in raw.hgetall(ROOT + "backlog").items()}
    assert Counter(f"{job['queue']}:{job['name']}" for job, _ in ready) == Counter(backlog)
    by_tenant = dict(raw.zrange(ROOT + "tenant-backlog", 0, -1, withscores=True))
    assert Counter(job["tenant"] for job, _ in ready if "tenant" in job) == by_tenant

    def lane_of(job):
        party = f"={job['tenant']}" if "tenant" in job else "runs" if "run" in job else ""
        return f"{job.get('priority', 0)}:{party}"

    def line_of(job):
        return f"{job['queue']}:{job['name']}:{lane_of(job)}"

    parked, on_gates = set(), set()
    for key in stored.keys("parked-in:*"):
        queue, lane = key.removeprefix(ROOT + "parked-in:").split(":", 1)
        for name, gate in raw.hgetall(key).items():
            parked.add(f"{queue}:{name}:{lane}")
            on_gates.add((queue, gate, lane))
    assert stored.ranked("parked:*") == sorted(lane for *_, lane in on_gates)
    assert parked <= {line_of(job) for job, _ in ready}
    ready = [(job, step) for job, step in ready if line_of(job) not in parked]
    lanes = {(job["queue"], lane_of(job)) for job, _ in ready}
    lines = {(job["queue"], lane_of(job), job["name"]) for job, _ in ready}
    standing = stored.ranked("lanes:*")
    open_gates = {each for each in standing if each[0].isalpha()}
    assert [each for each in standing if each not in open_gates] == sorted(
        lane for _, lane in lanes
    )
    assert open_gates <= set(stored.ranked("openings:*"))
    assert stored.ranked("lane:*") == sorted(name for *_, name in lines)
    for job, step in ready:
        assert raw.zscore(f"{ROOT}lane:{job['queue']}:{lane_of(job)}", job["name"]) <= step["order"]


def _audit_gates(stored):
    leases, gates = stored.records("leases").values(), stored.records("gates")
    permits = Counter(gate for lease in leases for gate in lease.get("permits", ()))
    assert permits == Counter({name: gate["running"] for name, gate in gates.items()})
    with_lines = sorted(name for name, gate in gates.items() for _ in gate["queues"])
    assert with_lines == stored.ranked("openings:*")
    assert set(with_lines) == set(stored.members("parked-in:*", stored.raw.hvals))


def _audit_stages(stored, jobs):
    def standing(job):
        if "ended" not in job:
            return WAITING if job.get("step", {}).get("state") == "chain" else STARTED
        return OK if is_ok(job) else SKIPPED if "skipped" in job else NOT_OK

    members = {job_id: job for job_id, job in jobs.items() if "stage" in job}
    assert stored.raw.hgetall(ROOT + "stage-of") == {
        id: job["stage"] for id, job in members.items()
    }
    sizes = Counter(job["stage"] for job in members.values())
    stages = {each: stored.record(f"stage:{each}") for each in sizes}
    assert {each: stage["records"] for each, stage in stages.items()} == sizes
    with_news = sorted(each for each, stage in stages.items() if "has_news" in stage)
    assert with_news == stored.ranked("chained")
    for job_id, job in members.items():
        score = stored.raw.zscore(f"{ROOT}members:{job['stage']}", job_id)
        assert divmod(int(score), 2**32) == (standing(job), job["place"])
        stage = stages[job["stage"]]
        assert stage["signal"] == "go" or "started" not in job
        if "has_news" not in stage:
            assert (standing(job), stage["signal"]) not in [(WAITING, "go"), (WAITING, "skip")]
            assert standing(job) != SKIPPED or stage["signal"] == "skip"
        if "started" in job and "continues" not in (
            before := stages.get(stage.get("previous"), {})
        ):
            assert not before or not stored.raw.zcount(
                f"{ROOT}members:{stage['previous']}", 0, OK * 2**32 - 1
            )


def _audit_holdings(stored, jobs, is_open):
    raw, totals = stored.raw, stored.record("counters")
    limits = json.loads(raw.get(ROOT + "state"))["limits"]

    def those_with(field):
        return {job_id for job_id, job in jobs.items() if field in job}

    assert those_with("slot") == stored.records("slots").keys() <= is_open
    assert len(those_with("slot")) == totals["active_batches"] <= limits["active_batches"]
    assert not raw.zcard(ROOT + "flex") or totals["active_batches"] == limits["active_batches"]
    spare = set(stored.ranked("spare-records"))
    assert all(jobs[each]["status"] == "Aborted" for each in spare)
    may_have_records = is_open | spare | {each for each in jobs if jobs[each]["status"] == "Failed"}
    assert {
        key.removeprefix(ROOT + "chunks:") for key in stored.keys("chunks:*")
    } <= may_have_records
    in_runs = sorted(those_with("run") & is_open)
    assert stored.ranked("open-jobs:*") == sorted(stored.records("run-of")) == in_runs
    assert stored.ranked("overlapping-times:*") == stored.ranked("overlapping:*")
    assert set(raw.hvals(ROOT + "unique")) <= is_open
    assert set(stored.ranked("expiring")) <= those_with("expires") & is_open

    assert raw.smembers(ROOT + "reservations") == those_with("reserved")
    assert totals["reserved"] == sum(job.get("reserved", 0) for job in jobs.values())
    assert totals["charged"] == sum(
        int(count)
        for bucket in stored.keys("quota:*")
        for name, count in raw.hgetall(bucket).items()
        if name != ":runs"
    )
    assert totals["charged"] + totals["reserved"] <= limits["daily_executions"]
