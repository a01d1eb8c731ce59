"""Finds Django where a program uses it, without importing it where it does not."""

import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib.util import find_spec
from typing import Any


def set_up() -> None:
    if os.environ.get("DJANGO_SETTINGS_MODULE") and find_spec("django"):
        import django
        from django.apps import apps

        if not apps.loading:
            django.setup()


def close_connections(only_broken: bool) -> None:
    """On this thread, as at the end of a request. Otherwise one broken connection would stay."""
    db, conf = sys.modules.get("django.db"), sys.modules.get("django.conf")
    if db and conf and conf.settings.configured:
        for connection in db.connections.all(initialized_only=True):
            if not connection.in_atomic_block and (connection.errors_occurred or not only_broken):
                with suppress(db.Error):
                    connection.close_if_unusable_or_obsolete()


def databases(app: str, middleware: Sequence[object]) -> list[Any]:
    """An adapter for each of Django's databases, if the program uses "apexq.django"."""
    atomic = sys.modules.get("apexq.django.atomic")
    has_atomic_steps = atomic is not None and atomic.atomic_step in middleware
    if not (has_atomic_steps or "apexq.django.models" in sys.modules):
        return []
    adapter = sys.modules["apexq.django.adapter"]
    aliases = dict.fromkeys([adapter.main_alias(), *adapter.aliases()])
    return [
        adapter.AliasAdapter(app, alias, has_atomic_steps)
        for alias in filter(adapter.is_configured, aliases)
    ]
