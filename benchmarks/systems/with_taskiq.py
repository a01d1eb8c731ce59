import asyncio

from taskiq_redis import ListQueueBroker

from benchmarks.systems import AT_ONCE, REDIS_URL, nap, nap_async, work

TASKIQ = ["taskiq", "worker", f"{__name__}:broker", "--log-level", "WARNING"]
WORKER = [*TASKIQ, "--workers", "2"]
NAP_WORKER = [*TASKIQ, "--workers=1", "--max-async-tasks", AT_ONCE]
NAP_WORKER += ["--max-threadpool-threads", AT_ONCE]

broker = ListQueueBroker(REDIS_URL)


@broker.task
async def job(number):
    """As a coroutine, which is Taskiq's fastest: a plain function goes to a thread."""
    work(number)


NAPS = {"plain": broker.task(nap), "async": broker.task(nap_async)}


def enqueue_naps(count, kind):
    enqueue(count, task=NAPS[kind])


def enqueue(count, first=0, task=job):
    async def send():
        await broker.startup()
        for number in range(first, first + count):
            await task.kiq(number)
        await broker.shutdown()

    asyncio.run(send())
