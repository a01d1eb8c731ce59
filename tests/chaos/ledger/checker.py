"""Compares the ledger, the jobs and their counts and results with the orders that committed."""

from collections import Counter
from dataclasses import dataclass

PAGES = [f"page {page}" for page in range(3)]
BILL = [*PAGES[:2], "start", *(f"record {number}" for number in range(5)), "finish"]
# By job: the names of its pieces of work, and its result if that is not its order.
EXPECTED = {
    "Pay": (["paid"], None),
    "Pages": (PAGES, 3),
    "Bill": (BILL, [[0, 1, 2], [3, 4]]),
}


@dataclass
class Findings:
    orders: int
    jobs: int
    entries: int
    lost: list
    doubled: list
    wrong: list


def check(app, entries):
    jobs = list(app.jobs.list())
    orders = [entry.removesuffix(" ordered") for entry in entries if entry.endswith(" ordered")]
    expected, wrong = Counter(f"job for {order}" for order in orders), []
    found = Counter(entry for entry in entries if not entry.endswith(" ordered"))
    for job in jobs:
        if not job.ok:
            wrong.append(f"{job.id} is {job.status}: {job.extended_status}")
        if job.name == "Child":
            found[f"job for {job.args['name']}"] += 1
            continue
        order, (pieces, result) = job.args["order"], EXPECTED[job.name.removeprefix("Async")]
        found[f"job for {order}"] += 1
        found.update({f"count of {name}": total for name, total in job.counts.items()})
        for name in (f"{order} {piece}" for piece in pieces):
            expected.update([name, f"child of {name}", f"job for {name}", f"count of {name}"])
        if job.result != (result or order):
            wrong.append(f"{job.id} has the result {job.result}")
    lost, doubled = list(expected - found), list(found - expected)
    return Findings(len(orders), len(jobs), len(entries), lost, doubled, wrong)
