from huey import RedisHuey

from benchmarks.systems import REDIS_URL, work

WORKER = [
    "huey_consumer",
    f"{__name__}.huey",
    "--workers",
    "2",
    "--worker-type",
    "process",
    "--quiet",
]

huey = RedisHuey("bench", url=REDIS_URL)


@huey.task()
def job(number):
    work(number)


def enqueue(count, first=0):
    for number in range(first, first + count):
        job(number)
