"""Brings the store to this release's format, and repairs its indexes.

Every beat and worker helps with an upgrade before it does anything else.
"""

import logging
import time

from apexq.app import App
from apexq.errors import UpgradePending
from apexq.logs import EventLog
from apexq.store import Store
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
        finish(app.store, app.settings.lease)
    app.store.connection.check()


def finish(store: Store, lease: int) -> None:
    """Do all that is left of an upgrade or a repair."""
    while "done" not in (reply := store.upkeep.rebuild(lease)):
        if "running" in reply:
            time.sleep(0.1)


def _work_until(app: App, deadline: float) -> None:
    while "done" not in (reply := app.store.upkeep.rebuild(app.settings.lease)):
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
