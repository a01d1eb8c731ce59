"""Brings the store to this release's format, and repairs its indexes.

Every beat and worker helps with an upgrade before it does anything else.
"""

import logging
import time
from collections.abc import Mapping, Sequence
from typing import Any

from kombu.exceptions import OperationalError

from apexq.app import App
from apexq.errors import StoreUnavailable, UpgradePending
from apexq.logs import EventLog
from apexq.store.connection import running_steps

log = EventLog("apexq.store")


def is_store_ready(app: App) -> bool:
    """If it is not, does about a second's work towards that."""
    try:
        app.store.connection.check()
    except UpgradePending:
        _work_until(app, time.monotonic() + 1)
        return False
    return True


def repair(app: App) -> None:
    """Rebuild every index from the records. If this is interrupted, a beat finishes it."""
    app.store.upkeep.rebuild(app.settings.lease, repair=True)
    if app.store.connection.seed()["rebuilding"]:
        while "done" not in _do_page(app):
            pass
    app.store.connection.check()


def _do_page(app: App) -> Mapping[str, Any]:
    reply = app.store.upkeep.rebuild(app.settings.lease)
    if "dismiss" in reply:
        _dismiss(app, reply["dismiss"])
        return app.store.upkeep.rebuild(app.settings.lease, dismissed=True)
    return reply


def _work_until(app: App, deadline: float) -> None:
    while "done" not in (reply := _do_page(app)):
        if "running" in reply:
            time.sleep(0.1)
        if time.monotonic() > deadline:
            if "running" in reply:
                waiting = {"steps_of_old_workers": reply["running"], "steps": running_steps(reply)}
                log(logging.INFO, "upgrade.waiting", **waiting)
            else:
                log(logging.INFO, "upgrade.converting", phase=reply["phase"])
            return
    log(logging.INFO, "upgrade.done")


def _dismiss(app: App, queues_by_worker: Mapping[str, Sequence[str]]) -> None:
    """An old worker that is left running would take the messages that wake the new ones."""
    try:
        for queue in {queue for queues in queues_by_worker.values() for queue in queues}:
            app.celery.control.cancel_consumer(f"{app.name}.{queue}", [*queues_by_worker])
    except OperationalError as error:
        raise StoreUnavailable(f"Celery cannot reach its broker: {error}") from None
