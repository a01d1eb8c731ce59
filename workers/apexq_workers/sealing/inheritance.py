"""Ties to a step the threads, executor items, subprocesses and log records that it makes.

Python has no hooks for that, so a few methods are wrapped. Outside a step they do as before.
"""

import functools
import logging
import subprocess
import sys
import sysconfig
import threading
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import nullcontext, suppress
from multiprocessing.process import BaseProcess
from types import FrameType
from typing import Any, TypeVar

from apexq import StepTimeout
from apexq.client.scope import scope_of_caller
from apexq_workers.sealing import subprocesses
from apexq_workers.sealing.seal import Seal, current_seal

T = TypeVar("T")

_LIBRARIES = ("/site-packages/", "/dist-packages/", sysconfig.get_path("stdlib"))


@functools.cache
def install() -> None:
    _wrap(threading.Thread, "start", _start_thread)
    _wrap(ThreadPoolExecutor, "submit", _submit_item)
    _wrap(ProcessPoolExecutor, "__init__", _make_process_pool)
    _wrap(ProcessPoolExecutor, "submit", _submit_to_process_pool)
    _wrap(subprocess.Popen, "__init__", _start_subprocess)
    _wrap(BaseProcess, "start", _start_subprocess)
    _wrap(logging.Logger, "makeRecord", _make_log_record)


def _wrap(owner: type, name: str, wrapper: Callable[..., Any]) -> None:
    method = getattr(owner, name)

    @functools.wraps(method)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(method, *args, **kwargs)

    setattr(owner, name, wrapped)


def _start_thread(start: Callable[..., None], thread: threading.Thread, /) -> None:
    if (seal := current_seal()) and not _serves_a_library(thread, sys._getframe(2), seal):
        run = thread.run

        def run_for_the_step() -> None:
            vars(thread).pop("run", None)
            with suppress(StepTimeout):
                seal.as_member(run)

        vars(thread)["run"] = run_for_the_step
    start(thread)


def _serves_a_library(thread: threading.Thread, caller: FrameType, seal: Seal) -> bool:
    """Libraries start daemons on first use, which then serve every step: anyio's, for one."""
    while "start" in caller.f_code.co_name and _is_librarys(caller, seal) and caller.f_back:
        caller = caller.f_back  # a subclass's `start`, or another wrapper of it
    if type(thread).__module__ == "concurrent.futures.process":
        return True  # it must live to report that the pool's processes were killed
    runs_jobs_code = type(thread).__module__ == "multiprocessing.dummy"
    return thread.daemon and _is_librarys(caller, seal) and not runs_jobs_code


def _is_librarys(frame: FrameType, seal: Seal) -> bool:
    package = frame.f_globals.get("__name__", "").partition(".")[0]
    is_apps = any(module.partition(".")[0] == package for module in seal.registry.modules)
    return any(folder in frame.f_code.co_filename for folder in _LIBRARIES) and not is_apps


def _submit_item(
    submit: Callable[..., Future[Any]], executor: object, item: Any, /, *args: Any, **kwargs: Any
) -> Future[Any]:
    is_pickled = type(executor).__name__ == "InterpreterPoolExecutor"
    if is_pickled or not (seal := current_seal()):
        return submit(executor, item, *args, **kwargs)
    member = functools.partial(seal.as_member, functools.partial(item, *args, **kwargs))
    return _as_nobodys(submit, executor, member)  # a thread that it starts will serve others too


def _make_process_pool(make: Callable[..., None], pool: Any, /, *args: Any, **kwargs: Any) -> None:
    make(pool, *args, **kwargs)
    pool.apexq_owner = current_seal()


def _submit_to_process_pool(
    submit: Callable[..., Any], pool: Any, /, *args: Any, **kwargs: Any
) -> Any:
    """It starts its processes on demand. They are a step's only if the pool is."""
    work = functools.partial(submit, pool, *args, **kwargs)
    return work() if getattr(pool, "apexq_owner", None) is current_seal() else _as_nobodys(work)


def _start_subprocess(start: Callable[..., None], child: Any, /, *args: Any, **kwargs: Any) -> None:
    """Cut short, this would leave a child that nobody knows of, or break the fork server."""
    seal = current_seal()
    with seal.uninterrupted() if seal else nullcontext():
        start(child, *args, **kwargs)
        if child.pid:
            subprocesses.claim(child.pid, child)
            if seal:
                seal.subprocesses += subprocesses.known_as(child.pid)


def _make_log_record(make: Callable[..., logging.LogRecord], /, *args: Any, **kwargs: Any) -> Any:
    """With a record factory, logging would refuse a call that has a job_id in its `extra`."""
    record = make(*args, **kwargs)
    if seal := current_seal():
        vars(record).setdefault("job_id", seal.ctx.job_id)
    return record


def _as_nobodys(work: Callable[..., T], *args: object) -> T:
    token = scope_of_caller.set(None)
    try:
        return work(*args)
    finally:
        scope_of_caller.reset(token)
