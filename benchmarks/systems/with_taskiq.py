import asyncio

from taskiq_redis import ListQueueBroker

from benchmarks.systems import REDIS_URL, work

WORKER = ["taskiq", "worker", f"{__name__}:broker", "--workers", "2", "--log-level", "WARNING"]

broker = ListQueueBroker(REDIS_URL)


@broker.task
async def job(number):
    """As a coroutine, which is Taskiq's fastest: a plain function goes to a thread."""
    work(number)


def enqueue(count, first=0):
    async def send():
        await broker.startup()
        for number in range(first, first + count):
            await job.kiq(number)
        await broker.shutdown()

    asyncio.run(send())
