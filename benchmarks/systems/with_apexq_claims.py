"""Apart from with_apexq.py, which the first release must be able to import for an upgrade."""

import os
from collections import Counter

from apexq import Throttle, WaitFor
from benchmarks.systems.with_apexq import BEAT, WORKER, Work, app, enqueue_many  # noqa: F401


@app.job(throttle=Throttle("closed", rate="1/d"))
class Parked(Work):
    pass


def park(count):
    enqueue_many(count, Parked)


def enqueue_for_tenants(count, tenants):
    with_each = count // (tenants or count // 1000)
    for number in range(count // with_each):
        app.enqueue_many([Work(number=-1)] * with_each, tenant=number if tenants else None)


def enqueue_for_plans(tenants, rounds):
    """The weights are 1 to 5, and each tenant has work for so many of its turns."""
    for number in range(tenants):
        app.tenants.set(number, weight=(weight := 1 + number % 5))
        for _ in range(max(rounds // 1000, 1)):
            app.enqueue_many([Work(number=-1)] * weight * min(rounds, 1000), tenant=number)


def worst_share(tenants, rounds):
    """By how many percent the tenant that fares worst or best is off its share."""
    started = Counter(tenants_of(3 * tenants * rounds))
    shares = (started[str(number)] / rounds / (1 + number % 5) for number in range(tenants))
    return 100 * max(abs(share - 1) for share in shares)


def wait_for_signals(count):
    for first in range(0, count, 1000):
        app.enqueue_many(WaitFor(f"go:{first + each}", timeout="3d") for each in range(1000))


def exchange(steps):
    return sum(1 for _ in tenants_of(steps))


def tenants_of(steps):
    """Takes the steps as a worker's turn would, without running them."""
    token, outcomes = os.urandom(12).hex(), []
    for serial in range(steps + 1):
        published, take = app.registry.published, int(serial < steps)
        reply = app.store.turns.exchange(
            token, serial, "queueable", published, 60_000, outcomes, take
        )
        assert len(reply.claims) == take
        yield from (claim.tenant for claim in reply.claims)
        outcomes = [{"step": claim.step_id, "outcome": "success"} for claim in reply.claims]
