"""Gives the command and the dashboard a store whose records lack the values of hidden fields.

Every page and command reads through `app.store`, so none of them has to hide anything itself.
"""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from apexq import App, JobError, JobRecord, JobType
from apexq.jobs.definitions import Definition
from apexq.jobs.hidden import HIDDEN, Secrets, names_of
from apexq.jobs.registry import Registry
from apexq.store import Connection
from apexq.store.connection import Reply
from apexq.store.jobs import JobStore
from apexq.store.search import SearchStore
from apexq.store.triggers import StoredTrigger, TriggerStore


@contextmanager
def hidden_fields(app: App) -> Iterator[None]:
    true, store = app.store, copy.copy(app.store)
    store.jobs = _Jobs(store.connection, app.registry)
    store.search = SearchStore(store.connection, store.jobs)
    store.triggers = _Triggers(store.connection, app.registry)
    app.store = store
    try:
        yield
    finally:
        app.store = true


def _shown(args: Any, definition: Definition | None) -> Any:
    """A job or a field that this code does not know may be hidden in the workers' code."""
    if not isinstance(args, dict):  # they are damaged
        return HIDDEN
    if not definition:
        return dict.fromkeys(args, HIDDEN)
    model = definition.model
    known = {key for name, field in model.model_fields.items() for key in names_of(name, field)}
    unknown = () if model.model_config.get("extra") == "allow" else args.keys() - known
    return {**definition.hidden_fields.mask(args), **dict.fromkeys(unknown, HIDDEN)}


class _Jobs(JobStore):
    def __init__(self, connection: Connection, registry: Registry) -> None:
        super().__init__(connection)
        self._registry = registry

    def record(self, job: Reply) -> JobRecord:
        record = super().record(job)
        if record.job_type is JobType.WAIT_FOR:  # no class declares its fields
            return record
        definition, result = self._registry.get(record.name), record.result
        if result is not None and not definition:
            result = HIDDEN
        elif result is not None and definition and definition.hides_something:
            texts = definition.hidden_fields.texts_in(record.args)
            result = Secrets(definition.hidden_names, texts).scrub(
                definition.hidden_result.mask(result)
            )
        return replace(record, args=_shown(record.args, definition), result=result)

    def errors(self, job_id: str, offset: int = 0) -> Iterator[JobError]:
        """The worker has already taken hidden values out of their messages and tracebacks."""
        for error in super().errors(job_id, offset):
            definition = self._registry.get(error.job)
            records = error.records and [
                definition.hidden_records.mask(record) if definition else HIDDEN
                for record in error.records
            ]
            yield replace(error, records=records)


class _Triggers(TriggerStore):
    def __init__(self, connection: Connection, registry: Registry) -> None:
        super().__init__(connection)
        self._registry = registry

    def read(self, view: Reply) -> StoredTrigger:
        trigger = super().read(view)
        args = _shown(trigger.record.args, self._registry.get(trigger.record.job_name))
        return replace(trigger, record=replace(trigger.record, args=args))
