"""The same work for each system, set up as its own docs advise.

Each module has WORKER, the command for two worker processes, and some of these functions:

    enqueue(count)               submit jobs numbered from 0, one by one
    enqueue_naps(count, kind)    submit 'plain' or 'async' jobs that only wait, for NAP_WORKER
    run_batch(count, lanes)      add up integers in chunks of 200, and wait for the sum
    run_stages(width, count)     so many stages of jobs that return a number, then add up the last
    schedule(times, varied)      make a schedule that next fires at each of these times
    backlog()                    how many jobs wait for a worker
"""

import asyncio
import os
import time
from pathlib import Path

REDIS_URL = os.environ["BENCH_REDIS_URL"]  # no default, which might be a Redis that is in use
DATABASE_URL = os.environ.get("BENCH_DATABASE_URL")
AT_ONCE = os.environ.get("BENCH_AT_ONCE", "1")  # for NAP_WORKER
_NAP_SECONDS = float(os.environ.get("BENCH_NAP_SECONDS", "0"))
_STAMPED = {int(number) for number in os.environ.get("BENCH_STAMPED", "").split()}


def work(number):
    """The empty job. A chosen few note when they ran."""
    if number in _STAMPED:
        with Path("stamps").open("a") as stamps:
            stamps.write(f"{number} {time.time()}\n")


def nap(number):
    work(number)
    time.sleep(_NAP_SECONDS)


async def nap_async(number):
    work(number)
    await asyncio.sleep(_NAP_SECONDS)
