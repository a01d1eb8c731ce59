"""Prepares each process of Celery's prefork pool to run steps."""

import multiprocessing.process
import multiprocessing.util
import threading
from typing import Any

from celery import platforms, signals

from apexq.integrations import tracing
from apexq_workers.prefork.pool_turn import TurnTaker
from apexq_workers.steps import propagation, subprocesses


def prepare(**_: object) -> None:
    propagation.install()
    subprocesses.mark_descendants()
    signals.worker_process_shutdown.connect(tracing.flush)
    signals.worker_process_shutdown.connect(TurnTaker.current.events.close)
    # billiard poses as multiprocessing's current process, which as a daemon may have no children.
    own: Any = multiprocessing.current_process()
    key = vars(multiprocessing.process)["AuthenticationString"](own.authkey)
    own._config.update(daemon=False, authkey=key)  # billiard's own kind of key cannot be spawned
    main = threading.get_ident()

    def die_with_this_process(_: object) -> None:
        if threading.get_ident() == main:  # Linux ties a child to the thread that forked it
            platforms.set_pdeathsig("SIGKILL")  # type: ignore[attr-defined]

    multiprocessing.util.register_after_fork(prepare, die_with_this_process)
