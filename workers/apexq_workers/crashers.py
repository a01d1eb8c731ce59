"""How a worker finds the step that kills it.

When a worker dies, any of its steps may be the cause. One that has died with two workers is a
*suspect*, and runs beside ever fewer other steps. Only a death while it runs alone is blamed on it.
The worker's other work waits meanwhile, but only for a time that grows with each loss.
"""

from apexq.store.turns import Claim
from apexq.times import DAY, SECOND

_FROM_LOSSES = 2  # as `claims.needs_isolation` has it in the store
# Each further loss divides the suspects into so many groups. Halving them would take 14 deaths to
# find one step among 10,000, and each death costs a restart and a lease.
_GROUPS = 16


def is_suspect(claim: Claim) -> bool:
    return claim.losses >= _FROM_LOSSES


def most_at_once(claim: Claim, concurrency: int) -> int:
    """How many steps the worker may run while it runs this suspect, itself included."""
    return max(int(concurrency // _GROUPS ** (claim.losses - _FROM_LOSSES + 1)), 1)


def seconds_allowed(claim: Claim, lease: int) -> float:
    """For how many seconds a suspect waits for room, and then for how many it keeps that room."""
    return float(min(lease * 4 ** (claim.losses - _FROM_LOSSES), DAY) / SECOND)
