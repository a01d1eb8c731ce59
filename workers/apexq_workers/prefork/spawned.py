"""For pool processes that are spawned, as on macOS. They inherit nothing but Celery's settings."""

import atexit
import importlib
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

import billiard
from celery import Celery, current_app, signals

from apexq import App, InvalidSettings
from apexq_workers import log_format
from apexq_workers.prefork import pool_process
from apexq_workers.prefork.pool_turn import TurnTaker
from apexq_workers.prefork.table import TurnTable

_SETTING = "apexq_spawned"
_SECONDS_TO_START = 60  # Celery allows 4, which is for a fork


def is_the_way_of(worker: Any) -> bool:
    chosen = worker.app.conf.get("worker_pool_start_method")
    return chosen == "spawn" or billiard.get_start_method() != "fork"


def arrange(app: App, worker: Any) -> TurnTable:
    """In the worker's parent. Returns the table that its pool will share."""
    # A module joins the end of sys.modules once it has run, so the outermost comes last.
    others = (name for name in reversed(list(sys.modules)) if name.split(".")[0] != "celery")
    holders = [name for name in others if _app_in(name, app.name) is app]
    if not holders:
        raise InvalidSettings(
            f"The App {app.name!r} is in no module's variables, so the pool's processes, which are "
            f"spawned, cannot import it. Assign it, or its .celery, to a name in a module."
        )
    descriptor, path = tempfile.mkstemp(prefix="apexq-turns-")
    os.close(descriptor)
    atexit.register(os.unlink, path)
    conf, modules = worker.app.conf, list(dict.fromkeys([*holders, *app.registry.modules]))
    conf[_SETTING] = [app.name, modules, path, worker.hostname]
    conf.include = (*conf.include, __name__)
    conf.worker_proc_alive_timeout = max(conf.worker_proc_alive_timeout, _SECONDS_TO_START)
    return TurnTable(Path(path))


@signals.worker_process_init.connect
def _set_up(**_: object) -> None:
    celery: Any = current_app._get_current_object()  # type: ignore[attr-defined]
    if _SETTING not in celery.conf:
        return
    name, modules, path, hostname = celery.conf[_SETTING]
    for module in modules:
        importlib.import_module(module)
    app = next(filter(None, (_app_in(module, name) for module in modules)))
    TurnTaker.current = TurnTaker(app, TurnTable(Path(path)), hostname)
    log_format.install()
    pool_process.prepare()


def _app_in(module: str, name: str) -> App | None:
    for value in list(getattr(sys.modules[module], "__dict__", {}).values()):
        # Not `isinstance`, which would wake lazy objects such as Django's settings.
        found = vars(value).get("apexq") if issubclass(type(value), Celery) else value
        if issubclass(type(found), App) and isinstance(found, App) and found.name == name:
            return found
    return None
