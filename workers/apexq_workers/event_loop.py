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
    try:
        return runner.run(_await(value), context=contextvars.copy_context())
    except BaseException as error:
        if not isinstance(error, Exception):
            # A timeout leaves the step's task unfinished. Closing the loop cancels it.
            _loops.runner = None
            runner.close()
        raise


async def _await(value: Awaitable[object]) -> object:
    return await value
