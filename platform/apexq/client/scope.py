"""Finds the step, if there is one, that the calling code belongs to."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Executor, Future
from contextlib import suppress
from contextvars import ContextVar, copy_context
from typing import Protocol, TypeVar

from apexq.client.transaction import Transaction
from apexq.errors import InvalidState
from apexq.jobs.context import Context

T = TypeVar("T")


class Scope(Protocol):
    """A step, as the code that belongs to it finds it."""

    app: object
    ctx: Context
    transaction: Transaction

    @property
    def redis_threads(self) -> Executor | None:
        """Where its coroutines' calls wait for Redis; None for the loop's own executor."""


scope_of_caller: ContextVar[Scope | None] = ContextVar("apexq.scope", default=None)


def open_scope() -> Scope | None:
    """None outside a step, in a forked child, and for work that has outlived its step."""
    scope = scope_of_caller.get()
    return scope if scope and scope.transaction.is_open else None


# Set for a step's coroutines. It hands its own thread, which is waiting for them, something to do.
post_to_steps_thread = ContextVar[Callable[[Callable[[], None]], None]]("apexq.post")


def submit_to_steps_thread(work: Callable[[], T]) -> Future[T] | None:
    """Plain code may block, or share a database connection with a middleware.

    None unless the caller is a coroutine of a step that is running.
    """
    if not (open_scope() and (post := post_to_steps_thread.get(None))):
        return None
    future, context = Future[T](), copy_context()

    def errand() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(context.run(work))
            except BaseException as error:
                future.set_exception(error)

    post(errand)
    return future


async def off_the_loop(work: Callable[[], T]) -> T:
    """Like `asyncio.to_thread`. In an outage, a step's calls leave that one's threads to others."""
    executor = scope.redis_threads if (scope := open_scope()) else None
    return await asyncio.get_running_loop().run_in_executor(executor, copy_context().run, work)


def is_in_coroutine() -> bool:
    with suppress(RuntimeError):
        return bool(asyncio.get_running_loop())
    return False


def failures_in_a_row() -> int:
    """Those that led to the running step, if there is one."""
    return scope.ctx.failures_in_a_row if (scope := open_scope()) else 0


def current() -> Context:
    """Return the `Context` of the step that is running.

    It also works in the threads and asyncio tasks that belong to the step.

    Raises:
        InvalidState: The caller belongs to no running step.
    """
    if not (scope := open_scope()):
        raise InvalidState(
            "apexq.current() was called outside a step; expected a job to be running."
        )
    return scope.ctx
