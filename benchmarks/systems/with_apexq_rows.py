import sqlalchemy as sa
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
from sqlalchemy.orm import sessionmaker

from apexq import App
from apexq.sqlalchemy import Database
from benchmarks import ledger
from benchmarks.systems import DATABASE_URL, REDIS_URL

APEXQ = ["apexq", "-A", __name__]
WORKER = [*APEXQ, "worker", "--concurrency", "2", "--loglevel", "warning"]
BEAT = [*APEXQ, "beat", "--loglevel", "warning"]
WORKERS = [WORKER, BEAT]

app = App("bench", redis_url=REDIS_URL, limits={"daily_executions": 10**9})
engine = sa.create_engine(DATABASE_URL)
Session = sessionmaker(engine)
db = Database(app, Session, async_sessionmaker(create_async_engine(DATABASE_URL)))


@app.future
def insert(number: int):
    db.session.execute(ledger.INSERT, {"number": number})


@app.future
async def insert_async(number: int):
    await db.async_session.execute(ledger.INSERT, {"number": number})


@app.future
def nothing():
    pass


def create_tables():
    db.metadata.create_all(engine)


def enqueue(count):
    create_tables()
    for first in range(0, count, 1000):
        app.enqueue_many(insert.job(number) for number in range(first, min(first + 1000, count)))


def insert_directly(count):
    for number in range(count):
        with Session.begin() as session:
            session.execute(ledger.INSERT, {"number": number})


def enqueue_on_commit(count):
    for number in range(count):
        with Session.begin() as session:
            session.execute(ledger.INSERT, {"number": number})
            job_id = db.enqueue_on_commit(session, nothing.job())
    assert app.jobs.wait(job_id).ok


def run_inserts(count, job=insert):
    assert app.jobs.wait(app.enqueue_many(map(job.job, range(count)))[-1]).ok


def run_async_inserts(count):
    run_inserts(count, insert_async)
