"""Brings the store to this release's format. Every beat and worker helps, before anything else."""

import logging
import time
from collections.abc import Mapping, Sequence
from typing import Any

from kombu.exceptions import OperationalError

from apexq.app import App
from apexq.errors import StoreUnavailable, UpgradePending
from apexq.logs import EventLog

log = EventLog("apexq.store")


def is_store_ready(app: App) -> bool:
    """If it is not, does about a second's work towards that."""
    try:
        app.store.connection.check()
    except UpgradePending:
        _work_until(app, time.monotonic() + 1)
        return False
    return True


def _work_until(app: App, deadline: float) -> None:
    def do_page(dismissed: bool = False) -> Mapping[str, Any]:
        return app.store.connection.setup("upgrade", lease=app.settings.lease, dismissed=dismissed)

    while "done" not in (reply := do_page()):
        if "dismiss" in reply:
            _dismiss(app, reply["dismiss"])
            do_page(dismissed=True)
        if "running" in reply:
            time.sleep(0.1)
        if time.monotonic() > deadline:
            if "running" in reply:
                log(logging.INFO, "upgrade.waiting", steps_of_old_workers=reply["running"])
            else:
                log(logging.INFO, "upgrade.converting")
            return
    log(logging.INFO, "upgrade.done")


def _dismiss(app: App, queues_by_worker: Mapping[str, Sequence[str]]) -> None:
    """An old worker that is left running would take the messages that wake the new ones."""
    try:
        for queue in {queue for queues in queues_by_worker.values() for queue in queues}:
            app.celery.control.cancel_consumer(f"{app.name}.{queue}", [*queues_by_worker])
    except OperationalError as error:
        raise StoreUnavailable(f"Celery cannot reach its broker: {error}") from None
