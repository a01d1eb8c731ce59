"""The table into which each job inserts one row, through SQLAlchemy and psycopg."""

import os

import sqlalchemy as sa

URL = os.environ.get("BENCH_DATABASE_URL", "postgresql+psycopg://")
CREATE = "CREATE TABLE ledger (number integer, at timestamptz DEFAULT clock_timestamp())"
INSERT = sa.text("INSERT INTO ledger (number) VALUES (:number)")
