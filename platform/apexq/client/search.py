"""The filters by which jobs are listed, counted, retried and aborted."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from typing import TypedDict
from uuid import UUID

from apexq import names
from apexq.client.scope import failures_in_a_row
from apexq.errors import InvalidJob, LimitExceeded, did_you_mean
from apexq.jobs.context import reason_to_give_up
from apexq.records import JobRecord, JobStatus
from apexq.store import Store
from apexq.store.search import END_OF_ORDERS, Action, Found, Moment, Query, Tally
from apexq.times import SECOND, instant_ms

_WITH_ERRORS = "CompletedWithErrors"
_ALL = {*JobStatus, _WITH_ERRORS}
_NOT_OK = {_WITH_ERRORS, JobStatus.FAILED, JobStatus.ABORTED}
_OPEN = {status for status in JobStatus if not status.is_final}
_TEXTS = {
    "name": "name",
    "trigger_id": "trigger",
    "trigger": "trigger_name",
    "parent_id": "parent",
    "tag": "tag",
    "queue": "queue",
    "error_type": "error_type",
}


class MoreFilters(TypedDict, total=False):
    tag: str | None
    """Jobs that have this tag."""
    tenant: str | int | UUID | None
    """Jobs of this tenant."""
    queue: str | None
    """Jobs in this queue. It is the only filter without an index, so it can be slow."""
    error_type: str | None
    """Jobs whose record has this `error_type`, such as `"TimeoutError"`."""
    trigger: str | None
    """Jobs of the trigger with this name, and of any trigger that it replaced."""


class Filters(MoreFilters, total=False):
    status: str | Iterable[str] | None
    """Jobs with this `JobStatus`, or with any of several. Text such as `"failed"` works too."""
    name: str | None
    """Jobs with this name."""
    trigger_id: str | None
    """Jobs that the trigger with this id fired, and the jobs that those led to."""
    parent_id: str | None
    """The children of the job with this id."""
    since: datetime | None
    """Jobs that were created at this time or later."""
    until: datetime | None
    """Jobs that were created up to this time."""
    ok: bool | None
    """True picks the jobs that ended ok. False picks those that ended in any other way."""


@dataclass(frozen=True)
class Search:
    _store: Store
    _query: Query
    is_filtered: bool
    _ended_by: int | None = None  # not in the query, where it would keep a count from being quick

    @classmethod
    def of(cls, store: Store, filters: Filters) -> "Search":
        for unknown in filters.keys() - Filters.__annotations__:
            hint = did_you_mean(unknown, Filters.__annotations__)
            raise InvalidJob(f"There is no filter {unknown!r}.{hint}")
        return cls(store, _query(filters), any(each is not None for each in filters.values()))

    def below(self, order: int) -> "Search":
        return replace(self, _query=replace(self._query, below=min(order, self._query.below)))

    def among(self, statuses: Iterable[str]) -> "Search":
        before = self._query.filter.get("statuses", _ALL)
        return self._with(statuses={each: True for each in statuses if each in before})

    def for_action(self, action: Action, as_of: Moment | None = None) -> "Search":
        """The jobs to which it applied at that moment, or does now."""
        if not self.is_filtered:
            raise InvalidJob(
                f"No filter was given, which would {action} every job; expected at least one, "
                f"such as a name, a tag or a status."
            )
        as_of = as_of or self._store.search.moment()
        if as_of.has_later:
            search = self._with(not_since=str(as_of.next_order))
        else:
            search = replace(self.below(as_of.next_order), _ended_by=as_of.time)
        if action == "abort" and "name" not in self._query.filter:
            search = search._with(no_hooks=True)  # they clear up after the others
        return search.among(_NOT_OK if action == "retry" else _OPEN)

    def __iter__(self) -> Iterator[JobRecord]:
        return self._store.search.jobs(self._query)

    def page(self, count: int, seconds: float, above: int | None = None) -> Found:
        """The newest; or, oldest first, those just above an order."""
        query = replace(self._query, oldest_first=True).beyond(above) if above else self._query
        return self._store.search.some(query, count, seconds)

    def count(self) -> int:
        return self._store.search.count(self._query)

    def act(self, action: Action) -> Iterator[Tally]:
        """Retries go oldest first, as the work came. Aborts go newest first, so that none lets a
        later job of a chain or of the flex queue start.
        """
        failures = failures_to_pass_on() if action == "retry" else 0
        search = self._with(ended_by=self._ended_by) if self._ended_by else self
        query = replace(search._query, oldest_first=action == "retry")
        return self._store.search.act(action, query, names.new_id(action), failures)

    def act_and_tally(self, action: Action) -> Tally:
        *_, last = Tally(0, None), *self.act(action)
        return last

    def _with(self, **parts: object) -> "Search":
        return replace(self, _query=replace(self._query, filter=self._query.filter | parts))


def failures_to_pass_on() -> int:
    """For a retry that a finalizer or an error handler asks for."""
    if reason := reason_to_give_up(failures := failures_in_a_row()):
        raise LimitExceeded(reason)
    return failures


def _query(filters: Filters) -> Query:
    filter: dict[str, object] = {
        _TEXTS[name]: names.label(value, name)  # type: ignore[arg-type]
        for name, value in filters.items()
        if name in _TEXTS and value is not None
    }
    if "tag" in filter:
        filter["tag"] = str(filter["tag"]).strip()
    if (tenant := filters.get("tenant")) is not None:
        filter["tenant"] = names.tenant(tenant)
    if (statuses := _statuses(filters.get("status"), filters.get("ok"))) != _ALL:
        filter["statuses"] = dict.fromkeys(statuses, True)
    since, until = filters.get("since"), filters.get("until")
    if since is None and until is None:
        return Query(filter)
    first = 0 if since is None else instant_ms(since, "since")
    last = END_OF_ORDERS // 1000 if until is None else instant_ms(until, "until")
    # A job's order is its time of creation, or slightly more when many are made at once.
    return Query(filter | {"created": [first, last]}, first * 1000 - 1, (last + SECOND) * 1000)


def _statuses(status: str | Iterable[str] | None, ok: bool | None) -> set[str]:
    if ok not in (None, True, False):
        raise InvalidJob(f"ok is {ok!r:.40}; expected True or False.")
    wanted = JobStatus if status is None else [status] if isinstance(status, str) else status
    statuses: set[str] = {_status(each) for each in wanted}
    if JobStatus.COMPLETED in statuses:
        statuses.add(_WITH_ERRORS)
    return statuses if ok is None else statuses & ({JobStatus.COMPLETED} if ok else _NOT_OK)


def _status(word: str) -> JobStatus:
    try:
        return JobStatus(str(word).capitalize())
    except ValueError:
        words = [status.value for status in JobStatus]
        hint = did_you_mean(str(word), words)
        raise InvalidJob(f"status is {word!r}; expected one of {', '.join(words)}.{hint}") from None
