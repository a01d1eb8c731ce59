"""apexq through each way in, at one size and at ten times that: `python -m benchmarks.doors`.

Each ratio is to the first row of its group, which is the plainest work of that kind.
"""

import time

from benchmarks.rig import Rig

# The work, its function in with_apexq_doors, and the smaller size.
WITHOUT_WORKERS = [
    ("`enqueue`", "enqueue", 1000),
    ("with a tenant, a tag, a priority and a unique key", "enqueue_with_options", 1000),
    ("of a `JobRef`", "enqueue_by_ref", 1000),
    ("with 100 KB of fields", "enqueue_long", 100),
    ("through `app.aio`, 200 callers at once", "enqueue_async", 1000),
    ("in the Harness, and its run", "run_in_harness", 500),
    ("`app.now()`, the least that a script costs", "ask_the_time", 1000),
    ("`apexq jobs`, from start to exit", "run_command", 1),
]
WITH_WORKERS = [
    ("A job, submitted and run", "run_jobs", 1000),
    ("with 100 KB of fields", "run_long_jobs", 100),
    ("each for its own tenant", "run_for_tenants", 1000),
    ("in one chain", "run_chain", 1000),
    ("each enqueued by the one before", "run_descent", 1000),
    ("A chunk", "run_chunks", 1000),
    ("with `concurrency=1000`", "run_chunks_at_once", 1000),
    ("A typed record, in chunks of 200", "run_typed_records", 10_000),
]
OVER_A_SLOW_LINK = [
    ("A job, submitted and run, with 1 ms to Redis", "run_jobs", 100),
    ("submitted by `enqueue_many`", "run_many", 200),
    ("with `burst=True`", "run_bursts", 1000),
    ("A chunk", "run_chunks", 100),
]


def print_rows(rig, rows):
    plainest = None
    for work, function, size in rows:
        rig.call(function, size // 5)
        small, large = (1e6 * rig.call(function, count)[2] / count for count in (size, 10 * size))
        plainest = plainest or large
        print(f"| {work} | {size:,} | {small:,.0f} | {large:,.0f} | {large / plainest:,.2f} |")


def idle_calls_per_second(rig, seconds=15):
    rig.start(rig.get("BEAT"))
    time.sleep(3)
    rig.redis.config_resetstat()
    time.sleep(seconds)
    return rig.redis.info("commandstats")["cmdstat_fcall"]["calls"] / seconds


if __name__ == "__main__":
    print("| Work | Items | µs each | At ten times | Times the plainest |\n|---|---|---|---|---|")
    with Rig("apexq_doors") as rig:
        print_rows(rig, WITHOUT_WORKERS)
    with Rig("apexq_doors") as rig:
        rig.start_idle_workers()
        idle = idle_calls_per_second(rig)
        print_rows(rig, WITH_WORKERS)
    with Rig("apexq_doors", lag=0.001) as rig:
        rig.start_idle_workers()
        print_rows(rig, OVER_A_SLOW_LINK)
    print(f"\nAn idle beat and worker make {idle:.1f} script calls a second.")
