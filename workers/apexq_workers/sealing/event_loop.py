"""Runs a job's `async def` methods. One loop outlives the steps, so that a module's client does."""

import asyncio
import concurrent.futures
import contextvars
import inspect
from collections.abc import Awaitable, Callable, Coroutine
from queue import SimpleQueue
from typing import Any, TypeVar

from apexq import StepTimeout
from apexq.client.scope import post_to_steps_thread, submit_to_steps_thread
from apexq_workers.failures import ending_at_clean_exit
from apexq_workers.sealing.seal import Seal, current_seal

T = TypeVar("T")

# asyncio's default is a few more than the cores, which would hold up hundreds of steps.
_MOST_HELPER_THREADS = 1000


def new_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    loop.set_task_factory(_task_of_its_step)
    loop.set_default_executor(
        concurrent.futures.ThreadPoolExecutor(_MOST_HELPER_THREADS, "asyncio")
    )
    return loop


def resolve(value: object) -> object:
    """The value itself, or what it gives when awaited."""
    if value is None or not inspect.isawaitable(value):
        return value
    seal = current_seal()
    assert seal is not None
    cancelled: list[BaseException] = []
    is_outermost = post_to_steps_thread.get(None) is None
    try:
        return _drive(seal, _await(value, cancelled), contextvars.copy_context())
    except BaseException as error:
        if is_outermost:
            _drive(seal, _cancel_tasks(seal), contextvars.Context())
        if isinstance(error, StepTimeout) and cancelled:
            raise error from cancelled[0]  # whose traceback shows where the job was
        raise


async def on_steps_thread(work: Callable[[], T]) -> T:
    loop, is_done = asyncio.get_running_loop(), asyncio.Event()
    future = submit_to_steps_thread(work)
    assert future is not None
    # Not `wrap_future`, which never ends if the work raises StopIteration.
    future.add_done_callback(lambda _: loop.call_soon_threadsafe(is_done.set))
    await is_done.wait()
    return future.result()


def _drive(seal: Seal, work: Coroutine[Any, Any, Any], context: contextvars.Context) -> Any:
    """Waits for a coroutine. Meanwhile it does its errands, and runs a loop that is not shared."""
    loop, is_shared = seal.host.event_loop(), seal.host.shares_loop
    mail = seal.mail = seal.mail or SimpleQueue()  # which an interruption cannot leave half locked
    begun: list[asyncio.Task[Any]] = []

    def post(errand: Callable[[], object]) -> None:
        mail.put(errand)
        if not is_shared:
            loop.stop()

    def begin() -> None:
        post_to_steps_thread.set(post)
        begun.append(loop.create_task(work))
        begun[0].add_done_callback(lambda _: post(lambda: None))

    loop.call_soon_threadsafe(begin, context=context)
    while not (begun and begun[0].done() and mail.empty()):
        if is_shared or not mail.empty():
            mail.get()()
        else:
            with ending_at_clean_exit:  # in another task, that ends only the task
                loop.run_forever()
    return begun[0].result()


async def _await(value: Awaitable[object], cancelled: list[BaseException]) -> object:
    if isinstance(task := asyncio.current_task(), _Task):
        task.is_awaited = True
    try:
        return await value
    except asyncio.CancelledError as error:
        cancelled.append(error)
        raise


async def _cancel_tasks(seal: Seal) -> None:
    """When one of a gather fails, the others would go on beside the step's next attempt. Tasks that
    it did not wait for, such as a shared client's, are cancelled only if it was stopped.
    """
    while tasks := [each for each in seal.tasks if seal.stopped_for or _is_awaited(each)]:
        for task in tasks:
            if not task.cancelling():
                task.cancel()
        await asyncio.wait(tasks)


def _is_awaited(task: object) -> bool:
    return isinstance(task, _Task) and task.is_awaited


class _Task(asyncio.Task[Any]):
    is_awaited = False  # it is the job's method, or is gathered by such a task

    def add_done_callback(self, callback: Callable[[Any], object], /, **options: Any) -> None:
        if getattr(callback, "__qualname__", "").startswith("gather."):
            self.is_awaited |= _is_awaited(asyncio.current_task(self.get_loop()))
        super().add_done_callback(callback, **options)


def _task_of_its_step(loop: Any, coroutine: Any, /, **options: Any) -> asyncio.Task[Any]:
    context = options.get("context")
    seal = current_seal() if context is None else context.copy().run(current_seal)
    if not seal:
        return asyncio.Task(coroutine, loop=loop, **options)
    task = _Task(coroutine, loop=loop, **options)
    seal.tasks.add(task)
    task.add_done_callback(seal.tasks.discard)
    return task
