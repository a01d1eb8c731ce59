"""`apexq-probe live|ready`. It runs every few seconds, so it imports nothing of apexq."""

import os
import sys
import time

_FAILURES = {
    "live": "Not live: the process is frozen, or takes no work though some is waiting.",
    "ready": "Not ready: the process has not reached Redis.",
}


def main() -> str | None:
    path = os.environ.get("APEXQ_HEARTBEAT_FILE")
    if not path or sys.argv[1:] not in (["live"], ["ready"]):
        return "Usage: apexq-probe live|ready, with APEXQ_HEARTBEAT_FILE as for the process."
    try:
        with open(path) as heartbeat:  # noqa: PTH123 (importing pathlib takes longer than the rest)
            good_until = dict(zip(_FAILURES, map(float, heartbeat.read().split()), strict=True))
    except (OSError, ValueError):
        return f"There is no heartbeat in {path} yet."
    return None if time.time() < good_until[sys.argv[1]] else _FAILURES[sys.argv[1]]
