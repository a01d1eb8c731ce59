"""Calls a job's method inside the app's middleware, any of which may be async.

Neighbours that are both async run in one task. All plain code runs on the step's own thread.
"""

import inspect
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import Any

from apexq import Context, InvalidJob, Job, Middleware
from apexq.store.turns import Outcome
from apexq_workers.steps.event_loop import on_steps_thread, resolve


@dataclass(slots=True)
class Stack:
    middleware: Sequence[Middleware]
    ctx: Context
    job: Job
    call: Callable[[], Outcome]
    call_async: Callable[[], Awaitable[Outcome]] | None

    def run(self, depth: int = 0, manager: object = None) -> Outcome:
        if depth == len(self.middleware):
            return self.call()
        manager = manager or self.middleware[depth](self.ctx, self.job)
        if _must_be_awaited(manager):
            outcome: Any = resolve(self._run_async(depth, manager))
            return outcome  # type: ignore[no-any-return]
        if not isinstance(manager, AbstractContextManager):
            raise InvalidJob(
                f"The middleware {self.middleware[depth]!r} returned {type(manager).__name__}; "
                f"expected a context manager. Add @contextmanager or @asynccontextmanager."
            )
        with manager:
            try:
                return self.run(depth + 1)
            except BaseException as error:
                swallowed = error
                raise
        raise swallowed  # a middleware cannot turn a failure into a success

    def run_async(self) -> Awaitable[Outcome]:
        """For a step without a thread, whose middleware `is_async` and whose method is too."""
        return self._inside_async(0)

    async def _run_async(self, depth: int, manager: Any) -> Outcome:
        async with manager:
            try:
                return await self._inside_async(depth + 1)
            except BaseException as error:
                swallowed = error
                raise
        raise swallowed

    def _inside_async(self, depth: int) -> Awaitable[Outcome]:
        if depth == len(self.middleware):
            return self.call_async() if self.call_async else on_steps_thread(self.call)
        manager = self.middleware[depth](self.ctx, self.job)
        if _must_be_awaited(manager):
            return self._run_async(depth, manager)
        return on_steps_thread(lambda: self.run(depth, manager))


def is_async(middleware: Middleware) -> bool:
    """Whether that is sure without calling it, which might block."""
    made_by = inspect.unwrap(middleware.func if isinstance(middleware, partial) else middleware)
    if isinstance(made_by, type):
        return hasattr(made_by, "__aenter__") and not hasattr(made_by, "__enter__")
    return inspect.isasyncgenfunction(made_by)


def _must_be_awaited(manager: object) -> bool:
    is_plain = isinstance(manager, AbstractContextManager)
    return not is_plain and isinstance(manager, AbstractAsyncContextManager)
