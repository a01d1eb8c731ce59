"""Upgrades a million records from each older format: `python -m benchmarks.upgrade`. Needs git."""

import sys
import time

from benchmarks.rig import Rig
from tests.support import releases
from tests.support.waiting import wait_for

JOBS = 10**6


def measure(format):
    """Half of the jobs have ended, and half wait."""
    with Rig("apexq", stamped=[JOBS // 2]) as rig:
        old = {"PYTHONPATH": releases.check_out(format, rig.directory / "old")}
        submit = f"import {rig.module} as jobs; jobs.enqueue_bursts({JOBS})"
        assert rig.start([sys.executable, "-c", submit], **old).wait(600) == 0
        old_worker = rig.start(rig.get("WORKER"), **old)
        rig.stamps()
        old_worker.terminate()

        before, started = rig.memory(), time.monotonic()
        rig.redis.slowlog_reset()
        rig.redis.config_set("slowlog-max-len", 10**5)
        beat = rig.start([*rig.get("APEXQ"), "beat"])
        wait_for(lambda: "event=upgrade.done" in beat.log, 600)
        seconds = time.monotonic() - started
        statuses = rig.redis.keys("apexq:bench:by-status:*")
        assert sum(map(rig.redis.zcard, statuses)) == JOBS
        scripts = (entry for entry in rig.redis.slowlog_get(10**5) if b"FCALL" in entry["command"])
        slowest = max((entry["duration"] / 1000 for entry in scripts), default=0)
        return seconds, slowest, before, rig.memory()


if __name__ == "__main__":
    for format in map(int, sys.argv[1:] or releases.BY_FORMAT):
        seconds, slowest, before, after = measure(format)
        print(f"From format {format}, {JOBS:,} jobs took {seconds:.0f} s.")
        print(f"The slowest script took {f'{slowest:.0f}' if slowest else 'under 10'} ms.")
        print(f"Redis held {before / 2**20:,.0f} MiB before, and {after / 2**20:,.0f} MiB after.")
