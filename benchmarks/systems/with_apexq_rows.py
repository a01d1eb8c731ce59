import sqlalchemy as sa
from sqlalchemy.orm import sessionmaker

from apexq import App
from apexq.sqlalchemy import Database
from benchmarks.systems import REDIS_URL, ledger

APEXQ = ["apexq", "-A", __name__]
WORKERS = [
    [*APEXQ, "worker", "--concurrency", "2", "--loglevel", "warning"],
    [*APEXQ, "beat", "--loglevel", "warning"],
]

app = App("bench", redis_url=REDIS_URL, limits={"daily_executions": 10**9})
engine = sa.create_engine(ledger.URL)
db = Database(app, sessionmaker(engine))


@app.future
def insert(number: int):
    db.session.execute(ledger.INSERT, {"number": number})


def enqueue(count):
    db.metadata.create_all(engine)
    for first in range(0, count, 1000):
        app.enqueue_many(insert.job(number) for number in range(first, min(first + 1000, count)))
