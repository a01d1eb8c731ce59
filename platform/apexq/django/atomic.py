"""A database transaction around each step."""

import threading
from asyncio import AbstractEventLoop, get_running_loop
from collections.abc import Iterator
from concurrent.futures import Executor, Future
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, Self, cast

from asgiref.sync import AsyncToSync, SyncToAsync, ThreadSensitiveContext
from django.db import DEFAULT_DB_ALIAS, close_old_connections, connections, transaction

from apexq.client.scope import submit_to_steps_thread
from apexq.errors import InvalidState
from apexq.jobs.context import Context
from apexq.jobs.kinds import Job


@contextmanager
def atomic_step(ctx: Context, job: Job) -> Iterator[None]:
    """A middleware: the default database, and any with ATOMIC_REQUESTS, commit with the step."""
    atomic = [
        alias
        for alias, settings in connections.settings.items()
        if settings["ATOMIC_REQUESTS"] or alias == DEFAULT_DB_ALIAS
    ]
    with ExitStack() as stack:
        # Inside an outer transaction, such as a TestCase's, the connections are not ours to close.
        if not any(each.in_atomic_block for each in connections.all(initialized_only=True)):
            close_old_connections()
            stack.callback(close_old_connections)
        ctx.before_checkpoint += (stack.enter_context(_Transactions(atomic)).commit_so_far,)
        yield from _with_queries_on_this_thread()


class _Transactions(ExitStack):
    """What a checkpoint stands for must not be rolled back after it, so it commits them."""

    def __init__(self, aliases: list[str]) -> None:
        super().__init__()
        self._aliases, self._thread = aliases, threading.current_thread()

    def __enter__(self) -> Self:
        with ExitStack() as entered:
            for alias in self._aliases:
                entered.enter_context(transaction.atomic(alias))
            self.push(entered.pop_all())
        self._depths = self._depths_now()
        return self

    def commit_so_far(self) -> None:
        if threading.current_thread() is not self._thread or _is_in_coroutine():
            raise InvalidState(
                "ctx.checkpoint has to commit atomic_step's transaction, which only the step's own "
                "thread can. In a coroutine, use `await ctx.aio.checkpoint(value)`."
            )
        if self._depths_now() != self._depths:
            raise InvalidState(
                "ctx.checkpoint was called inside transaction.atomic(), which could roll back "
                "what it stands for. Call it after that block."
            )
        for alias in self._aliases:
            connections[alias].validate_no_broken_transaction()
        self.close()
        self.__enter__()

    def _depths_now(self) -> list[int]:
        return [len(connections[alias].atomic_blocks) for alias in self._aliases]


def _is_in_coroutine() -> bool:
    with suppress(RuntimeError):
        return bool(get_running_loop())
    return False


def _with_queries_on_this_thread() -> Iterator[None]:
    """asgiref would run an async job's queries on another thread, outside the transaction."""
    asgiref: Any = SyncToAsync
    context, executors = ThreadSensitiveContext(), cast(Any, AsyncToSync.executors)
    asgiref.context_to_thread_executor[context] = _StepsThread()
    token = asgiref.thread_sensitive_context.set(context)
    outer_executor, executors.current = getattr(executors, "current", None), None
    outer_loop = dict(vars(asgiref.threadlocal))
    try:
        yield
    finally:
        asgiref.thread_sensitive_context.reset(token)
        executors.current = outer_executor
        vars(asgiref.threadlocal).clear()  # or async_to_sync would later wait for the step's loop
        vars(asgiref.threadlocal).update(outer_loop)


class _StepsThread(Executor):
    def submit(self, work: Any, /, *args: Any, **kwargs: Any) -> Future[Any]:
        def run() -> Any:
            # Told of a loop that stands still meanwhile, async_to_sync would wait for it for ever.
            arguments = (None if _stands_still(each) else each for each in work.args)
            return work.func(*arguments, *args, **kwargs)

        future = submit_to_steps_thread(run)
        return future or SyncToAsync.single_thread_executor.submit(work, *args, **kwargs)


def _stands_still(value: object) -> bool:
    return isinstance(value, AbstractEventLoop) and not value.is_running()
