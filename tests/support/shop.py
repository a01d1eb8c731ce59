"""A Celery app that has adopted apexq. The environment says where its broker is."""

import json
import os
import time
from pathlib import Path

from celery import Celery

from tests.support.sample_jobs import build

celery = Celery("shop", broker=os.environ["BROKER"], backend=os.environ.get("BACKEND"))
celery.conf.update(json.loads(os.environ.get("SETTINGS", "{}")))
app, jobs = build(celery=celery)


def write(event, **facts):
    with Path(os.environ["JOURNAL"]).open("a") as journal:
        journal.write(json.dumps({"event": event, **facts}) + "\n")


@celery.task(name="ping", bind=True, shared=False)
def ping(self, event="ping", seconds=0):
    write(event, id=self.request.id)
    time.sleep(seconds)


@celery.task(name="double", shared=False)
def double(number):
    return 2 * number


@celery.task(name="total", shared=False)
def total(numbers):
    return sum(numbers)


@app.future(name="shop.greet")
def greet(name: str, times: int = 1):
    write("greet", name=name, times=times)
