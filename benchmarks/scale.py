"""apexq alone, at one size and at ten times that. Each gives figures that should stay flat."""

import time

from benchmarks.measures import schedule_at_one_second, seconds_until_queued
from benchmarks.rig import Rig
from tests.support.waiting import wait_for


def start_standby(rig):
    """Returns a function that counts how often this beat has taken the lock from the first."""
    wait_for(lambda: rig.call("has_active_beat")[0])
    standby = rig.start([*rig.get("APEXQ"), "beat"])
    wait_for(lambda: "beat: Starting" in standby.log)
    return lambda: standby.log.count("event=lock.acquired")


def triggers(count):
    with Rig("apexq") as rig:
        before = rig.memory()
        due, _ = schedule_at_one_second(rig, count, varied=True)
        stored = rig.memory() - before
        locks_lost = start_standby(rig)
        seconds = seconds_until_queued(rig, count, due)
        return {
            "µs per fire": 1e6 * seconds / count,
            "bytes per trigger": stored / count,
            "locks lost": locks_lost(),
            "slowest script, ms": rig.slowest_script_ms(),
        }


def records(count):
    with Rig("apexq") as rig:
        rig.start_idle_workers()
        before, cpu = rig.memory(), rig.cpu_seconds()
        seconds = rig.call("run_batch", count, 2)[2]
        return {
            "µs per record": 1e6 * seconds / count,
            "peak bytes per record": (rig.redis.info("memory")["used_memory_peak"] - before)
            / count,
            "Redis µs per chunk": 1e6 * (rig.cpu_seconds() - cpu) / (count / 200),
            "slowest script, ms": rig.slowest_script_ms(),
        }


def backlog(count, how="enqueue_many"):
    with Rig("apexq", stamped=[0, count - 1]) as rig:
        before = rig.memory()
        submitting = rig.call(how, count)[2]
        stored = rig.memory() - before
        rig.start(rig.get("BEAT"))
        locks_lost = start_standby(rig)
        rig.start(rig.get("WORKER"))
        stamps = rig.stamps()
        return {
            "µs per submit": 1e6 * submitting / count,
            "µs per job": 1e6 * (stamps[count - 1] - stamps[0]) / count,
            "bytes per waiting job": stored / count,
            "locks lost": locks_lost(),
            "slowest script, ms": rig.slowest_script_ms(),
        }


def upkeep(count):
    def microseconds(rig, *command):
        started = time.perf_counter()
        process = rig.start([*rig.get("APEXQ"), *command])
        process.wait(1200)
        took = time.perf_counter() - started
        assert rig.call("backlog")[0] == count, process.log
        return 1e6 * took / count

    with Rig("apexq") as old, Rig("apexq") as new:
        old.call("enqueue_many", count)
        old.redis.slowlog_reset()
        old.redis.delete("apexq:bench:backlog")  # so that only a repair can give the right count
        old_url = old.environment["BENCH_REDIS_URL"]
        return {
            "µs per job in `doctor --repair`": microseconds(old, "doctor", "--repair"),
            "µs per job in `apexq move`": microseconds(new, "move", "--from", old_url),
            "slowest script, ms": max(old.slowest_script_ms(), new.slowest_script_ms()),
        }
