"""A commit is a list of functions to call in order, so that it is written only once.

The functions of an async session or an async hook are coroutine functions, and the rest are plain.
"""

import asyncio
from collections.abc import Callable, Sequence
from inspect import iscoroutinefunction
from typing import Any

from apexq.client.scope import off_the_loop, post_to_steps_thread
from apexq_workers.steps.event_loop import on_steps_thread, resolve

Plan = Sequence[Callable[[], Any]]


def needs_loop(plan: Plan) -> bool:
    return any(map(iscoroutinefunction, plan))


def run(plan: Plan) -> None:
    """If it `needs_loop`, this must be the step's own thread."""
    for work in plan:
        resolve(work()) if iscoroutinefunction(work) else work()


async def run_async(plan: Plan, uses_database: bool) -> None:
    """A middleware's transaction may belong to the step's thread, so that one is used if it can be.

    A database may wait long for a lock, so it does not get one of the few threads kept for Redis.
    """
    on_a_thread: Any = off_the_loop
    if uses_database and post_to_steps_thread.get(None) is not None:
        on_a_thread = on_steps_thread
    elif uses_database:
        on_a_thread = asyncio.to_thread
    if not needs_loop(plan):
        return await on_a_thread(lambda: run(plan))  # type: ignore[no-any-return]
    for work in plan:
        await (work() if iscoroutinefunction(work) else on_a_thread(work))
    return None
