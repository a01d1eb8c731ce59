"""The CRM's database: the file that CRM_DB names, or crm.db."""

import os
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

SCHEMA = """
CREATE TABLE IF NOT EXISTS cases (id INTEGER PRIMARY KEY, status TEXT, last_activity TEXT);
CREATE TABLE IF NOT EXISTS leads (id INTEGER PRIMARY KEY, email TEXT, status TEXT, created TEXT);
CREATE TABLE IF NOT EXISTS accounts (id INTEGER PRIMARY KEY, name TEXT, revenue TEXT, rating TEXT);
CREATE TABLE IF NOT EXISTS billing (account_id INTEGER PRIMARY KEY, name TEXT, revenue TEXT);
CREATE TABLE IF NOT EXISTS reports (key TEXT PRIMARY KEY, title TEXT, total INTEGER);
"""


@contextmanager
def _transaction() -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect(os.environ.get("CRM_DB", "crm.db"), timeout=30)) as connection:
        connection.executescript(f"PRAGMA journal_mode = WAL; {SCHEMA}")
        with connection:
            yield connection


def rows(query: str, *parameters: object) -> Iterator[Any]:
    with _transaction() as connection:
        yield from connection.execute(query, parameters)


def column(query: str, *parameters: object) -> Iterator[Any]:
    return (value for (value,) in rows(query, *parameters))


def change(statement: str, parameters: Iterable[Sequence[object]]) -> int:
    """Run it once for each set of parameters, in one transaction. Returns the rows changed."""
    with _transaction() as connection:
        return connection.executemany(statement, parameters).rowcount
