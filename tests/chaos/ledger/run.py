"""One run: hit the system so many times, retry all that is not ok, and check the ledger."""

from collections import Counter
from dataclasses import dataclass
from random import Random

from tests.chaos.ledger.checker import Findings, check
from tests.chaos.ledger.faults import FAULTS
from tests.chaos.ledger.system import LedgerSystem
from tests.chaos.run import OPEN, hit, listed, table
from tests.support.audit import audit
from tests.support.stored import Stored
from tests.support.waiting import wait_for

SECONDS_BETWEEN_FAULTS = 0.25
_LONGEST = 3000


@dataclass
class Report:
    faults: Counter
    findings: Findings
    resolved: Counter
    receipts_left: int
    problems: list

    @property
    def passed(self):
        found = self.findings
        return not (found.lost or found.doubled or found.wrong or self.problems)

    def __str__(self):
        found = self.findings
        rows = {
            "orders": found.orders,
            "jobs": found.jobs,
            "entries in the ledger": found.entries,
            "steps in doubt that had committed": self.resolved[True],
            "steps in doubt that had not": self.resolved[False],
            "receipts left": self.receipts_left,
            "lost": listed(found.lost),
            "doubled": listed(found.doubled),
            "wrong": listed(found.wrong),
            "other problems": listed(self.problems),
        }
        return table(self.faults, rows, self.passed)


def run(directory, adapter, count, seed, kind="postgres", names=tuple(FAULTS), mutation=None):
    with LedgerSystem(directory, seed, _LONGEST, mutation, adapter, kind) as system:
        app, faults = system.app, {name: FAULTS[name] for name in names}
        wait_for(lambda: len(app.health().workers) == len(app.health().beats) == 3, 120)
        applied = hit(system, Random(seed), faults, SECONDS_BETWEEN_FAULTS, _LONGEST, count)
        try:
            _settle(system)
            audit(Stored(system.server.url))
        except (TimeoutError, AssertionError) as error:
            system.problems.append(repr(error))
        logs = "".join(process.log for process in system.cluster.processes)
        resolved = Counter({each: logs.count(f"committed={each}") for each in (True, False)})
        left = len(system.ledger.read("SELECT id FROM apexq_receipts"))
        return Report(applied, check(app, system.ledger.read()), resolved, left, system.problems)


def _settle(system):
    app = system.app
    for member in system.members:
        system.require_alive(member)
    for producer in system.those("producer"):
        producer.process.kill()

    def is_all_done():
        app.jobs.retry_all(ok=False)
        is_sent = not system.ledger.read("SELECT id FROM apexq_outbox")
        return is_sent and not (app.jobs.count(status=OPEN) or app.jobs.count(ok=False))

    wait_for(is_all_done, 120, "all jobs to be ok")
