import dramatiq
from dramatiq.brokers.redis import RedisBroker

from benchmarks.systems import REDIS_URL, work

WORKER = ["dramatiq", __name__, "--processes", "2"]

dramatiq.set_broker(RedisBroker(url=REDIS_URL))


@dramatiq.actor
def job(number):
    work(number)


def enqueue(count, first=0):
    for number in range(first, first + count):
        job.send(number)
