"""Compares what the jobs wrote in the journal with what the store recorded."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import accumulate, pairwise

from tests.chaos.load import AT_ONCE, RATE

PLANNED_ERRORS = ("AssertionError", "ValueError", "WorkerLost")
CHECKPOINTING = ("Paged", "Resuming")
MOST_OVERTAKERS = 15  # those that held the slots already, and one more whenever it held none


@dataclass
class Findings:
    fires: int
    jobs: int
    steps: int
    reruns: int
    gave_up: int
    lost: list
    fires_doubled: list
    steps_doubled: list
    outcomes_doubled: list
    throttles_broken: list
    starved: list
    overfilled: list
    failed_unplanned: list
    quota_used: int
    quota_expected: int
    slowest_recovery: float

    @property
    def promises_hold(self):
        broken = self.lost or self.fires_doubled or self.steps_doubled or self.outcomes_doubled
        broken = broken or self.throttles_broken or self.starved
        broken = broken or self.overfilled or self.failed_unplanned
        return not broken and self.quota_used == self.quota_expected


def check(app, journal, starved, overfilled):
    jobs = {job.id: job for job in app.jobs.list()}
    runs = defaultdict(list)  # by job id and step, in order of time
    fires = defaultdict(set)
    for entry in journal:
        if entry["event"] == "ran":
            runs[entry["job_id"], entry["step"]].append(entry)
            if entry["fire"]:
                fires[entry["fire"]].add(entry["job_id"])
    children = Counter(job.parent_job_id for job in jobs.values())
    lost, outcomes_doubled, gave_up = _unaccounted(app, journal, jobs), [], 0
    failed_unplanned = []

    for job in jobs.values():
        errors = [] if job.ok else app.jobs.errors(job.id)
        gave_up += any(error.type == "WorkerLost" for error in errors)
        is_flood = job.args.get("padding")  # which may never fit in Redis
        planned = (*PLANNED_ERRORS, "LimitExceeded") if is_flood else PLANNED_ERRORS
        failed_unplanned += [error for error in errors if error.type not in planned]
        failed = Counter(str(error.chunk or error.phase) for error in errors)
        committed = defaultdict(list)
        for name, times in job.counts.items():
            step, _, attempt = name.partition("#")
            committed[step] += [int(attempt)] * times
        for step in _steps_of(job, failed):
            attempts = [run["attempt"] for run in runs.get((job.id, step), [])]
            outcomes = len(committed[step]) + failed[step]
            if outcomes == 0 or not set(committed[step]) <= set(attempts):
                lost.append(f"{job.id} {step}")
            # An outcome from an attempt that another has superseded got past the fencing.
            elif outcomes > 1 or (committed[step] and committed[step][0] < max(attempts)):
                outcomes_doubled.append(f"{job.id} {step}")
        for problem in _broken_workflow(job, jobs):
            outcomes_doubled.append(f"{job.id} {problem}")
        if job.ended and (surplus := children[job.id] - _children_of(job)):
            (outcomes_doubled if surplus > 0 else lost).append(f"{job.id}'s children")

    reruns = [
        later["at"] - earlier["at"]
        for (job_id, _), attempts in runs.items()
        for earlier, later in pairwise(attempts)
        if job_id in jobs and jobs[job_id].name != "Doomed"
    ]
    return Findings(
        fires=len(fires),
        jobs=len(jobs),
        steps=len(runs),
        reruns=len(reruns),
        gave_up=gave_up,
        lost=lost,
        fires_doubled=[fire for fire, job_ids in fires.items() if len(job_ids) > 1],
        steps_doubled=[
            step
            for step, attempts in runs.items()
            if len({run["attempt"] for run in attempts}) < len(attempts)
        ],
        outcomes_doubled=outcomes_doubled,
        throttles_broken=list(_broken_throttles(journal, jobs)),
        starved=[*sorted(starved), *_overtaken_runs(jobs.values())],
        overfilled=overfilled,
        failed_unplanned=failed_unplanned,
        quota_used=app.usage().daily_executions.used,
        quota_expected=sum(map(_cost_of, jobs.values())),
        slowest_recovery=max(reruns, default=0.0),
    )


def _broken_workflow(job, jobs):
    if job.name == "Gather" and job.ok:
        parts = [each for each in jobs.values() if each.parent_job_id == job.parent_job_id]
        parts = sorted(
            (each for each in parts if each.name == "Part"), key=lambda each: each.args["number"]
        )
        if job.result != [each.args["number"] if each.ok else None for each in parts]:
            yield f"gathered {job.result}"
        if any(each.completed_at > job.started_at for each in parts):
            yield "started before its parts had ended"
    if job.name == "Decide" and job.ok:
        family = {
            each.name: each for each in jobs.values() if each.parent_job_id == job.parent_job_id
        }
        waited, answer = family["WaitFor"], family["Answer"]
        is_in_time = answer.ok and answer.completed_at <= waited.completed_at
        if job.result != waited.result or job.result not in (
            "nobody",
            is_in_time and f"attempt {answer.attempts}",
        ):
            yield f"decided {job.result!r}, after {waited.result!r}"
    if job.name == "Paged" and job.ok and job.result != list(range(job.args["count"])):
        yield f"saw the records {job.result}"
    if job.name in CHECKPOINTING and job.ok and _pages_of(job) != [1] * -(-job.args["count"] // 7):
        yield f"counted {job.counts}"


def _pages_of(job):
    return [times for name, times in job.counts.items() if name.startswith("page")]


def _broken_throttles(journal, jobs):
    calls = {job.id: job for job in jobs.values() if job.name == "Call" and job.started_at}
    starts = sorted(job.started_at for job in calls.values())
    for earlier, later in zip(starts, starts[RATE:], strict=False):
        if (later - earlier).total_seconds() < 1:
            yield f"over {RATE} starts in the second from {earlier}"
    # An attempt that was committed held its permits all along. One that was given up on did not.
    changes = defaultdict(list)
    for entry in sorted(journal, key=lambda entry: entry["at"]):
        job = calls.get(entry["job_id"])
        if job and job.counts[f"execute#{entry['attempt']}"]:
            for limited in (None, job.tenant):
                changes[limited].append(1 if entry["event"] == "ran" else -1)
    for tenant, steps in changes.items():
        if (most := max(accumulate(steps))) > (1 if tenant else AT_ONCE):
            yield f"{most} at once for the tenant {tenant}"


def _overtaken_runs(jobs):
    batches = [job for job in jobs if job.job_type == "BatchApex" and job.started_at]
    hogs = [job.started_at for job in batches if job.tenant == "hog"]
    for run in (job for job in batches if job.trigger_id):
        if (ahead := sum(run.created_at < at < run.started_at for at in hogs)) > MOST_OVERTAKERS:
            yield f"{run.id} waited for {ahead} batches of one tenant"


def _is_missed(edit, jobs):
    """During a repair the id is only a forecast, so any job with the same key will do."""
    of_key = (job for job in jobs.values() if job.args.get("key") == edit["key"])
    candidates = [jobs[edit["job_id"]]] if edit["job_id"] in jobs else of_key
    return not any(
        (job.result if job.ok else job.args["edit"]) >= edit["edit"] for job in candidates
    )


def _unaccounted(app, journal, jobs):
    lost = [job.id for job in jobs.values() if not job.ended]
    for entry in journal:
        if entry["event"] == "edited":
            lost += [f"edit {entry['edit']} of {entry['key']}"] * _is_missed(entry, jobs)
        elif (entry["event"] == "refused") == (entry["job_id"] in jobs):
            lost.append(f"{entry['job_id']} was {entry['event']}")
    fired = Counter(job.trigger_id for job in jobs.values() if not job.parent_job_id)
    for trigger in app.triggers.list():
        if fired[trigger.id] != trigger.times_triggered or not trigger.times_triggered:
            lost.append(f"fires of {trigger.name}")
    return lost


def _steps_of(job, failed):
    if job.job_type in ("Finalizer", "WaitFor"):
        return []
    if job.job_type != "BatchApex":
        return ["execute"]
    chunks = range(1, -(-job.args["count"] // 10) + 1)
    return ["start"] if failed["start"] else ["start", *map(str, chunks), "finish"]


def _children_of(job):
    if job.name == "Doomed":
        return 1  # its finalizer
    if job.name in CHECKPOINTING:
        return len(_pages_of(job))
    if job.status != "Completed" or job.job_type == "Finalizer":
        return 0
    return job.args.get("children", job.args.get("launches", job.job_type == "BatchApex"))


def _cost_of(job):
    if job.job_type == "BatchApex":
        return (
            job.total_job_items + 2 if any(name.startswith("start#") for name in job.counts) else 1
        )
    return {"Doomed": 3, "Doomed.finalize": 0, "WaitFor": 0}.get(job.name, 1)
