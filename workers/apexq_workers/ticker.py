"""A thread that calls some functions at intervals, while their own threads are busy in a step."""

import threading
import time
from collections.abc import Callable

from apexq.logs import EventLog

log = EventLog("apexq.worker")


class Ticker:
    """Its thread runs only while there is something to call."""

    def __init__(self, name: str, seconds: float) -> None:
        self._name, self._seconds = name, seconds
        self._callbacks: set[Callable[[], None]] = set()
        self._lock = threading.Lock()
        self._is_running = False

    def add(self, callback: Callable[[], None]) -> None:
        with self._lock:
            self._callbacks.add(callback)
            if not self._is_running:
                self._is_running = True
                threading.Thread(target=self._run, name=self._name, daemon=True).start()

    def discard(self, callback: Callable[[], None]) -> None:
        with self._lock:
            self._callbacks.discard(callback)

    def _run(self) -> None:
        while True:
            time.sleep(self._seconds)
            with self._lock:
                if not (callbacks := list(self._callbacks)):
                    self._is_running = False
                    return
            for callback in callbacks:
                try:
                    callback()
                except Exception as error:  # the other callbacks need this thread
                    log.failure("ticker.failed", error, thread=self._name)
