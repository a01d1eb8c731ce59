"""Apart from with_apexq.py, which the first release must be able to import for an upgrade."""

import os

from apexq import Throttle
from benchmarks.systems.with_apexq import Work, app, enqueue_many


@app.job(throttle=Throttle("closed", rate="1/d"))
class Parked(Work):
    pass


def park(count):
    enqueue_many(count, Parked)


def enqueue_for_tenants(count, tenants):
    with_each = count // (tenants or count // 1000)
    for number in range(count // with_each):
        app.enqueue_many([Work(number=-1)] * with_each, tenant=number if tenants else None)


def exchange(steps):
    """As a worker's turn would, without running them."""
    token, outcomes = os.urandom(12).hex(), []
    for serial in range(steps + 1):
        published, take = app.registry.published, int(serial < steps)
        reply = app.store.turns.exchange(
            token, serial, "queueable", published, 60_000, outcomes, take
        )
        assert len(reply.claims) == take
        outcomes = [{"step": claim.step_id, "outcome": "success"} for claim in reply.claims]
