"""Checks the store's bookkeeping from outside, against its job records."""

import json

ROOT = "apexq:crm:"
PERMANENT_KEYS = {
    ROOT + name for name in ("state", "names", "outcomes", "queues", "beats", "workers")
}


def members(raw, pattern, read):
    return sorted(member for key in raw.scan_iter(ROOT + pattern, 1000) for member in read(key))


def audit(raw):
    """Assert that every counter and index agrees with the records. Returns the state and jobs."""
    state = json.loads(raw.get(ROOT + "state"))
    keys = list(raw.scan_iter(ROOT + "job:*", 1000))
    with raw.pipeline(transaction=False) as pipeline:
        for key in keys:
            pipeline.hget(key, "record")
        records = map(json.loads, pipeline.execute())
    jobs = {key.removeprefix(ROOT + "job:"): job for key, job in zip(keys, records, strict=True)}
    is_open = {job_id for job_id, job in jobs.items() if job.get("steps")}
    assert all("ended" in job for job_id, job in jobs.items() if job_id not in is_open)

    def steps_that_are(*states):
        return sorted(
            f"{name}:{job_id}"
            for job_id in is_open
            for name, step in jobs[job_id]["steps"].items()
            if step["state"] in states
        )

    def ranked(pattern):
        return members(raw, pattern, lambda key: raw.zrange(key, 0, -1))

    def listed(pattern):
        return members(raw, pattern, lambda key: raw.lrange(key, 0, -1))

    def ids(steps):
        return sorted(step.partition(":")[2] for step in steps)

    leases = raw.hgetall(ROOT + "leases")
    assert steps_that_are("running") == sorted(json.loads(each)["step"] for each in leases.values())
    assert sorted(leases) == ranked("expiries")
    assert steps_that_are("queued") == ranked("queued:*")
    assert steps_that_are("delayed") == ranked("delayed")
    assert steps_that_are("quota") == sorted(ranked("held") + ranked("reserving"))
    assert ids(steps_that_are("slot")) == listed("flex")
    assert ids(steps_that_are("overlap")) == listed("requested:*")
    assert ranked("by-status:*") == sorted(jobs)
    assert ranked("ended:*ok") == sorted(jobs.keys() - is_open)

    with_slot = {job_id for job_id, job in jobs.items() if job.get("slot")}
    assert with_slot <= is_open
    assert len(with_slot) == state["active_batches"] <= state["limits"]["active_batches"]
    assert not listed("flex") or len(with_slot) == state["limits"]["active_batches"]
    assert {key.rpartition(":")[2] for key in raw.scan_iter(ROOT + "chunks:*", 1000)} <= is_open
    assert members(raw, "running:*", raw.smembers) == sorted(
        each for each in is_open if "run" in jobs[each]
    )
    assert set(raw.hvals(ROOT + "unique")) <= is_open

    assert state["charged"] == sum(map(int, members(raw, "quota:*", raw.hvals)))
    assert state["reserved"] == sum(job.get("reserved", 0) for job in jobs.values())
    assert state["charged"] + state["reserved"] <= state["limits"]["daily_executions"]
    return state, jobs
