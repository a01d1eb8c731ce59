"""Keeps an async job's queries on the thread that has its transaction."""

from asyncio import AbstractEventLoop
from collections.abc import Iterator
from concurrent.futures import Executor, Future
from contextlib import contextmanager
from typing import Any, cast

from asgiref.sync import AsyncToSync, SyncToAsync, ThreadSensitiveContext

from apexq.client.scope import submit_to_steps_thread


@contextmanager
def queries_on_this_thread() -> Iterator[None]:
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
