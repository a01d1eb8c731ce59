"""One chaos run: start the system, hit it, let it settle, and check it."""

import math
import random
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from apexq import FixedDelay, FixedRate, JobRef, LimitExceeded, QuotaExceeded
from tests.chaos.checker import Findings, check
from tests.chaos.faults import FAULTS, NoTarget
from tests.chaos.system import System
from tests.support.waiting import wait_for

OPEN = ["Holding", "Queued", "Preparing", "Processing"]
SECONDS_BETWEEN_FAULTS = 1.8


@dataclass
class Report:
    faults: Counter
    findings: Findings
    problems: list

    @property
    def passed(self):
        return self.findings.promises_hold and not self.problems

    def __str__(self):
        found = self.findings
        rows = {
            "fires": found.fires,
            "jobs": found.jobs,
            "steps": found.steps,
            "steps rerun after a loss": found.reruns,
            "jobs failed by 3 losses": found.gave_up,
            "lost": listed(found.lost),
            "fire times doubled": listed(found.fires_doubled),
            "attempts run twice": listed(found.steps_doubled),
            "outcomes recorded twice": listed(found.outcomes_doubled),
            "throttles broken": listed(found.throttles_broken),
            "runs starved": listed(found.starved),
            "times past maxmemory": listed(found.overfilled),
            "jobs failed unplanned": listed(found.failed_unplanned),
            "quota used / expected": f"{found.quota_used} / {found.quota_expected}",
            "slowest recovery": f"{found.slowest_recovery:.1f} s",
            "other problems": listed(self.problems),
        }
        return table(self.faults, rows, self.passed)


def table(faults, rows, has_passed):
    by_kind = {f"  {name}": count for name, count in sorted(faults.items())}
    rows = {"faults": faults.total(), **by_kind, **rows}
    lines = [f"{name:40}{value}" for name, value in rows.items()]
    return "\n".join([*lines, "PASSED" if has_passed else "FAILED"])


def listed(items):
    return f"{len(items)}  {items[:3]}" if items else "0"


def run_in_a_new_folder(chaos, what):
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    directory = Path(tempfile.mkdtemp(prefix="apexq-chaos-"))
    print(f"{what}, in {directory}", flush=True)
    print(report := chaos(directory))
    if not report.passed:
        sys.exit(f"The logs and the journal are kept in {directory}")
    shutil.rmtree(directory)


def run(
    directory,
    seconds,
    seed,
    faults=FAULTS,
    mutation=None,
    pause=SECONDS_BETWEEN_FAULTS,
    kind=System,
):
    with kind(directory, seed, seconds, mutation) as system:
        app = system.app
        wait_for(lambda: len(app.health().workers) == len(app.health().beats) == 3, 120)
        app.schedule("Cron", "* * * * * ?", JobRef("Tick"), overlap="allow", misfire="all")
        app.schedule("Rate", FixedRate("700ms"), JobRef("Tick", {"launches": True}))
        app.schedule("Delay", FixedDelay("300ms"), JobRef("Tick"))

        applied = hit(system, random.Random(seed), faults, pause, seconds)
        try:
            _settle(system, patience=30 if mutation else 120)
            system.audit()
        except (TimeoutError, AssertionError) as error:
            system.problems.append(repr(error))
        findings = check(app, system.cluster.journal(), system.starved, system.overfilled)
        return Report(applied, findings, system.problems)


def hit(system, choices, faults, pause, seconds, count=math.inf):
    """Goes on for so many seconds, or until so many faults have found their target."""
    applied = []

    def apply(name, seed):
        # The limit that an earlier fault set may linger, and refuse this one's submits.
        with suppress(NoTarget, QuotaExceeded, LimitExceeded):
            faults[name][0](system, random.Random(seed))
            applied.append(name)

    # Every kind comes up in each round, so that even a short run has most of them.
    deck = [name for name, (_, weight) in faults.items() for _ in range(weight)]
    started, deadline = [], time.monotonic() + seconds
    with ThreadPoolExecutor(16) as threads:
        while time.monotonic() < deadline and len(applied) < count:
            if len(started) % len(deck) == 0:
                choices.shuffle(deck)
            started.append(threads.submit(apply, deck[len(started) % len(deck)], choices.random()))
            time.sleep(choices.uniform(0, 2 * pause))
    for each in started:
        each.result()
    return Counter(applied)


def _settle(system, patience):
    app = system.app
    for member in system.members:
        system.require_alive(member)
    for producer in system.those("producer"):
        producer.process.kill()
    fired = {each.name: each.times_triggered for each in app.triggers.list()}
    wait_for(
        lambda: all(each.times_triggered > fired[each.name] for each in app.triggers.list()),
        patience,
        "every trigger to fire again",
    )
    for name in fired:
        app.triggers.pause(name)

    def is_drained():
        return not next(app.jobs.list(status=OPEN), None)

    wait_for(is_drained, patience, "all jobs to end")
    since = len(system.cluster.journal())

    def every_worker_consumes():
        if is_drained():
            app.enqueue_many([JobRef("Work", {"seconds": 0.5})] * 30)
        seen = {entry.get("worker") for entry in system.cluster.journal()[since:]}
        return all(member.process.pid in seen for member in system.those("worker"))

    wait_for(every_worker_consumes, patience, "every worker to take a job")
    wait_for(is_drained, patience, "the last jobs to end")
    wait_for(lambda: len(app.health().beats) == 3, patience, "three live beats")
