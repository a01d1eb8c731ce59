"""Limits on how often, and how many at once, the steps of some jobs may run."""

from dataclasses import dataclass

from apexq import names
from apexq.errors import InvalidJob
from apexq.times import parse_rate


@dataclass(frozen=True)
class Throttle:
    """A limit on the steps of all the jobs that name it, across all workers.

    A step that waits for a throttle takes up no worker. A batch's `start` and `finish` count as
    steps, but a finalizer does not.

    - If a job names several throttles, a step passes all of them at once or none. A permit is kept
      for a step that has twice missed its turn.
    - Queues take turns at a shared throttle, whatever their jobs' priorities.
    - A lost worker's permits come back. If it was only cut off, its steps may still be running.
    - During a deploy, the newest worker's throttles apply to all workers.
    - After you make a rate stricter, it counts only the starts that the looser rate still
      remembered.

    Args:
        name: The throttle's name, by which settings and tenants' plans refer to it.
        rate: The most steps that may start in any window of some length, such as `"10/s"` or
            `"100/15m"`. The number may be up to 1,000,000.
        concurrency: The most steps that may run at once.
        per_tenant: True gives each tenant these limits to itself. Jobs without a tenant share one
            allowance.

    Raises:
        InvalidJob: An argument is not valid.
    """

    name: str
    rate: str | None = None
    concurrency: int | None = None
    per_tenant: bool = False

    def __post_init__(self) -> None:
        names.identifier(self.name, "A throttle's name")
        if not isinstance(self.per_tenant, bool):
            raise InvalidJob(f"per_tenant is {self.per_tenant!r:.80}; expected True or False.")
        if self.rate is not None:
            parse_rate(self.rate, f"The rate of {self.name}")
        if self.concurrency is not None:
            names.whole_number(self.concurrency, f"The concurrency of {self.name}", 1)

    @property
    def rule(self) -> dict[str, int]:
        """As the store takes it: the Rule of throttles/limits.lua."""
        rule: dict[str, int] = {"per_tenant": self.per_tenant}
        if self.rate is not None:
            rule["rate"], rule["window"] = parse_rate(self.rate, "rate")
        if self.concurrency is not None:
            rule["concurrency"] = self.concurrency
        return rule


def require_throttle(value: object, what: str) -> Throttle:
    if not isinstance(value, Throttle):
        raise InvalidJob(
            f"{what} is {value!r:.80}; expected a Throttle, such as Throttle('crm', rate='10/s')."
        )
    return value
