"""Brings the store to this release's format. Every beat and worker helps, before anything else."""

import logging
import time
from collections.abc import Mapping, Sequence

from apexq.app import App
from apexq.errors import UpgradePending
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
    reply: Mapping[str, object] = {}
    while time.monotonic() < deadline:
        reply = app.store.connection.setup(
            "upgrade", lease=app.settings.lease, dismissed="dismiss" in reply
        )
        if "done" in reply:
            log(logging.INFO, "upgrade.done")
            return
        if isinstance(old_workers := reply.get("dismiss"), dict):
            _dismiss(app, old_workers)
        if "running" in reply:
            time.sleep(0.1)
    if running := reply.get("running"):
        log(logging.INFO, "upgrade.waiting", steps_of_old_workers=running)
    else:
        log(logging.INFO, "upgrade.converting")


def _dismiss(app: App, queues_by_worker: Mapping[str, Sequence[str]]) -> None:
    """An old worker that is left running would take the messages that wake the new ones."""
    for worker, queues in queues_by_worker.items():
        for queue in queues:
            app.celery.control.cancel_consumer(f"{app.name}.{queue}", destination=[worker])
