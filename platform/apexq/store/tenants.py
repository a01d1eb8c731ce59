"""Tenants' plans, and the figures that go with them."""

from collections.abc import Iterator, Mapping

from apexq.records import TenantRecord
from apexq.store.audit import Entry
from apexq.store.connection import Connection, Reply


class TenantStore:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def change(
        self,
        tenant: str,
        changes: Mapping[str, object],
        audit: Entry,
        known_throttles: Mapping[str, bool] = {},
    ) -> None:
        """`changes` has parts of a Plan of plans.lua. False puts a part back to its default."""
        self._connection.transition(
            "plan", tenant=tenant, changes=changes, known_throttles=known_throttles, audit=audit
        )

    def get(self, tenant: str) -> TenantRecord:
        return _record(self._connection.query("tenants", tenant=tenant)["tenants"][0])

    def with_plans(self, after: str) -> Iterator[TenantRecord]:
        while page := self._connection.query("tenants", after=after)["tenants"]:
            yield from map(_record, page)
            after = page[-1]["name"]


def _record(tenant: Reply) -> TenantRecord:
    plan = tenant["plan"]
    return TenantRecord(
        name=tenant["name"],
        weight=plan.get("weight", 1),
        daily_executions=tenant.get("limit"),
        throttles={name: _override(each) for name, each in plan.get("throttles", {}).items()},
        paused="is_paused" in plan,
        used=tenant["used"],
        waiting=tenant["waiting"],
    )


def _override(stored: Reply) -> dict[str, int | str]:
    given = {"rate": stored.get("rate_as_given"), "concurrency": stored.get("concurrency")}
    return {name: value for name, value in given.items() if value is not None}
