"""Tells `apexq dev` when the user's code or settings have changed."""

import glob
import importlib.util
import os
import sys
import sysconfig
import time
from collections.abc import Generator, Iterable
from contextlib import suppress
from pathlib import Path

import click
import watchfiles

_NOT_SOURCE = frozenset({"__pycache__", "node_modules"})
_LIBRARIES = frozenset({"site-packages", "dist-packages"})
_SECONDS_BETWEEN_SCANS = 3  # without any event, since a network drive sends none

Stamp = tuple[int, int, int]


class Sources:
    """An event from the system only prompts a new scan, and the scan says what has changed.

    So it does not matter how an editor saves, or whether a whole folder is moved. Each folder is
    watched by itself, which keeps a virtual environment from using up the system's watches.
    """

    def __init__(self) -> None:
        self._roots = {Path.cwd()}
        self._named = {Path("apexq.toml").absolute(), Path(".env").absolute()}
        self._stamps: dict[Path, Stamp] = {}
        self._edited: set[Path] = set()
        self._folders: set[Path] = set()
        self._events: Generator[object, None, None] | None = None
        self._scanned_at = 0.0
        self.add(map(Path, sys.path))

    def add(self, paths: Iterable[Path]) -> None:
        """Also watches these files, and the code in these folders."""
        for path in (each.absolute() for each in paths if not _is_library(each)):
            (self._roots if path.is_dir() else self._named).add(path)
        self._stamps = self._scan() | self._stamps

    def wait_for_changes(self) -> list[Path]:
        """Waits only for a moment, and so mostly returns none."""
        is_new = self._events is None  # then it has missed whatever came since the last scan
        is_due = is_new or time.monotonic() > self._scanned_at + _SECONDS_BETWEEN_SCANS
        self._events = self._events or self._watch()
        try:
            if not (next(self._events) or is_due):
                return []
        except (OSError, RuntimeError) as error:
            self.close()
            if all(map(Path.is_dir, self._folders)):
                raise click.ClickException(
                    f"Cannot watch for changes: {error}. Set WATCHFILES_FORCE_POLLING=true."
                ) from None
        before, self._stamps = self._stamps, self._scan()
        changed = {path for path, _ in before.items() ^ self._stamps.items()}
        self._edited |= changed
        return sorted(changed)

    def remove_bytecode(self) -> None:
        """Python trusts a .pyc whose source has the same size, and a time in the same second."""
        for path in self._edited:
            for compiled in _cache_of(path).glob(f"{glob.escape(path.stem)}.*.pyc"):
                with suppress(OSError):
                    compiled.unlink()

    def close(self) -> None:
        if self._events:
            self._events.close()
        self._events = None

    def _watch(self) -> Generator[object, None, None]:
        return watchfiles.watch(
            *self._folders,
            watch_filter=self._may_matter,
            recursive=False,
            debounce=300,
            rust_timeout=100,
            yield_on_timeout=True,
        )

    def _may_matter(self, change: watchfiles.Change, name: str) -> bool:
        path = Path(name)
        if path in self._folders and change is not watchfiles.Change.modified:
            self._folders.discard(path)  # one that is made anew needs a new watch
            return True
        is_code = path.suffix == ".py" or (_is_importable(path) and os.path.isdir(path))  # noqa: PTH112
        return is_code or path.name in {each.name for each in self._named}

    def _scan(self) -> dict[Path, Stamp]:
        files, folders = set(self._named), set[Path]()
        for root in self._roots:
            for top, inner, names in os.walk(root, followlinks=True):
                folder = Path(top).resolve()
                is_new = folder not in folders
                inner[:] = [each for each in inner if is_new and _is_importable(folder / each)]
                folders.add(folder)
                files.update(folder / each for each in names if each.endswith(".py"))
        stamps = {}
        for path in files:
            with suppress(OSError):
                if path in self._named or not path.name.startswith("."):  # editors' own files
                    found = path.stat()
                    stamps[path] = found.st_mtime_ns, found.st_ctime_ns, found.st_size
                    if path in self._named or path.is_symlink():
                        folders.add(path.resolve().parent)
        if folders != self._folders:
            self._folders = folders
            self.close()
        self._scanned_at = time.monotonic()
        return stamps


def _is_importable(folder: Path) -> bool:
    """That leaves out .git, .venv, .apexq and the like."""
    name = folder.name
    is_package = name.isidentifier() and name not in _NOT_SOURCE
    return is_package and not os.access(folder / "pyvenv.cfg", os.F_OK)


def _is_library(path: Path) -> bool:
    pythons_own = (sysconfig.get_path(each) for each in ("stdlib", "platstdlib", "scripts"))
    return bool(_LIBRARIES.intersection(path.parts)) or any(map(path.is_relative_to, pythons_own))


def _cache_of(source: Path) -> Path:
    return Path(importlib.util.cache_from_source(str(source))).parent
