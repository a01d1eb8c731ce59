"""`app.aio`: the same calls for asyncio. Each runs on a thread, so none blocks the event loop."""

import asyncio
import functools
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import asynccontextmanager
from itertools import islice
from typing import Any, ParamSpec, TypeVar

from apexq.client.controls import Controls
from apexq.client.flex_queue import FlexQueue
from apexq.client.jobs import Waiting
from apexq.client.scope import off_the_loop
from apexq.client.tenants import Tenants
from apexq.client.triggers import Triggers
from apexq.records import JobRecord
from apexq.times import Duration

P = ParamSpec("P")
R = TypeVar("R")


def _threaded(call: Callable[P, R]) -> Callable[P, Coroutine[Any, Any, R]]:
    @functools.wraps(call)
    async def on_thread(*args: P.args, **kwargs: P.kwargs) -> R:
        return await off_the_loop(functools.partial(call, *args, **kwargs))

    return on_thread


def _streamed(call: Callable[P, Iterator[R]]) -> Callable[P, AsyncIterator[R]]:
    @functools.wraps(call)
    async def by_page(*args: P.args, **kwargs: P.kwargs) -> AsyncIterator[R]:
        items = call(*args, **kwargs)
        while page := await off_the_loop(lambda: list(islice(items, 50))):
            for item in page:
                yield item

    return by_page


class AsyncJobs:
    def __init__(self, app: Controls) -> None:
        self._app, jobs = app, app.jobs
        self.get = _threaded(jobs.get)
        self.list = _streamed(jobs.list)
        self.errors = _threaded(jobs.errors)
        self.retry = _threaded(jobs.retry)
        self.run_now = _threaded(jobs.run_now)
        self.logs = _threaded(jobs.logs)
        self.count = _threaded(jobs.count)
        self.retry_all = _threaded(jobs.retry_all)
        self.abort_all = _threaded(jobs.abort_all)
        self.purge = _threaded(jobs.purge)

    async def wait(self, job_id: str, timeout: Duration | float | None = None) -> JobRecord:
        await off_the_loop(lambda: self._app.lookup.job(job_id))
        waiting = Waiting(lambda: self._app.store, job_id, timeout)
        while not (job := await off_the_loop(waiting.look)):
            await asyncio.sleep(waiting.next_pause())
        return job


class AsyncTriggers:
    def __init__(self, triggers: Triggers) -> None:
        self.get = _threaded(triggers.get)
        self.list = _streamed(triggers.list)
        self.runs = _threaded(triggers.runs)
        self.pause = _threaded(triggers.pause)
        self.resume = _threaded(triggers.resume)
        self.reschedule = _threaded(triggers.reschedule)
        self.run_now = _threaded(triggers.run_now)
        self.backfill = _threaded(triggers.backfill)
        self.backfill_times = _threaded(triggers.backfill_times)


class AsyncFlexQueue:
    def __init__(self, flex_queue: FlexQueue) -> None:
        self.list = _threaded(flex_queue.list)
        self.move_to_front = _threaded(flex_queue.move_to_front)
        self.move_to_end = _threaded(flex_queue.move_to_end)
        self.move_before = _threaded(flex_queue.move_before)
        self.move_after = _threaded(flex_queue.move_after)


class AsyncTenants:
    def __init__(self, tenants: Tenants) -> None:
        self.set = _threaded(tenants.set)
        self.get = _threaded(tenants.get)
        self.list = _streamed(tenants.list)
        self.reset = _threaded(tenants.reset)


class AsyncApp:
    """The app's calls as coroutines, which do not block the event loop.

    It has each call of `app` that talks to Redis, with the same arguments, results and errors. It
    also has `jobs`, `triggers`, `tenants` and `flex_queue`.

    ```python
    job_id = await app.aio.enqueue(job)
    record = await app.aio.jobs.wait(job_id)

    async with app.aio.transaction():
        ...

    async for record in app.aio.jobs.list(ok=False):
        ...
    ```

    Use `async for` with `jobs.list`, `triggers.list` and `tenants.list`, and `await` with the rest.
    """

    def __init__(self, app: Controls) -> None:
        self._app = app
        self.enqueue = _threaded(app.enqueue)
        self.enqueue_many = _threaded(app.enqueue_many)
        self.execute_batch = _threaded(app.execute_batch)
        self.chain: Callable[..., Coroutine[Any, Any, list[Any]]] = _threaded(app.chain)
        self.schedule = _threaded(app.schedule)
        self.schedule_batch = _threaded(app.schedule_batch)
        self.abort = _threaded(app.abort)
        self.signal = _threaded(app.signal)
        self.pause = _threaded(app.pause)
        self.resume = _threaded(app.resume)
        self.usage = _threaded(app.usage)
        self.health = _threaded(app.health)
        self.audit = _threaded(app.audit)
        self.now = _threaded(app.now)
        self.jobs = AsyncJobs(app)
        self.triggers = AsyncTriggers(app.triggers)
        self.tenants = AsyncTenants(app.tenants)
        self.flex_queue = AsyncFlexQueue(app.flex_queue)

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[None]:
        transaction = self._app.begin()
        with self._app.collecting(transaction):
            yield
        await off_the_loop(transaction.commit)
