"""What Redis spends of its own time, which sets the ceiling however many workers there are."""

import time

from benchmarks.rig import Rig

STEPS = 20_000


def steps_that_redis_carries(worker, how="enqueue_many", count=60_000):
    """For each second of its CPU time, which includes the submits."""
    with Rig("apexq", stamped=[count - 1], environment={"BENCH_AT_ONCE": "1000"}) as rig:
        before = rig.cpu_seconds()
        rig.call(how, count)
        rig.start(rig.get(worker))
        rig.stamps()
        return count / (rig.cpu_seconds() - before)


def redis_microseconds(tenants=0, parked=0):
    with Rig("apexq_claims") as rig:
        rig.call("park", parked)
        rig.call("enqueue_for_tenants", STEPS, tenants)
        rig.call("exchange", 1000)  # the throttled lines are met, and parked
        before = rig.cpu_seconds()
        rig.call("exchange", STEPS - 2000)
        return 1e6 * (rig.cpu_seconds() - before) / (STEPS - 2000)


def redis_microseconds_with_plans(tenants):
    """Every tenant has work throughout, and must get its share."""
    rounds = 30_000 // (3 * tenants)
    with Rig("apexq_claims") as rig:
        rig.call("enqueue_for_plans", tenants, 2 * rounds)
        before = rig.cpu_seconds()
        assert rig.call("worst_share", tenants, rounds)[0] <= 5
        return 1e6 * (rig.cpu_seconds() - before) / 30_000


def idle_redis_microseconds(waiting):
    """For each second in which a beat and a worker have nothing to do."""
    with Rig("apexq_claims") as rig:
        rig.call("wait_for_signals", waiting)
        rig.start(rig.get("BEAT"))
        rig.start_idle_workers()
        time.sleep(4)
        before = rig.cpu_seconds()
        time.sleep(20)
        return 1e6 * (rig.cpu_seconds() - before) / 20
