import dramatiq
from dramatiq.brokers.redis import RedisBroker

from benchmarks.systems import AT_ONCE, REDIS_URL, nap, work

WORKER = ["dramatiq", __name__, "--processes", "2"]
NAP_WORKER = ["dramatiq", __name__, "--processes", "1", "--threads", AT_ONCE]

dramatiq.set_broker(RedisBroker(url=REDIS_URL))


@dramatiq.actor
def job(number):
    work(number)


napping = dramatiq.actor(nap)


def enqueue_naps(count, kind):
    for number in range(count):
        napping.send(number)


def enqueue(count, first=0):
    for number in range(first, first + count):
        job.send(number)
