"""Celery as it comes: early acknowledgement, prefetch, and no result backend."""

from celery import Celery

from benchmarks.systems import REDIS_URL, work

CELERY = ["celery", "--quiet", "-A", __name__]
WORKER = [*CELERY, "worker", "--concurrency", "2"]
FLOWER = [*CELERY, "flower", "--address=127.0.0.1", "--port=0"]

app = Celery("bench", broker=REDIS_URL)


@app.task
def job(number):
    work(number)


def enqueue(count, first=0):
    for number in range(first, first + count):
        job.delay(number)
