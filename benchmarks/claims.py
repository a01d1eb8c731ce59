"""What Redis spends on a claim and its commit, with many tenants or parked steps and with none."""

from benchmarks.rig import Rig

STEPS = 20_000


def redis_microseconds(tenants=0, parked=0):
    with Rig("apexq_claims") as rig:
        rig.call("park", parked)
        rig.call("enqueue_for_tenants", STEPS, tenants)
        rig.call("exchange", 1000)  # the throttled lines are met, and parked
        before = rig.cpu_seconds()
        rig.call("exchange", STEPS - 2000)
        return 1e6 * (rig.cpu_seconds() - before) / (STEPS - 2000)
