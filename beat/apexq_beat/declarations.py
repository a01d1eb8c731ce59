"""What a beat declares: the schedules, limits and throttles of its code and its settings."""

import hashlib
import logging
from collections.abc import Sequence
from pathlib import Path

from pydantic_core import to_json

from apexq import ApexqError, App, InvalidSettings
from apexq.client.declared import Declaration
from apexq.logs import EventLog
from apexq.settings.schema import Settings
from apexq.settings.sources import Config

log = EventLog("apexq.beat")


class Declarations:
    """`bad_edit` says why the file was not taken as it now stands, if it was not."""

    def __init__(
        self, app: App, config: Config, celery_entries: Sequence[Declaration] = ()
    ) -> None:
        self._app, self._config, self._celery_entries = app, config, celery_entries
        self._versions, self._is_stale = self._look_at_files(), False
        self._adopt(config.load())
        self.bad_edit: str | None = None

    def refuse_an_emptied_file(self) -> None:
        for path, version in self._versions.items():
            if version is None and (path.exists() or path in self._filled):
                raise InvalidSettings(
                    f"{path} is gone or empty, as after a failed save. "
                    f"To declare nothing, leave a comment in it."
                )

    def reload_if_changed(self) -> None:
        """A change counts once it has stood for a tick, so that a half-saved file is not read."""
        versions = self._look_at_files()
        if versions != self._versions:
            self._versions, self._is_stale = versions, True
        elif self._is_stale:
            self._is_stale = False
            try:
                self.refuse_an_emptied_file()
                self._adopt(self._config.load())
            except ApexqError as error:
                self.bad_edit = str(error)
                log(logging.ERROR, "config.rejected", error=self.bad_edit)
            else:
                self.bad_edit = None
                log(logging.INFO, "config.reloaded", schedules=len(self.schedules))

    def _adopt(self, settings: Settings) -> None:
        declared = self._app.timetable.declarations(settings, self._config)
        for name in {each.name for each in declared} & {each.name for each in self._celery_entries}:
            raise InvalidSettings(f"{name!r} is both a schedule and an entry of beat_schedule.")
        self.throttles = self._app.registry.rules(settings)
        if settings.schedules_enabled:
            declared += self._celery_entries
        self.settings, self.schedules = settings, sorted(declared, key=lambda each: each.name)
        self._filled = {path for path, version in self._versions.items() if version}
        self.digest = digest_of([settings.limits, self.throttles, self.schedules])

    def _look_at_files(self) -> dict[Path, object]:
        return {path: _version_of(path) for path in self._config.paths}


def _version_of(path: Path) -> object:
    try:
        status = path.stat()
    except OSError:
        return None
    return (status.st_ino, status.st_mtime_ns, status.st_size) if status.st_size else None


def digest_of(value: object) -> str:
    return hashlib.sha256(to_json(value)).hexdigest()[:16]
