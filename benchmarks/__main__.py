"""`make bench`: prints the tables of docs/performance.md. Name some groups to run only those."""

import statistics
import sys
from functools import partial

from benchmarks import claims, scale
from benchmarks import measures as m

ROUNDS = 3
LESS, MORE = "less is better", "more is better"

# By group: the work, its unit, which way is better, and each contender, apexq first.
ROWS = {
    "fires": [
        ("10,000 schedules due in one second", "s", LESS, {
            "apexq": partial(m.fire_seconds, "apexq"),
            "apexq, all different, in 600 zones": partial(m.fire_seconds, "apexq", varied=True),
            "RedBeat, intervals": partial(m.fire_seconds, "celery"),
            "RedBeat, crontabs": partial(m.fire_seconds, "celery", on_the_minute=True),
        }),
    ],
    "lateness": [
        ("Lateness of a fire among 10,000 idle, p99", "ms", LESS, {
            "apexq": partial(m.lateness_p99_ms, "apexq"),
            "RedBeat": partial(m.lateness_p99_ms, "celery"),
        }),
    ],
    "submits": [
        ("Submits", "/s", MORE, {
            "apexq `enqueue`": partial(m.submits_per_second, "apexq"),
            "apexq `enqueue_many`": partial(m.submits_per_second, "apexq", "enqueue_many", 100_000),
            "apexq `enqueue`, `appendfsync always`": partial(m.submits_per_second, "apexq", count=5000, fsync="always"),
            "Huey": partial(m.submits_per_second, "huey"),
            "Dramatiq": partial(m.submits_per_second, "dramatiq"),
            "Celery `apply_async`": partial(m.submits_per_second, "celery"),
        }),
    ],
    "batch": [
        ("A million integers in chunks of 200", "s", LESS, {
            "apexq": partial(m.batch_seconds, "apexq", 1),
            "apexq, `concurrency=2`": partial(m.batch_seconds, "apexq", 2),
            "apexq, `appendfsync always`": partial(m.batch_seconds, "apexq", 1, "always"),
            "Celery chord": partial(m.batch_seconds, "celery", 2),
        }),
    ],
    "stages": [
        ("A stage of 5,000 jobs, and their sum", "s", LESS, {
            "apexq": partial(m.stage_seconds, "apexq_stages"),
            "apexq, each of ten in one chain": partial(m.stage_seconds, "apexq_stages", 10),
            "Celery chord": partial(m.stage_seconds, "celery"),
        }),
    ],
    "jobs": [
        ("Empty jobs", "/s", MORE, {
            "apexq": partial(m.jobs_per_second, "apexq", "enqueue_many", 40_000),
            "apexq, `burst=False`": partial(m.jobs_per_second, "apexq", "enqueue_singles", 40_000),
            "apexq, `appendfsync always`": partial(m.jobs_per_second, "apexq", "enqueue_many", 10_000, "always"),
            "apexq, `burst=True`": partial(m.jobs_per_second, "apexq", "enqueue_bursts", 60_000),
            "Celery": partial(m.jobs_per_second, "celery_defaults", "enqueue", 10_000),
            "Celery, `acks_late` and results": partial(m.jobs_per_second, "celery", "enqueue_recorded", 5000),
            "Dramatiq": partial(m.jobs_per_second, "dramatiq", "enqueue", 20_000),
            "Huey": partial(m.jobs_per_second, "huey", "enqueue", 30_000),
            "Taskiq": partial(m.jobs_per_second, "taskiq", "enqueue", 40_000),
        }),
    ],
    "rows": [
        ("Jobs that each insert a row exactly once", "/s", MORE, {
            "apexq": partial(m.rows_per_second, "apexq_rows", 15_000),
            "DBOS": partial(m.rows_per_second, "dbos", 2000),
        }),
    ],
    "ceiling": [
        ("Steps that one Redis carries, with their submits", "/s", MORE, {
            "`--threads 1000`": partial(claims.steps_that_redis_carries, "NAP_WORKER"),
            "Processes": partial(claims.steps_that_redis_carries, "WORKER"),
            "Processes, `burst=False`": partial(claims.steps_that_redis_carries, "WORKER", "enqueue_singles"),
        }),
    ],
    "claims": [
        ("Redis time for a claim and its commit", "µs", LESS, {
            "10,000 tenants": partial(claims.redis_microseconds, tenants=10_000),
            "A million steps parked": partial(claims.redis_microseconds, parked=10**6),
            "Neither": claims.redis_microseconds,
        }),
    ],
    "plans": [
        ("The same, with weights of 1 to 5", "µs", LESS, {
            "10,000 tenants": partial(claims.redis_microseconds_with_plans, 10_000),
            "10 tenants": partial(claims.redis_microseconds_with_plans, 10),
        }),
        ("Redis time for an idle second", "µs", LESS, {
            "100,000 `WaitFor`s": partial(claims.idle_redis_microseconds, 100_000),
            "None": partial(claims.idle_redis_microseconds, 0),
        }),
    ],
    "flower": [
        ("Empty jobs, each shown in Flower", "/s", MORE, {
            "apexq": partial(m.jobs_per_second, "apexq", "enqueue_many", 20_000, with_flower=True),
            "Celery": partial(m.jobs_per_second, "celery_defaults", "enqueue", 5000, with_flower=True),
        }),
    ],
    "costs": [
        ("Redis memory per ended job", "B", LESS, {
            "apexq": partial(m.bytes_per_ended_job, "apexq", "enqueue_bursts"),
            "Celery's result": partial(m.bytes_per_ended_job, "celery", "enqueue_recorded", 5000),
        }),
        ("From submit to start when idle", "ms", LESS, {
            name: partial(m.idle_latency_ms, name.lower()) for name in ("apexq", "Huey", "Dramatiq", "Celery")
        }),
        ("A new producer's import and first submit", "ms", LESS, {
            name: partial(m.first_submit_ms, name.lower()) for name in ("apexq", "Huey", "Dramatiq", "Celery")
        }),
    ],
}  # fmt: skip

# Jobs that only wait: their kind, seconds, how many at once and how many in all; and the peers.
WIDE = {
    "`async def`, 20 ms, 1,000 at once": (("async", 0.02, 1000, 60_000), ["Taskiq"]),
    "`async def`, 1 s, 10,000 at once": (("async", 1, 10_000, 60_000), ["Taskiq"]),
    "Plain, 20 ms, 1,000 threads": (("plain", 0.02, 1000, 30_000), ["Taskiq"]),
    "Plain, 1 s, 1,000 threads": (("plain", 1, 1000, 8000), ["Dramatiq", "Taskiq"]),
}

SCALES = {
    "Triggers due at once": (scale.triggers, 10_000),
    "Records in a batch": (scale.records, 10**6),
    "Backlog of jobs": (scale.backlog, 100_000),
    "The same with `burst=False`": (partial(scale.backlog, how="enqueue_singles"), 30_000),
    "Jobs in the store": (scale.upkeep, 50_000),
}


def number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def compare(work, unit, better, contenders):
    """Rounds take turns among the contenders. The ratio is to the last of them."""
    rounds = [[measure() for measure in contenders.values()] for _ in range(ROUNDS)]
    results = dict(zip(contenders, zip(*rounds, strict=True), strict=True))
    peer = statistics.median(rounds[turn][-1] for turn in range(ROUNDS))
    for name, values in results.items():
        median = statistics.median(values)
        ratio = median / peer if better == MORE else peer / median
        spread = f"{number(min(values))} to {number(max(values))}"
        print(f"| {work} | {name} | {number(median)} {unit} | {spread} | {ratio:.2f} |", flush=True)
        work = ""


def compare_wide(work, load, peers):
    names = ["apexq", *peers]
    rounds = [{name: m.naps(name.lower(), *load) for name in names} for _ in range(ROUNDS)]
    peer = statistics.median(each[names[-1]]["/s"] for each in rounds)
    for name in names:
        figures = {unit: [each[name][unit] for each in rounds] for unit in rounds[0][name]}
        rate, *others = map(statistics.median, figures.values())
        spread = f"{number(min(figures['/s']))} to {number(max(figures['/s']))}"
        cells = [work, name, number(rate), spread, f"{rate / peer:.2f}", *map(number, others)]
        print(f"| {' | '.join(cells)} |", flush=True)
        work = ""


def grow(work, measure, size):
    small, large = measure(size), measure(10 * size)
    work = f"{work}: {size:,}, {10 * size:,}"
    for figure in small:
        print(
            f"| {work} | {figure} | {number(small[figure])} | {number(large[figure])} |", flush=True
        )
        work = ""


if __name__ == "__main__":
    groups = sys.argv[1:] or [*ROWS, "wide", "scale"]
    if unknown := set(groups) - {*ROWS, "wide", "scale"}:
        sys.exit(
            f"There is no group {unknown.pop()!r}; expected some of: {' '.join(ROWS)} wide scale"
        )
    print("| Work | System | Median | Spread | Times better than the last |\n|---|---|---|---|---|")
    for row in (row for group in groups for row in ROWS.get(group, [])):
        compare(*row)
    if "wide" in groups:
        print(
            "\n| Jobs | System | A second | Spread | Times Taskiq | MB | Connections | Redis µs a job |"
        )
        print("|---" * 8 + "|")
        for work, (load, peers) in WIDE.items():
            compare_wide(work, load, peers)
    if "scale" in groups:
        print("\n| Work, and its two sizes | Figure | Small | Ten times |\n|---|---|---|---|")
        for work, (measure, size) in SCALES.items():
            grow(work, measure, size)
