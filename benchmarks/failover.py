"""What a Sentinel failover loses: `python -m benchmarks.failover`. Needs redis-sentinel."""

import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

from apexq import App, JobRef, StoreUnavailable
from tests.support.sentinel import SENTINEL_PASSWORD, sentinel_group

ROUNDS = 3
CUT_SECONDS = 5  # longer than a producer waits for a replica, and then for a new primary
CASES = {
    "the replica keeps up": (False, None),
    f"the replica was cut off {CUT_SECONDS} s before": (True, None),
    "the same, with confirm_replicas = 1": (True, 1),
}


def fail_over(is_cut, confirm_replicas):
    """Kill the primary under a producer at full speed. Returns accepted, lost, seconds down."""
    with (
        tempfile.TemporaryDirectory() as directory,
        sentinel_group(Path(directory)) as group,
    ):
        app = App(
            "bench",
            redis_url=group.url,
            sentinel_master="main",
            sentinel_password=SENTINEL_PASSWORD,
            redis_timeout="1s",
            confirm_replicas=confirm_replicas,
        )
        accepted, is_over = [], threading.Event()

        def produce():
            while not is_over.is_set():
                with suppress(StoreUnavailable):
                    accepted.append(app.enqueue(JobRef("Work")))

        producer = threading.Thread(target=produce)
        producer.start()
        time.sleep(1)
        if is_cut:
            group.on_primary.execute_command("ACL SETUSER default -psync -sync")
            group.on_primary.client_kill_filter(_type="replica")
            time.sleep(CUT_SECONDS)
        group.primary.process.kill()
        killed_at = time.monotonic()
        is_over.set()
        producer.join()
        while True:
            with suppress(StoreUnavailable):
                app.usage()
                break
        down_for = time.monotonic() - killed_at
        return len(accepted), len(set(accepted) - {job.id for job in app.jobs.list()}), down_for


if __name__ == "__main__":
    for case, arguments in CASES.items():
        rounds = [fail_over(*arguments) for _ in range(ROUNDS)]
        print(case + ": " + "; ".join("lost {1} of {0}, down {2:.1f} s".format(*r) for r in rounds))
