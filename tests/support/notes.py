"""A table and some helpers for the tests of apexq.sqlalchemy."""

from multiprocessing.pool import ThreadPool

import pytest
import sqlalchemy as sa
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from tests.support.databases import KINDS

on_sqlite = pytest.mark.parametrize("url", ["sqlite"], indirect=True)
on_each = pytest.mark.parametrize("url", KINDS, indirect=True)


class Base(DeclarativeBase):
    pass


class Note(Base):
    __tablename__ = "notes"
    id: Mapped[int] = mapped_column(primary_key=True)
    text: Mapped[str] = mapped_column(sa.String(50))


def cut():
    raise ConnectionError("the connection was cut")


def nothing(): ...


def assert_charged_once(job, rows, ran):
    assert (job.result, job.counts, rows(), ran) == (
        "paid",
        {"charged": 1},
        ["payment"],
        ["receipt"],
    )


def on_a_thread(work):
    """One that is no part of the step."""
    with ThreadPool(1) as daemons:
        daemons.apply(work)
