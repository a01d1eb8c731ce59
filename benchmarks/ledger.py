"""The table into which each job inserts one row, through SQLAlchemy and psycopg."""

import sqlalchemy as sa

CREATE = "CREATE TABLE ledger (number integer, at timestamptz DEFAULT clock_timestamp())"
INSERT = sa.text("INSERT INTO ledger (number) VALUES (:number)")
