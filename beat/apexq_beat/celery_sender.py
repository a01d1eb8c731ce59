"""Sends the messages of Celery's periodic tasks, once their fires are recorded in the store."""

import logging
import math
import threading
from collections.abc import Callable
from typing import Any

from apexq import App
from apexq.logs import EventLog
from apexq.store.connection import patience
from apexq.store.upkeep import UnsentFire

log = EventLog("apexq.beat")

_IDLE_SECONDS = 1


class CelerySender(threading.Thread):
    """It has a thread of its own, so that a broker that is down keeps no job from firing.

    `send` takes a fire and one of Celery's producers. If it raises, it is tried again later.
    """

    def __init__(self, app: App, beat: str, send: Callable[[UnsentFire, Any], None]) -> None:
        super().__init__(name="apexq-sender", daemon=True)
        self._app, self._beat, self._send = app, beat, send
        self._has_fired = threading.Event()
        self._producer: Any = None
        self._must_stop = False

    def look_now(self) -> None:
        self._has_fired.set()

    def stop(self) -> None:
        """A message that it has sent and not reported on would be sent again."""
        self._must_stop = True
        if self.is_alive():
            self.look_now()
            self.join(5)

    def run(self) -> None:
        with patience(math.inf):
            while not self._must_stop:
                self._has_fired.wait(_IDLE_SECONDS)
                self._has_fired.clear()
                try:
                    self._send_all()
                except Exception as error:  # each transport has its own
                    log(logging.WARNING, "broker.unavailable", error=str(error))

    def _send_all(self) -> None:
        fire, is_sent = None, False
        while fire := self._app.store.upkeep.take_unsent(self._beat, fire, is_sent):
            self._producer = self._producer or self._connect()
            is_sent = self._try_to_send(fire)

    def _try_to_send(self, fire: UnsentFire) -> bool:
        try:
            self._send(fire, self._producer)
        except Exception as error:
            cause = repr(error.__context__ or error)  # Celery's own has two whole tracebacks
            log(logging.WARNING, "celery_entry.not_sent", name=fire.name, error=cause)
            producer, self._producer = self._producer, None
            producer.connection.collect()
            return False
        return True

    def _connect(self) -> Any:
        celery: Any = self._app.celery
        # Without confirms, RabbitMQ would lose a message that is sent as it stops.
        connection = celery.connection_for_write(transport_options={"confirm_publish": True})
        return celery.amqp.Producer(connection.ensure_connection(max_retries=0), auto_declare=False)
