"""Passes what Celery's consumer hears on to the store, since the consumer must not wait for it."""

import threading
import time
from collections.abc import Callable
from queue import SimpleQueue

from apexq.logs import EventLog

log = EventLog("apexq.worker")


class Relay(threading.Thread):
    """It makes the calls in order, and repeats each until it succeeds."""

    def __init__(self) -> None:
        super().__init__(name="apexq-relay", daemon=True)
        self._calls: SimpleQueue[Callable[[], None]] = SimpleQueue()

    @property
    def waiting(self) -> int:
        return self._calls.qsize()

    def add(self, call: Callable[[], None]) -> None:
        self._calls.put(call)

    def run(self) -> None:
        while True:
            call = self._calls.get()
            while not _succeeds(call):
                time.sleep(1)


def _succeeds(call: Callable[[], None]) -> bool:
    try:
        call()
    except Exception as error:  # such as a Redis that is down or full
        log.failure("relay.waiting", error)
        return False
    return True
