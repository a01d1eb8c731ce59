"""Limits on how often, and how many at once, the steps of some jobs may run."""

from dataclasses import dataclass

from apexq import names
from apexq.errors import InvalidJob
from apexq.times import parse_rate


@dataclass(frozen=True)
class Throttle:
    """Limits the steps of all jobs that name it, across all workers.

    rate:        such as "10/s": no window of that length has more starts
    concurrency: how many may run at once
    per_tenant:  each tenant has these limits to itself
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
