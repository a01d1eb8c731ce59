"""`app.tenants`: each tenant's share, quota and throttles."""

from collections.abc import Callable, Iterator, Mapping
from typing import Literal, TypedDict, Unpack
from uuid import UUID

from apexq import names
from apexq.errors import InvalidJob, did_you_mean
from apexq.jobs.registry import Registry
from apexq.records import TenantRecord
from apexq.store import Store
from apexq.store.audit import entry
from apexq.times import parse_rate

Tenant = str | int | UUID
Override = Mapping[str, int | str | None]

MOST_WEIGHT = 1000


class Plan(TypedDict, total=False):
    """The parts of a tenant's plan. `None` puts a part back to its default."""

    weight: int | None
    """How many steps the tenant starts in each of its turns, from 1 to 1,000. The default is 1.

    An idle tenant saves up no turns.
    """
    daily_executions: int | Literal["unlimited"] | None
    """How many steps the tenant may start in 24 hours, or `"unlimited"`.

    The default is `limits.tenant_daily_executions`. The app's own quota applies too. The tenant's
    quota also holds back the runs of its schedules. A batch that could never fit in it fails.
    """
    throttles: Mapping[str, Override | None] | None
    """The tenant's own limits, for throttles that have `per_tenant=True`.

    Write them as `{"crm-api": {"rate": "100/s", "concurrency": 5}}`. Only the limits that you name
    change. `"unlimited"` lifts one, and `None` restores the throttle's own.
    """


class Tenants:
    """The calls of `app.tenants`."""

    def __init__(self, store: Callable[[], Store], registry: Registry) -> None:
        self._store, self._registry = store, registry

    def set(self, tenant: Tenant, **plan: Unpack[Plan]) -> None:
        """Change parts of a tenant's plan. The change applies to jobs that are waiting too.

        Args:
            tenant: The tenant.
            **plan: The parts to change. `None` puts a part back to its default.

        Raises:
            InvalidJob: A part is not valid, or names a throttle that all tenants share.
            NotFound: No throttle has that name.
        """
        _require_keys(plan, "A plan", tuple(Plan.__annotations__))
        changes: dict[str, object] = dict.fromkeys(plan, False)
        if (weight := plan.get("weight")) is not None:
            changes["weight"] = names.whole_number(weight, "weight", 1, MOST_WEIGHT) > 1 and weight
        if (quota := plan.get("daily_executions")) is not None:
            changes["daily_executions"] = _limit(quota, "daily_executions", 0)
        if (throttles := plan.get("throttles")) is not None:
            changes["throttles"] = _overrides(throttles)
        known = {name: each.per_tenant for name, each in self._registry.throttles.items()}
        name, detail = names.tenant(tenant), ", ".join(f"{k}={v!r}" for k, v in plan.items())
        self._store().tenants.change(name, changes, entry("plan", "tenant", name, detail), known)

    def get(self, tenant: Tenant) -> TenantRecord:
        """Return a tenant's `TenantRecord`. A tenant without a plan has the defaults.

        Args:
            tenant: The tenant.
        """
        return self._store().tenants.get(names.tenant(tenant))

    def reset(self, tenant: Tenant) -> None:
        """Put a tenant's whole plan back to the defaults. A pause stays.

        Args:
            tenant: The tenant.
        """
        self.set(tenant, weight=None, daily_executions=None, throttles=None)

    def list(self, after: str = "") -> Iterator[TenantRecord]:
        """Iterate over the tenants that have a plan or are paused, in the order of their names.

        Args:
            after: Begin after the tenant with this name.
        """
        return self._store().tenants.with_plans(after)


def _require_keys(given: object, what: str, known: tuple[str, ...]) -> None:
    expected = f"any of {', '.join(known)}"
    if not isinstance(given, Mapping):
        raise InvalidJob(f"{what} is {given!r:.80}; expected a dict with {expected}.")
    for name in given.keys() - known:
        hint = did_you_mean(str(name), known)
        raise InvalidJob(f"{what} has no part {name!r:.80}; expected {expected}.{hint}")


def _limit(value: int | str, what: str, lowest: int) -> int | str:
    if value != "unlimited" and not (type(value) is int and lowest <= value < 10**14):
        raise InvalidJob(f"{what} is {value!r:.80}; expected {lowest} or more, or 'unlimited'.")
    return value


def _overrides(throttles: Mapping[str, Override | None]) -> dict[str, object]:
    if not isinstance(throttles, Mapping):
        raise InvalidJob(
            f"throttles is {throttles!r:.80}; expected a dict such as {{'api': {{'rate': '9/s'}}}}."
        )
    return {
        names.identifier(name, "A throttle's name"): each is not None and _override(name, each)
        for name, each in throttles.items()
    }


def _override(name: str, given: Override) -> dict[str, object]:
    _require_keys(given, f"The override of {name}", ("rate", "concurrency"))
    changes: dict[str, object] = dict.fromkeys(given, False)
    if (concurrency := given.get("concurrency")) is not None:
        changes["concurrency"] = _limit(concurrency, f"The concurrency of {name}", 1)
    if "rate" in given:
        rate = given["rate"]
        changes |= {"rate": rate or False, "rate_as_given": rate or False, "window": False}
        if rate not in (None, "unlimited"):
            changes["rate"], changes["window"] = parse_rate(rate, f"The rate of {name}")
    return changes
