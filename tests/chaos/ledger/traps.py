"""Lets a fault strike a step at one exact moment of its commit.

The fault makes a file named `<worker's pid>.<moment>.<action>`. The step that deletes it acts.
"""

import os
import signal
import threading
from contextlib import suppress
from pathlib import Path

import apexq
from apexq.store.turns import TurnStore
from apexq_workers.steps.transactions import Transactions

MOMENTS = ("prepared", "committed")  # just before the database's commit, and just after it
FOLDER = Path("traps")


def install(app):
    prepare, note_committed = TurnStore.prepare, Transactions._note_committed
    started_in = os.getpid()

    def spring(moment):
        for trap in FOLDER.glob(f"{started_in}.{moment}.*"):
            with suppress(FileNotFoundError):
                trap.unlink()
                if trap.suffix == ".abort":
                    app.store.jobs.submit([{"op": "abort", "id": apexq.current().job_id}])
                elif trap.suffix == ".freeze":
                    os.killpg(0, signal.SIGSTOP)
                else:
                    signal.pthread_kill(threading.get_ident(), signal.SIGKILL)

    def prepare_and_spring(*arguments):
        prepare(*arguments)
        spring("prepared")

    def spring_and_note(self):
        spring("committed")
        note_committed(self)

    TurnStore.prepare, Transactions._note_committed = prepare_and_spring, spring_and_note
