"""Runs coroutines for steps. One loop outlives the steps, so that a module's async client does."""

import asyncio
import concurrent.futures
import contextvars
import inspect
from collections.abc import Awaitable, Callable, Coroutine
from queue import SimpleQueue
from typing import Any, TypeVar, cast

from apexq.client.scope import post_to_steps_thread, submit_to_steps_thread
from apexq.jobs.context import Interruption
from apexq_workers.steps.failures import ending_at_clean_exit
from apexq_workers.steps.scope import StepScope, current_scope

T = TypeVar("T")

# asyncio's default is a few more than the cores, which would hold up hundreds of steps.
_MOST_HELPER_THREADS = 1000


class StepLoop(asyncio.SelectorEventLoop):
    """It knows which step started each of its tasks and subprocesses."""

    def __init__(self) -> None:
        super().__init__()
        self._subprocesses: dict[asyncio.SubprocessTransport, StepScope | None] = {}
        self.set_task_factory(_task_of_its_step)
        self.set_default_executor(
            concurrent.futures.ThreadPoolExecutor(_MOST_HELPER_THREADS, "asyncio")
        )

    def subprocess_owners(self) -> dict[int, StepScope | None]:
        """By pid. None is for one that was started outside any step."""
        started = self._subprocesses.copy().items()
        return {each.get_pid(): scope for each, scope in started if each.get_returncode() is None}

    async def subprocess_exec(self, *args: Any, **kwargs: Any) -> Any:
        return self._note_owner(await super().subprocess_exec(*args, **kwargs))

    async def subprocess_shell(self, *args: Any, **kwargs: Any) -> Any:
        return self._note_owner(await super().subprocess_shell(*args, **kwargs))

    def _note_owner(self, started: tuple[asyncio.SubprocessTransport, T]) -> object:
        earlier = self._subprocesses.items()
        running = {each: scope for each, scope in earlier if each.get_returncode() is None}
        self._subprocesses = running | {started[0]: current_scope()}
        return started


def resolve(value: object) -> object:
    """The value itself, or what it gives when awaited. For a step that has a thread."""
    if value is None or not inspect.isawaitable(value):
        return value
    scope = cast(StepScope, current_scope())
    cancelled: list[BaseException] = []
    is_outermost = post_to_steps_thread.get(None) is None
    try:
        return _drive(scope, _await(scope, value, cancelled), contextvars.copy_context())
    except BaseException as error:
        if is_outermost:
            _drive(scope, cancel_tasks(scope), contextvars.Context())
        if isinstance(error, Interruption) and cancelled:
            raise error from cancelled[0]  # whose traceback shows where the job was
        raise


async def on_steps_thread(work: Callable[[], T]) -> T:
    """For a coroutine that `resolve` is waiting for."""
    loop, is_done = asyncio.get_running_loop(), asyncio.Event()
    future = submit_to_steps_thread(work)
    assert future is not None
    # Not `wrap_future`, which never ends if the work raises StopIteration.
    future.add_done_callback(lambda _: loop.call_soon_threadsafe(is_done.set))
    await is_done.wait()
    return future.result()


async def cancel_tasks(scope: StepScope) -> None:
    """For a step that has failed. If one task of a `gather` raises, asyncio lets the others go on.

    Tasks that the step did not wait for, such as a shared client's, end only if it was stopped.
    """
    while tasks := [task for task, awaited in scope.tasks.items() if awaited or scope.stopped_by]:
        for task in tasks:
            if not task.cancelling():
                task.cancel()
        await asyncio.wait(tasks)


def _drive(scope: StepScope, work: Coroutine[Any, Any, Any], context: contextvars.Context) -> Any:
    """Waits for a coroutine, and meanwhile runs the errands that it posts to this thread.

    A prefork process has no thread for its loop, so this thread runs the loop too.
    """
    loop, is_shared = scope.host.event_loop(), scope.host.is_wide
    errands = scope.errands = scope.errands or SimpleQueue()  # never left locked by an interrupt
    begun: list[asyncio.Task[Any]] = []

    def post(errand: Callable[[], object]) -> None:
        errands.put(errand)
        if not is_shared:
            loop.stop()

    def begin() -> None:
        post_to_steps_thread.set(post)
        begun.append(loop.create_task(work))
        scope.is_awaiting_task = False
        begun[0].add_done_callback(lambda _: post(lambda: None))

    scope.is_awaiting_task = True
    loop.call_soon_threadsafe(begin, context=context)
    while not (begun and begun[0].done() and errands.empty()):
        if is_shared or not errands.empty():
            errands.get()()
        else:
            with ending_at_clean_exit:  # in another task, that ends only the task
                loop.run_forever()
    return begun[0].result()


async def _await(
    scope: StepScope, value: Awaitable[object], cancelled: list[BaseException]
) -> object:
    if (task := asyncio.current_task()) in scope.tasks:
        scope.tasks[task] = True
    try:
        return await value
    except asyncio.CancelledError as error:
        cancelled.append(error)
        raise


class _StepsTask(asyncio.Task[Any]):
    siblings: dict[asyncio.Task[Any], bool]  # the `tasks` of its step

    def add_done_callback(self, callback: Callable[[Any], object], /, **options: Any) -> None:
        """This is the only sign that `gather` has been given the task."""
        if getattr(callback, "__qualname__", "").startswith("gather.") and self in self.siblings:
            gatherer = asyncio.current_task(self.get_loop())
            self.siblings[self] |= bool(gatherer and self.siblings.get(gatherer))
        super().add_done_callback(callback, **options)


def _task_of_its_step(loop: Any, coroutine: Any, /, **options: Any) -> asyncio.Task[Any]:
    context = options.get("context")
    scope = current_scope() if context is None else context.copy().run(current_scope)
    if not scope:
        return asyncio.Task(coroutine, loop=loop, **options)
    task = _StepsTask(coroutine, loop=loop, **options)
    task.siblings, scope.tasks[task] = scope.tasks, False
    task.add_done_callback(scope.tasks.pop)
    return task
