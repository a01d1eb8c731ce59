"""Runs a job's `async def` methods."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import Awaitable


class _Loops(threading.local):
    # One loop outlives the steps, so that a module's async client or pool stays usable.
    runner: asyncio.Runner | None = None


_loops = _Loops()


def resolve(value: object) -> object:
    """The value itself, or what it gives when awaited."""
    if not inspect.isawaitable(value):
        return value
    runner = _loops.runner = _loops.runner or asyncio.Runner()
    earlier_tasks = asyncio.all_tasks(runner.get_loop())
    try:
        return runner.run(_await(value), context=contextvars.copy_context())
    except BaseException:
        # Or what a failed step left unfinished would go on during the next one.
        if unfinished := asyncio.all_tasks(runner.get_loop()) - earlier_tasks:
            for task in unfinished:
                task.cancel()
            runner.run(_await(asyncio.wait(unfinished)))
        raise


async def _await(value: Awaitable[object]) -> object:
    return await value
