"""A workflow of one transaction, on a queue. As `python -m`, a worker."""

import os
import sys
import threading

from dbos import DBOS, SQLAlchemyDatasource

from benchmarks import ledger
from benchmarks.systems import DATABASE_URL

WORKERS = [[sys.executable, "-m", __name__]] * 2
# As fast as any that was tried, from 4 to 1,000 at once and from 10 ms to 1 s between polls.
QUEUE = {"worker_concurrency": 16, "polling_interval_sec": 0.02}
CONFIG = {"name": "bench", "system_database_url": DATABASE_URL, "application_version": "1"}


def launch(executor, queues):
    DBOS(config={**CONFIG, "executor_id": executor, "log_level": "WARNING"})
    source = SQLAlchemyDatasource.create(DATABASE_URL)

    @source.transaction(isolation_level="READ COMMITTED")
    def insert_row(number):
        source.sql_session().execute(ledger.INSERT, {"number": number})

    @DBOS.workflow(name="insert")
    def insert(number):
        insert_row(number)

    DBOS.listen_queues(queues)
    DBOS.launch()
    DBOS.register_queue("rows", **QUEUE)
    return insert


def enqueue(count):
    insert = launch("producer", [])
    for number in range(count):
        DBOS.enqueue_workflow("rows", insert, number)
    DBOS.destroy()


if __name__ == "__main__":
    launch(str(os.getpid()), ["rows"])
    threading.Event().wait()
