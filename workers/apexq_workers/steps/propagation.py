"""Passes a step on to the threads, executor items and log records that it makes.

Python has no hooks for that, so three methods are wrapped, as Sentry and OpenTelemetry also do.
Outside a step they behave as before.
"""

import functools
import logging
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, TypeVar

from apexq.client.scope import scope_of_caller
from apexq.jobs.context import Interruption
from apexq_workers.steps.scope import StepScope, current_scope

T = TypeVar("T")

_for_good = ExitStack()


@functools.cache
def install() -> None:
    """For a worker's process, which never takes the wrappers off."""
    _for_good.enter_context(installed())


@contextmanager
def installed() -> Iterator[None]:
    with (
        _wrapped(threading.Thread, "start", _start_thread),
        _wrapped(ThreadPoolExecutor, "submit", _submit_item),
        _wrapped(logging.Logger, "handle", _handle_record),
    ):
        yield


@contextmanager
def _wrapped(owner: type, name: str, wrapper: Callable[..., Any]) -> Iterator[None]:
    method = getattr(owner, name)

    @functools.wraps(method)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(method, *args, **kwargs)

    setattr(owner, name, wrapped)
    try:
        yield
    finally:
        if getattr(owner, name) is wrapped:  # or another library has wrapped it since
            setattr(owner, name, method)


def _scope_to_pass_on() -> StepScope | None:
    """That of a step which has ended too, since what outlives a failed step may not submit."""
    scope = scope_of_caller.get()
    if isinstance(scope, StepScope) and not scope.transaction.is_in_forked_child:
        return scope
    return None


def _run_for(scope: StepScope, work: Callable[[], T]) -> T:
    """If the step has been stopped, `as_member` raises and the work never starts."""
    is_member = scope.transaction.is_open or scope.stopped_by
    return scope.as_member(work) if is_member else _under(scope, work)


def _start_thread(start: Callable[..., None], thread: threading.Thread, /) -> None:
    """A daemon thread is nobody's, since libraries start those on first use to serve every step.

    A ProcessPoolExecutor's thread is of that kind too, though it is no daemon.
    """
    is_shared = thread.daemon or type(thread).__module__ == "concurrent.futures.process"
    if (scope := _scope_to_pass_on()) and not is_shared:
        run = thread.run

        def run_for_the_step() -> None:
            vars(thread).pop("run", None)
            with suppress(Interruption):
                _run_for(scope, run)

        vars(thread)["run"] = run_for_the_step
    # Free-threaded Python gives a new thread a copy of its starter's context.
    _under(None, functools.partial(start, thread))


def _submit_item(
    submit: Callable[..., Future[Any]], executor: object, item: Any, /, *args: Any, **kwargs: Any
) -> Future[Any]:
    is_pickled = type(executor).__name__ == "InterpreterPoolExecutor"
    if is_pickled or not (scope := _scope_to_pass_on()):
        return submit(executor, item, *args, **kwargs)
    work = functools.partial(item, *args, **kwargs)
    # The executor may start a thread now, which will serve other steps too.
    return _under(None, functools.partial(submit, executor, _run_for, scope, work))


def _handle_record(
    handle: Callable[..., None], logger: logging.Logger, /, record: logging.LogRecord
) -> None:
    """An interruption in here could leave a handler's lock held, which would hang every step."""
    if not (scope := current_scope()):
        return handle(logger, record)
    vars(record).setdefault("job_id", scope.ctx.job_id)
    with scope.shielded():
        if scope.scrub_record:
            scope.scrub_record(record)
        return handle(logger, record)


def _under(scope: StepScope | None, work: Callable[[], T]) -> T:
    token = scope_of_caller.set(scope)
    try:
        return work()
    finally:
        scope_of_caller.reset(token)
