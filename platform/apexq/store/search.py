"""Finding jobs, and acting on all that are found. Each call to Redis does one page."""

import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from apexq.errors import ApexqError
from apexq.records import FailureGroup, JobRecord
from apexq.store.audit import entry
from apexq.store.connection import Connection
from apexq.store.jobs import JobStore
from apexq.store.refusals import error_for
from apexq.times import to_datetime

Action = Literal["retry", "abort"]
END_OF_ORDERS = 2**62


@dataclass(frozen=True)
class Query:
    """A Filter of search.lua, and the orders that the jobs lie between."""

    filter: dict[str, Any]
    above: int = 0
    below: int = END_OF_ORDERS
    oldest_first: bool = False

    def beyond(self, order: int) -> "Query":
        if self.oldest_first:
            return replace(self, above=max(order, self.above))
        return replace(self, below=min(order, self.below))

    @property
    def arguments(self) -> dict[str, Any]:
        orders = {"above": str(self.above), "below": str(self.below)}  # too long for Lua's JSON
        return {"filter": self.filter, "range": {**orders, "oldest_first": self.oldest_first}}


class Moment(NamedTuple):
    """`has_later` if a clock that was ahead has left jobs whose order and times lie beyond it."""

    next_order: int
    time: int
    has_later: bool


class Found(NamedTuple):
    """`rest` is the order from which to go on, if there may be more."""

    by_order: dict[int, JobRecord]
    rest: int | None


class Tally(NamedTuple):
    """`why` is the reason for which the latest job was left as it is, if any was."""

    done: int
    why: ApexqError | None


class SearchStore:
    def __init__(self, connection: Connection, jobs: JobStore) -> None:
        self._connection, self._jobs = connection, jobs

    def order(self, job_id: str) -> int:
        return int(self._connection.query("order", id=job_id)["order"])

    def moment(self) -> Moment:
        reply = self._connection.query("order")
        return Moment(int(reply["order"]), reply["now"], reply["has_later"])

    def jobs(self, query: Query) -> Iterator[JobRecord]:
        for found, _ in self._pages(query, count=50):
            yield from (self._jobs.record(job) for job, _ in found)

    def some(self, query: Query, count: int, seconds: float) -> Found:
        """Fewer, if it takes longer than that to find them."""
        by_order, deadline = dict[int, JobRecord](), time.monotonic() + seconds
        for found, rest in self._pages(query, count=count + 1):
            for job, order in found:
                if len(by_order) == count:
                    return Found(by_order, next(reversed(by_order)))
                by_order[int(order)] = self._jobs.record(job)
            if time.monotonic() > deadline:
                return Found(by_order, rest)
        return Found(by_order, None)

    def count(self, query: Query) -> int:
        total = 0
        while "rest" in (reply := self._connection.query("job_count", **query.arguments)):
            total, query = total + reply["count"], query.beyond(int(reply["rest"]))
        return int(total + reply["count"])

    def act(self, action: Action, query: Query, request: str, failures: int) -> Iterator[Tally]:
        """Yields the tally so far after each page."""
        tally = Tally(0, None)
        how = {"action": action, "request": request, "failures": failures or None}
        audit = entry(action, "jobs", detail=_in_words(query.filter))
        for found, _ in self._pages(query, count=200, ids_only=True):
            ids = [job_id for job_id, _ in found]
            while ids:
                reply = self._connection.transition(
                    "act_on_many", ids=ids, filter=query.filter, audit=audit, **how
                )
                why = error_for(reply["why"]) if "why" in reply else tally.why
                ids, tally = ids[reply["seen"] :], Tally(tally.done + reply["done"], why)
                yield tally

    def job_names(self) -> list[str]:
        return list(self._connection.query("job_names")["names"])

    def failures(self) -> tuple[int, list[FailureGroup]]:
        """How many groups there are, and the most recent ones, by name."""
        reply = self._connection.query("failures")
        groups = [
            FailureGroup(latest_at=to_datetime(each.pop("at")), **each) for each in reply["groups"]
        ]
        return reply["total"], sorted(groups, key=lambda group: (group.name, group.error_type))

    def _pages(self, query: Query, **how: object) -> Iterator[tuple[list[Any], int | None]]:
        while "rest" in (reply := self._connection.query("job_list", **query.arguments, **how)):
            yield reply["found"], int(reply["rest"])
            query = query.beyond(int(reply["rest"]))
        yield reply["found"], None


def _in_words(filter: Mapping[str, Any]) -> str:
    named = {name: value for name, value in filter.items() if isinstance(value, str)}
    parts = [f"{name} {value}" for name, value in named.items()]
    if "created" in filter:
        parts.append("within a range of times")
    return ", ".join([*parts, " or ".join(filter.get("statuses", ()))])
