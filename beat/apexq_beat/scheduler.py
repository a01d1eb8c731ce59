"""The Celery beat Scheduler. It runs a Beat, and lets nothing but a signal end it."""

import time
from contextlib import suppress
from typing import Any

from celery import beat

from apexq import ApexqError, UnsuitableStore, upgrading
from apexq.app import app_of
from apexq.errors import UpgradePending
from apexq.heartbeat_file import HeartbeatFile
from apexq.integrations import celery as celery_setup
from apexq.logs import EventLog
from apexq.store.connection import patience
from apexq_beat.beat import Beat
from apexq_beat.celery_entries import CeleryEntries
from apexq_beat.celery_sender import CelerySender
from apexq_beat.declarations import Declarations
from apexq_beat.sweeper import Sweeper

log = EventLog("apexq.beat")


class Scheduler(beat.Scheduler):
    _beat: Beat | None = None
    _refusal: SystemExit | None = None
    _has_ticked = _is_closed = False
    last_error: Exception | None = None

    def setup_schedule(self) -> None:
        """Celery calls it for the scheduler that it runs, not for the one behind its banner."""
        self.merge_inplace(self.app.conf.beat_schedule)
        self.install_default_entries(self.schedule)
        app = app_of(self.app)
        self._entries = entries = CeleryEntries(app, self)
        try:
            celery_setup.verify(self.app)
            declarations = Declarations(app, app.config, entries.declarations())
            declarations.refuse_an_emptied_file()
            self._beat = Beat(app, declarations, entries.complete)
        except ApexqError as error:
            raise SystemExit(f"Error: {error}") from None
        Sweeper.start_for(app)
        self._sender = CelerySender(app, self._beat.id, entries.send)
        self._alarm, self._file = app.store.upkeep.alarm(), HeartbeatFile(app.settings)

    def apply_async(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().apply_async(*args, **kwargs)
        except Exception as error:
            self.last_error = error  # for the caller of `apply_entry`
            return None

    def tick(self, *_: Any, **__: Any) -> float:
        """Sleeps here and returns 0, since nothing can wake Celery from its own sleep."""
        assert self._beat
        # On SIGTERM, Celery calls `close` and then raises SystemExit in whatever code is running. A
        # library may swallow that, as pydantic does while it builds a validator.
        if self._is_closed:
            raise SystemExit
        try:
            with patience(1):
                seconds = self._tick(self._beat)
        except Exception as error:
            if isinstance(error, UnsuitableStore) and not self._has_ticked:
                self._refusal = SystemExit(f"Error: {error}")
                raise self._refusal from None
            log.failure("tick.failed", error)
            if isinstance(error, ApexqError):  # a restart would not bring Redis back
                self._file.write(is_ready=False)
            time.sleep(0.25)
        else:
            self._has_ticked = True
            self._file.write(is_ready=True)
            if seconds > 0:
                self._alarm.sleep(seconds, self._beat.holds_lock)
        return 0

    def _tick(self, beat: Beat) -> float:
        try:
            seconds = beat.tick()
        except UpgradePending:
            while not upgrading.is_store_ready(app_of(self.app)):
                self._file.write(is_ready=True)  # or a rollout would never stop the old workers
            return 0
        if not self._entries.are_sent_by_the_script:
            if not self._sender.is_alive():
                self._sender.start()
            if self._entries.has_fired:
                self._entries.has_fired = False
                self._sender.look_now()
        return seconds

    def close(self) -> None:
        self._is_closed = True
        if self._refusal:
            raise self._refusal  # Celery swallowed it in `tick`, and would exit with status 0
        if self._beat:
            self._sender.stop()
            with suppress(ApexqError):
                self._beat.stop()
