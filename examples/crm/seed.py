"""Fills the database with sample data: `python -m crm.seed`."""

import random
from datetime import UTC, datetime, timedelta

from crm import db

CASES = 100_000


def create_cases() -> int:
    """Returns how many of them are stale."""
    today, ages = datetime.now(UTC).date(), random.Random(1).choices([5, 40, 200, 400], k=CASES)
    rows = [(number, (today - timedelta(days=age)).isoformat()) for number, age in enumerate(ages)]
    db.change("REPLACE INTO cases VALUES (?, 'Open', ?)", rows)
    return sum(age > 90 for age in ages)


if __name__ == "__main__":
    create_cases()
