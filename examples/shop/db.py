"""The shop's database: the file that SHOP_DB names, or shop.db."""

import os
import sqlite3
from contextlib import closing
from typing import Any

SCHEMA = """
CREATE TABLE IF NOT EXISTS products (name TEXT PRIMARY KEY, stock INTEGER, reordered INTEGER);
CREATE TABLE IF NOT EXISTS orders (day TEXT, total INTEGER);
CREATE TABLE IF NOT EXISTS outbox (key TEXT PRIMARY KEY, recipient TEXT, body TEXT, sent INTEGER);
"""


def sql(statement: str, *parameters: object) -> list[Any]:
    with closing(sqlite3.connect(os.environ.get("SHOP_DB", "shop.db"), timeout=30)) as connection:
        connection.executescript(SCHEMA)
        with connection:
            return connection.execute(statement, parameters).fetchall()
