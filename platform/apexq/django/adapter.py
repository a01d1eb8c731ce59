"""Each of Django's databases, as databases/adapter.py describes it."""

import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import UTC, datetime
from typing import Any

from django.db import (
    DEFAULT_DB_ALIAS,
    DatabaseError,
    IntegrityError,
    connections,
    router,
    transaction,
)
from django.db.models import Count, Min

from apexq.databases.adapter import OUTBOX, RECEIPTS, SHORT_LOCK_WAIT
from apexq.django.installed import model
from apexq.errors import InvalidSettings
from apexq.store.private_run import outbox_name

_MODELS = {OUTBOX: "Unsent", RECEIPTS: "Receipt"}


def name_of(alias: str) -> str:
    return f"django:{alias}"


def is_configured(alias: str) -> bool:
    """False for the empty `"default": {}` of a project that routes every model."""
    return not connections.settings[alias]["ENGINE"].endswith(".dummy")


def aliases() -> list[str]:
    """The databases that may have apexq's tables."""
    return [
        alias
        for alias, settings in connections.settings.items()
        if is_configured(alias)
        and not settings["TEST"]["MIRROR"]
        and router.allow_migrate_model(alias, model("Unsent"))
    ]


def main_alias() -> str:
    """The default database or, if that is empty, the one that the routers give apexq's tables."""
    if is_configured(DEFAULT_DB_ALIAS):
        return DEFAULT_DB_ALIAS
    routed = router.db_for_write(model("Unsent"))
    return routed if is_configured(routed) else next(iter(aliases()), routed)


def atomic_aliases() -> list[str]:
    """The databases that `atomic_step` covers."""
    is_routed = not is_configured(DEFAULT_DB_ALIAS)
    return [
        alias
        for alias, settings in connections.settings.items()
        if is_configured(alias)
        and (is_routed or alias == DEFAULT_DB_ALIAS or settings["ATOMIC_REQUESTS"])
    ]


class AliasAdapter:
    def __init__(self, app: str, alias: str, has_atomic_steps: bool) -> None:
        self.name, self._app, self._alias = name_of(alias), app, alias
        self._has_atomic_steps = has_atomic_steps

    def require_tables(self) -> None:
        if not (self._has_atomic_steps and self._alias in atomic_aliases()):
            return
        with self.tables() as tables:
            has_table = tables.exists(RECEIPTS)
        connection: Any = connections[self._alias]
        if connection.settings_dict["OPTIONS"].get("pool"):  # which must not outlive a fork
            connection.close_pool()
        if not has_table:
            raise InvalidSettings(
                f"atomic_step needs the table {RECEIPTS}, which the database {self._alias!r} "
                f"lacks. Run `python manage.py migrate apexq --database {self._alias}`, and see "
                f"that your routers allow the app 'apexq' there."
            )

    def on_loop(self, loop: object) -> AbstractContextManager[object]:
        return nullcontext()

    @contextmanager
    def tables(self) -> Iterator["AliasTables"]:
        connection = connections[self._alias]
        was_open = connection.connection is not None  # as in a test, which goes on to use it
        try:
            yield AliasTables(self._app, self._alias)
        finally:
            if not was_open:
                connection.close()


class AliasTables:
    def __init__(self, app: str, alias: str) -> None:
        self._app, self._alias = app, alias

    def is_writable(self, table: str) -> bool:
        return self.exists(table) and not self.is_read_only(table)

    def exists(self, table: str) -> bool:
        return table in connections[self._alias].introspection.table_names()

    def is_read_only(self, table: str) -> bool:
        try:
            with transaction.atomic(self._alias):
                self.rows(table).filter(pk=0).delete()
        except DatabaseError as error:
            return bool(re.search("read.?only", str(error), re.IGNORECASE))
        return False

    def unsent(self, after: int, limit: int) -> Sequence[tuple[int, str]]:
        rows = self.rows(OUTBOX).filter(pk__gt=after).order_by("pk")
        return list(rows.values_list("pk", "call")[:limit])

    def delete_unsent(self, ids: Sequence[int]) -> None:
        """A request waits for this, and the ORM would take twice as long."""
        with connections[self._alias].cursor() as cursor:
            cursor.execute(
                f"DELETE FROM {OUTBOX} WHERE id IN ({', '.join(['%s'] * len(ids))})", ids
            )

    def backlog(self) -> tuple[int, datetime | None]:
        found = self.rows(OUTBOX).aggregate(rows=Count("pk"), oldest=Min("created_at"))
        return found["rows"], found["oldest"] and found["oldest"].astimezone(UTC)

    def receipts(self, after: str, before: str, limit: int) -> Sequence[str]:
        rows = self.rows(RECEIPTS).filter(pk__gt=after, pk__lt=before).order_by("pk")
        return list(rows.values_list("pk", flat=True)[:limit])

    def delete_receipts(self, ids: Sequence[str]) -> None:
        self.rows(RECEIPTS).filter(pk__in=ids).delete()

    def insert_receipt(self, receipt: str) -> None:
        """In the transaction that is open. It skips the ORM, and so the project's signals."""
        with connections[self._alias].cursor() as cursor:
            statement = f"INSERT INTO {RECEIPTS} (id, app) VALUES (%s, %s)"
            cursor.execute(statement, (receipt, self._app))

    def has_committed(self, receipt: str) -> bool:
        connection = connections[self._alias]
        try:
            with transaction.atomic(self._alias):
                if statement := SHORT_LOCK_WAIT.get(connection.vendor):
                    connection.cursor().execute(statement)
                self.insert_receipt(receipt)
                transaction.set_rollback(True, self._alias)
        except IntegrityError:
            return True
        return False

    def rows(self, table: str) -> Any:
        """A queryset of the rows that belong to this app."""
        name = outbox_name(self._app) if table == OUTBOX else self._app
        return model(_MODELS[table]).objects.using(self._alias).filter(app=name)
