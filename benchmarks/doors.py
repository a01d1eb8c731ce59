"""apexq through each way in, at one size and at ten times that: `python -m benchmarks.doors`.

Name some groups to run only those. Each ratio is to the first row of its table, which is the
plainest work of that kind.
"""

import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import psycopg

from benchmarks import ledger
from benchmarks.rig import Rig
from tests.support.databases import postgres
from tests.support.rabbitmq import RabbitMQ
from tests.support.redis_cluster import RedisCluster

# The work, its function in the system's module, and the smaller size.
SUBMITS = [
    ("`enqueue`", "enqueue", 1000),
    ("with a tenant, a tag, a priority and a unique key", "enqueue_with_options", 1000),
    ("of a `JobRef`", "enqueue_by_ref", 1000),
    ("with 100 KB of fields", "enqueue_long", 100),
    ("through `app.aio`, 200 callers at once", "enqueue_async", 1000),
    ("`enqueue_many`", "enqueue_many", 1000),
    ("with a tenant, a tag, a priority and a delay", "enqueue_many_with_options", 1000),
    ("A job in the Harness, and its run", "run_in_harness", 500),
    ("A chunk under `apexq run`, with the command's start", "run_by_command", 300),
    ("`app.now()`, the least that a script costs", "ask_the_time", 1000),
    ("`apexq jobs`, from start to exit", "run_command", 1),
]
CALLS = [
    ("`enqueue`", "enqueue", 1000),
    ("that replaces a waiting job", "debounce", 1000),
    ("`jobs.run_now`, with its submit", "end_delays", 1000),
    ("`signal`", "signal", 1000),
    ("`tenants.set`", "set_plans", 1000),
    ("`pause` or `resume` of a tenant", "pause_tenants", 1000),
    ("`schedule`", "schedule", 500),
    ("with `finish_within`", "schedule_with_deadlines", 500),
]
RUNS = [
    ("A job, submitted and run", "run_jobs", 1000),
    ("with 100 KB of fields", "run_long_jobs", 100),
    ("each for its own tenant", "run_for_tenants", 1000),
    ("in one chain", "run_chain", 1000),
    ("each enqueued by the one before", "run_descent", 1000),
    ("sent as a Celery message", "run_messages", 300),
    ("A chunk", "run_chunks", 1000),
    ("with `concurrency=1000`", "run_chunks_at_once", 1000),
    ("A typed record, in chunks of 200", "run_typed_records", 10_000),
]
STEPS = [
    ("A job of `enqueue_many`, submitted and run", "run_many", 2000),
    ("`async def`", "run_coroutines", 2000),
    ("with a hidden field", "run_secrets", 2000),
    ("for ten tenants with weights and quotas", "run_under_plans", 2000),
    ("after a `WaitFor` and a signal of its own", "run_after_signals", 500),
    ("A `WaitFor`, among many that one signal releases", "release_at_once", 2000),
    ("`ctx.checkpoint`", "make_checkpoints", 1000),
    ("`ctx.aio.checkpoint`", "make_async_checkpoints", 1000),
    ("`yield Checkpoint`", "yield_checkpoints", 1000),
]
LIMITED = [("A job with a CPU and a memory limit", "run_limited", 2000)]
ROWS = [
    ("A transaction that inserts a row, without apexq", "insert_directly", 300),
    ("with `enqueue_on_commit`, and the job's run", "enqueue_on_commit", 300),
    ("A job that inserts the row exactly once", "run_inserts", 300),
]
ASYNC_ROWS = [("`async def`", "run_async_inserts", 300)]
ANYWHERE = [("run_jobs", 300), ("run_many", 2000), ("run_chunks", 300)]


def microseconds(rig, function, size):
    """For each item, at that size and at ten times that."""
    rig.call(function, max(size // 5, 1))
    return [1e6 * rig.call(function, count)[2] / count for count in (size, 10 * size)]


def print_table(title, rig, rows):
    print(f"\n| {title} | Items | µs each | At ten times | Times the first |" + "\n|" + "---|" * 5)
    plainest = None
    for work, function, size in rows:
        small, large = microseconds(rig, function, size)
        plainest = plainest or large
        figures = f"{size:,} | {small:,.0f} | {large:,.0f} | {large / plainest:,.2f}"
        print(f"| {work} | {figures} |", flush=True)


@contextmanager
def running(system, worker="WORKER", **options):
    with Rig(system, **options) as rig:
        rig.start(rig.get("BEAT"))
        rig.start_idle_workers(worker)
        yield rig


def submits():
    with Rig("apexq_doors") as rig:
        print_table("Submits", rig, SUBMITS)
    with Rig("apexq_features") as rig:
        print_table("Other calls", rig, CALLS)


def runs():
    with running("apexq_doors") as rig:
        rig.redis.config_resetstat()
        time.sleep(15)
        idle = rig.redis.info("commandstats")["cmdstat_fcall"]["calls"] / 15
        print(f"\nAn idle beat and worker make {idle:.1f} script calls a second.")
        print_table("Shapes of work", rig, RUNS)


def steps():
    with running("apexq_features") as rig:
        print_table("On two processes", rig, STEPS + LIMITED)
    with running("apexq_features", "WIDE_WORKER", environment={"BENCH_WIDE": "1"}) as rig:
        print_table("On `--threads 200`", rig, STEPS)


def databases():
    adapters = {"SQLAlchemy": ("apexq_rows", ROWS + ASYNC_ROWS), "Django": ("apexq_django", ROWS)}
    for title, (system, rows) in adapters.items():
        with postgres(is_durable=True) as found:
            url = f"postgresql+psycopg://test@127.0.0.1:{found['PGPORT']}/postgres"
            with psycopg.connect(url.replace("+psycopg", "")) as database:
                database.execute(ledger.CREATE)
            with Rig(system, environment=found | {"BENCH_DATABASE_URL": url}) as rig:
                rig.call("create_tables")
                rig.start(rig.get("BEAT"))
                rig.start_idle_workers()
                print_table(title, rig, rows)


def print_place(place, lag=0.0, **environment):
    with running("apexq_doors", lag=lag, environment=environment) as rig:
        figures = ("{:,.0f}; {:,.0f}".format(*microseconds(rig, *work)) for work in ANYWHERE)
        print(f"| {place} | {' | '.join(figures)} |", flush=True)


def places():
    print("\n| µs each; at ten times | A job | By `enqueue_many` | A chunk |\n" + "|---" * 4 + "|")
    print_place("One Redis on loopback")
    print_place("With a listener on three of Celery's signals", BENCH_LISTENER="1")
    print_place("With 1 ms to Redis", lag=0.001)
    with tempfile.TemporaryDirectory() as folder:
        with RabbitMQ(Path(folder, "rabbit")) as rabbit:
            print_place("With RabbitMQ as Celery's broker", BENCH_BROKER=rabbit.url)
        with RedisCluster(Path(folder)) as cluster:
            print_place(
                "On a cluster, whose replica confirms each write", BENCH_REDIS_URL=cluster.url
            )


if __name__ == "__main__":
    groups = {each.__name__: each for each in (submits, runs, steps, databases, places)}
    if unknown := set(sys.argv[1:]) - set(groups):
        sys.exit(f"There is no group {unknown.pop()!r}; expected some of: {' '.join(groups)}")
    for name in sys.argv[1:] or groups:
        groups[name]()
