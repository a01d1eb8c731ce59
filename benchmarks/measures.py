"""One measurement each, on a fresh Redis."""

import math
import statistics
import subprocess
import sys
import time

import psutil
import psycopg

from benchmarks import ledger
from benchmarks.rig import Rig
from tests.support.databases import postgres
from tests.support.waiting import wait_for


def schedule_at_one_second(rig, count, varied, on_the_minute=False):
    """Returns that second, which leaves time to make the schedules and start the beat."""
    due = math.ceil(time.time() + 6 + count / 1200)
    due = due + -due % 60 if on_the_minute else due + (due % 60 == 0)
    rig.call("schedule", [due] * count, varied)
    beat = rig.start(rig.get("BEAT"))
    assert time.time() < due - 3, "Making the schedules took too long"
    return due, beat


def seconds_until_queued(rig, count, due):
    rig.call("backlog")
    time.sleep(due - time.time())
    while rig.call("backlog")[0] < count:
        assert time.time() < due + 600
        time.sleep(0.01)
    return time.time() - due


def fire_seconds(system, varied=False, on_the_minute=False):
    with Rig(system) as rig:
        due, _ = schedule_at_one_second(rig, 10_000, varied, on_the_minute)
        return seconds_until_queued(rig, 10_000, due)


def lateness_p99_ms(system):
    with Rig(system) as rig:
        first = math.ceil(time.time()) + 14.0105
        times = [round(first + 0.04 * number, 3) for number in range(300)]
        rig.call("schedule", [*times, *[math.ceil(first) + 3600] * 10_000], False)
        rig.start(rig.get("BEAT"))
        assert time.time() < first - 3, "Making the schedules took too long"
        queue, arrivals = rig.get("QUEUE"), []
        while len(arrivals) < len(times):
            assert rig.redis.brpop(queue, timeout=60), "A fire is missing"
            # apexq wakes workers only for a queue that was empty, so that is emptied each time.
            arrivals += [time.time()] * (rig.call("clear_backlog")[0] if system == "apexq" else 1)
        late = [1000 * (at - due) for at, due in zip(arrivals, times, strict=True)]
        return statistics.quantiles(late, n=100)[98]


def submits_per_second(system, how="enqueue", count=20_000, fsync="everysec"):
    with Rig(system, fsync=fsync) as rig:
        rig.call(how, 100)
        return count / rig.call(how, count)[2]


def batch_seconds(system, lanes, fsync="everysec", count=10**6):
    with Rig(system, fsync=fsync) as rig:
        rig.start_idle_workers()
        total, _, seconds = rig.call("run_batch", count, lanes)
        assert total == count * (count - 1) // 2
        return seconds


def stage_seconds(system, count=1, width=5000):
    with Rig(system) as rig:
        rig.start_idle_workers()
        total, _, seconds = rig.call("run_stages", width, count)
        assert total == sum(range(width))
        return seconds / count


def jobs_per_second(system, how, count, fsync="everysec", with_flower=False):
    """From the first job of a backlog to its last."""
    with Rig(system, stamped=[0, count - 1], fsync=fsync) as rig:
        rig.call(how, count)
        worker = rig.get("WORKER")
        if with_flower:
            dashboard = rig.start(rig.get("FLOWER"))
            wait_for(lambda: "Connected to" in dashboard.log)
            worker.append("--task-events")
        rig.start(worker)
        stamps = rig.stamps()
        return count / (stamps[count - 1] - stamps[0])


def rows_per_second(system, count):
    """Jobs that each insert one row exactly once, from the first row of a backlog to its last."""
    with postgres(is_durable=True) as found:
        url = f"postgresql+psycopg://test@127.0.0.1:{found['PGPORT']}/postgres"
        with (
            Rig(system, environment={"BENCH_DATABASE_URL": url}) as rig,
            psycopg.connect(url.replace("+psycopg", ""), autocommit=True) as database,
        ):
            database.execute(ledger.CREATE)
            rig.call("enqueue", count)
            for command in rig.get("WORKERS"):
                rig.start(command)

            def is_done():
                time.sleep(0.5)
                return database.execute("SELECT count(*) FROM ledger").fetchone()[0] >= count

            wait_for(is_done, 600)
            totals = "SELECT count(*), count(DISTINCT number), max(at) - min(at) FROM ledger"
            rows, numbers, took = database.execute(totals).fetchone()
            assert rows == numbers == count
            return count / took.total_seconds()


def naps(system, kind, seconds, at_once, count):
    """Jobs that only wait, on one process. The rate is from the first's start to the last's end."""
    environment = {"BENCH_NAP_SECONDS": str(seconds), "BENCH_AT_ONCE": str(at_once)}
    with Rig(system, stamped=[0, count - 1], environment=environment) as rig:
        rig.call("enqueue_naps", count, kind)
        cpu_before, clients_before = rig.cpu_seconds(), rig.clients()
        worker = psutil.Process(rig.start(rig.get("NAP_WORKER")).pid)
        most_resident = most_clients = 0

        def sample():
            nonlocal most_resident, most_clients
            resident = sum(each.memory_info().rss for each in (worker, *worker.children(True)))
            most_resident = max(most_resident, resident)
            most_clients = max(most_clients, rig.clients())

        stamps = rig.stamps(meanwhile=sample)
        time.sleep(seconds + 0.2)
        return {
            "/s": count / (stamps[count - 1] + seconds - stamps[0]),
            "MB": most_resident / 1e6,
            "connections": most_clients - clients_before,
            "Redis µs a job": 1e6 * (rig.cpu_seconds() - cpu_before) / count,
        }


def bytes_per_ended_job(system, how, count=20_000):
    with Rig(system, stamped=[count - 1]) as rig:
        rig.call(how, 0)
        before = rig.memory()
        rig.call(how, count)
        worker = rig.start(rig.get("WORKER"))
        rig.stamps()
        worker.terminate()
        return (rig.memory() - before) / count


def idle_latency_ms(system):
    """From calling enqueue to the job's first line; the median of 100."""
    with Rig(system, stamped=range(100)) as rig:
        rig.start_idle_workers()
        called_at = {}
        for number in range(100):
            called_at[number] = rig.call("enqueue", 1, number)[1]
            time.sleep(0.02)
        return 1000 * statistics.median(at - called_at[n] for n, at in rig.stamps().items())


def first_submit_ms(system):
    """A new process imports its jobs and submits one."""
    with Rig(system) as rig:
        program, started = f"import {rig.module} as jobs; jobs.enqueue(1)", time.perf_counter()
        subprocess.run([sys.executable, "-c", program], env=rig.environment, check=True)
        return 1000 * (time.perf_counter() - started)
