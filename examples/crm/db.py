"""The CRM's database: the file that CRM_DB names, or crm.db."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager

SCHEMA = """
CREATE TABLE IF NOT EXISTS cases (id INTEGER PRIMARY KEY, status TEXT, last_activity TEXT);
CREATE TABLE IF NOT EXISTS reports (key TEXT PRIMARY KEY, title TEXT, total INTEGER);
"""


@contextmanager
def connect() -> Iterator[sqlite3.Connection]:
    """One transaction, which commits unless the block raises."""
    with closing(sqlite3.connect(os.environ.get("CRM_DB", "crm.db"), timeout=30)) as db:
        db.executescript(f"PRAGMA journal_mode = WAL; {SCHEMA}")
        with db:
            yield db
