"""The ledger through `apexq.sqlalchemy`."""

import os
from contextlib import contextmanager

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
from sqlalchemy.orm import sessionmaker

from apexq import App
from apexq.sqlalchemy import Database
from tests.support.databases import for_asyncio

URL = sa.make_url(os.environ["LEDGER_URL"])
INSERT = sa.text("INSERT INTO ledger (entry) VALUES (:entry)")

app = App("crm")
Session = sessionmaker(sa.create_engine(URL))
db = Database(app, Session, async_sessionmaker(create_async_engine(for_asyncio(URL))))


def write(entry):
    db.session.execute(INSERT, {"entry": entry})


async def write_async(entry):
    await db.async_session.execute(INSERT, {"entry": entry})


@contextmanager
def request(entry):
    """Gives the function that enqueues a job with the request's commit."""
    with Session.begin() as session:
        session.execute(INSERT, {"entry": entry})
        yield lambda job, **options: db.enqueue_on_commit(session, job, **options)


def create_tables():
    db.metadata.create_all(Session.kw["bind"])
