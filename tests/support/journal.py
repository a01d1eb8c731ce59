"""For jobs on real processes, of any release: what they did, written down outside Redis."""

import json
import os
import time
from pathlib import Path

import apexq


def note(event, **facts):
    ctx = apexq.current()
    entry = {"event": event, "job_id": ctx.job_id, "attempt": ctx.attempt, "pid": os.getpid()}
    entry |= {"at": time.time(), "chunk": ctx.chunk, **facts}
    if ctx.scheduled_for:
        entry["scheduled_for"] = ctx.scheduled_for.timestamp()
    with Path(os.environ["JOURNAL"]).open("a") as journal:
        journal.write(json.dumps(entry) + "\n")


def wait_at(gate):
    """Block until the test creates a file of that name."""
    while gate and not Path(gate).exists():
        time.sleep(0.01)
