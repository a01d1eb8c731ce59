"""Keeps the declared triggers and the published limits in line with code and settings."""

import hashlib
import logging
import time
from collections.abc import Iterator, Sequence

from pydantic_core import to_json

from apexq import ApexqError, App, InvalidSettings
from apexq.logs import EventLog
from apexq.schedules.declared import Declaration
from apexq.settings.schema import Settings
from apexq.settings.sources import Config
from apexq.store.jobs import ScheduleCall

log = EventLog("apexq.beat")

_PAGE = 100
_CLASH_RETRY_SECONDS = 10


class Declarations:
    """What this beat declares."""

    def __init__(
        self, app: App, config: Config, celery_entries: Sequence[Declaration] = ()
    ) -> None:
        self._app, self._config, self._celery_entries = app, config, celery_entries
        self._file_version, self._is_stale = self._look_at_file(), False
        self._syncing: Iterator[bool] | None = None
        self._retry_at = 0.0
        self._adopt(config.load())
        self._bad_edit: str | None = None
        self._clash: str | None = None

    @property
    def problem(self) -> str | None:
        """Why the store does not match what the file now says, if it does not."""
        return self._bad_edit or self._clash

    def reload_if_changed(self) -> None:
        """A change counts once it has stood for a tick, so that a half-saved file is not read."""
        version = self._look_at_file()
        if version != self._file_version:
            self._file_version, self._is_stale = version, True
        elif self._is_stale:
            self._is_stale = False
            try:
                if version is None:
                    raise InvalidSettings(
                        f"{self._config.path} is gone or empty, as after a failed save. "
                        f"To declare nothing, leave a comment in it."
                    )
                self._adopt(self._config.load())
            except ApexqError as error:
                self._bad_edit = str(error)
                log(logging.ERROR, "config.rejected", error=self._bad_edit)
            else:
                self._bad_edit = None
                log(logging.INFO, "config.reloaded", schedules=len(self._declared))

    def sync(self, beat: str, now: int) -> bool:
        """Write one page. True if there is more."""
        if time.monotonic() < self._retry_at:
            return False
        self._syncing = self._syncing or self._pages(beat, now)
        syncing, self._syncing = self._syncing, None  # after an error, start over
        if has_more := next(syncing, False):
            self._syncing = syncing
        return has_more

    def abandon_sync(self) -> None:
        self._syncing = None

    def _pages(self, beat: str, now: int) -> Iterator[bool]:
        upkeep, limits = self._app.store.upkeep, self.settings.limits
        removed = sorted(set(upkeep.declared_names()) - {each.name for each in self._declared})
        clashes: list[str] = []
        for first in range(0, max(len(self._declared), len(removed)), _PAGE):
            calls = [_as_call(each, now) for each in self._declared[first : first + _PAGE]]
            taken = upkeep.declare(beat, limits, calls, removed[first : first + _PAGE])
            if taken is None:
                return
            clashes += taken
            yield True
        if clashes:
            self._retry_at = time.monotonic() + _CLASH_RETRY_SECONDS
            self._clash = f"Triggers made by calls hold declared names: {', '.join(clashes)}."
            log(logging.ERROR, "declarations.clash", names=clashes)
        elif upkeep.declare(beat, limits, digest=self.digest) is not None:
            self._clash = None
            log(logging.INFO, "declarations.synced", schedules=len(self._declared))

    def _adopt(self, settings: Settings) -> None:
        declared = self._app.timetable.declarations(settings, self._config.path)
        for name in {each.name for each in declared} & {each.name for each in self._celery_entries}:
            raise InvalidSettings(f"{name!r} is both a schedule and an entry of beat_schedule.")
        if settings.schedules_enabled:
            declared += self._celery_entries
        self.settings, self._declared = settings, sorted(declared, key=lambda each: each.name)
        self.digest = _digest([settings.limits, self._declared])
        self._syncing, self._retry_at = None, 0.0

    def _look_at_file(self) -> object:
        try:
            status = self._config.path.stat()
        except OSError:
            return None
        return (status.st_ino, status.st_mtime_ns, status.st_size) if status.st_size else None


def _as_call(declaration: Declaration, now: int) -> ScheduleCall:
    call = declaration.as_call(now)
    call["trigger"]["declared"] = _digest(declaration)
    if declaration.is_celery_task:
        call["trigger"]["celery"] = True
    return call


def _digest(value: object) -> str:
    return hashlib.sha256(to_json(value)).hexdigest()[:16]
