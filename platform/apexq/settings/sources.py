"""Reads settings: keyword arguments win over APEXQ_* variables, which win over the files."""

import os
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from apexq.errors import InvalidSettings, did_you_mean
from apexq.settings.schema import (
    TIMING_KEYS,
    Limits,
    Retention,
    ScheduleEntry,
    Section,
    Settings,
    ThrottleEntry,
)

_PREFIX = "APEXQ_"
_LARGEST_FILE = 2**22
# Besides the command's own variables, Kubernetes adds some for each Service named apexq-something.
_NOT_SETTINGS = re.compile(
    r"APEXQ_(?!(?:LIMITS|RETENTION|SCHEDULES|THROTTLES)__)"
    r"(APP|CONFIG|OVERRIDES|(\w+_)?(SERVICE_HOST|SERVICE_PORT\w*|PORT|PORT_\d+_\w+))"
)
_SECTIONS: dict[str, type[Section]] = {
    "limits": Limits,
    "retention": Retention,
    "schedules": ScheduleEntry,
    "throttles": ThrottleEntry,
}

Table = dict[str, Any]


@dataclass(frozen=True)
class Config:
    """Where an app's settings come from. Beat loads them again when a file changes."""

    paths: tuple[Path, ...]  # apexq.toml, and any that overrides it
    required: frozenset[Path]
    keywords: Mapping[str, Any] = field(repr=False)  # redis_url may hold a password

    @classmethod
    def find(cls, path: str | Path | None, keywords: Mapping[str, Any]) -> "Config":
        # The variable wins, or a deployment's own file would be ignored without a word.
        named = os.environ.get("APEXQ_CONFIG") or path
        overrides = os.environ.get("APEXQ_OVERRIDES")
        paths = tuple(Path(each).absolute() for each in (named or "apexq.toml", overrides) if each)
        return cls(paths, frozenset(paths if named else paths[1:]), keywords)

    def __str__(self) -> str:
        return " or ".join(map(str, self.paths))

    def overridden(self, **keywords: Any) -> "Config":
        return replace(self, keywords=overlay(dict(self.keywords), keywords))

    def load(self) -> Settings:
        layers = {
            **{str(path): self._read_file(path) for path in self.paths},
            "the environment": _read_environment(),
            "App(...)": dict(self.keywords),
        }
        merged: Table = {}
        for source, layer in layers.items():
            _validate(layer, source)  # alone, so that an error names its source
            merged = overlay(merged, layer)
        return Settings.model_validate(merged)

    def _read_file(self, path: Path) -> Table:
        if not (path in self.required or path.exists()):
            return {}
        import tomllib  # only a program with a file pays for it

        try:
            if path.stat().st_size > _LARGEST_FILE:
                raise InvalidSettings(f"{path} is larger than 4 MiB; is it the right file?")
            return tomllib.loads(text := path.read_text(encoding="utf-8-sig"))
        except OSError as error:
            raise InvalidSettings(f"{path} cannot be read: {error.strerror}.") from None
        except UnicodeDecodeError:
            raise InvalidSettings(f"{path} is not UTF-8 text; save it as UTF-8.") from None
        except tomllib.TOMLDecodeError as error:
            raise InvalidSettings(
                f"{path} is not valid TOML: {error}.{_pasted(text, error)}"
            ) from None


def _pasted(text: str, error: ValueError) -> str:
    """Names what a copy from a web page left at the error. The line may hold a password."""
    if not (at := re.search(r"line (\d+), column (\d+)\)$", str(error))):
        return ""
    rest = text.split("\n")[int(at[1]) - 1][int(at[2]) - 1 :]
    if rest.startswith("```"):
        return " That line is a Markdown fence; remove it."
    name = "" if rest[:1].isascii() else unicodedata.name(rest[0], "").lower()
    return name and f" There is a {name} there; type a plain character in its place."


def overlay(lower: Table, upper: Table, depth: int = 0) -> Table:
    """Merge two layers. A schedule has one timing, so the upper layer's replaces the lower's."""
    merged = dict(lower)
    if depth == 2 and not upper.keys().isdisjoint(TIMING_KEYS):
        is_interval = not upper.keys().isdisjoint(("fixed_rate", "fixed_delay"))
        replaced = TIMING_KEYS if is_interval else (*TIMING_KEYS, "initial_delay")
        merged = {key: value for key, value in lower.items() if key not in replaced}
    if depth == 2 and "job" in lower and upper.get("job", lower["job"]) != lower["job"]:
        merged.pop("args", None)  # they were another job's
    spellings = {_as_variable(key): key for key in lower}
    for spelt, value in upper.items():
        key = spelt if spelt in lower else spellings.get(spelt, spelt)
        if isinstance(value, dict) and isinstance(merged.get(key), dict) and depth < 3:
            value = overlay(merged[key], value, depth + 1)
        merged[key] = value
    return merged


def _as_variable(key: str) -> str:
    """How a key such as 'Nightly cleanup' reads after a trip through a variable's name."""
    return re.sub(r"\W", "_", key.lower())


def _read_environment() -> Table:
    table: Table = {}
    for variable, value in sorted(os.environ.items()):
        if variable.startswith(_PREFIX) and value and not _NOT_SETTINGS.fullmatch(variable):
            *sections, key = variable.removeprefix(_PREFIX).lower().split("__")
            inner = table
            for section in sections:
                inner = inner.setdefault(section, {})
                if not isinstance(inner, dict):
                    raise InvalidSettings(
                        f"{variable} is part of a setting that is also set whole."
                    )
            inner[key] = value.strip()
    return table


def _validate(layer: Table, source: str) -> None:
    try:
        Settings.model_validate(layer)
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(map(str, problem["loc"]))
        if source == "the environment":
            key = _PREFIX + key.upper().replace(".", "__")
        raise InvalidSettings(f"In {source}, {key}: {_explain(problem)}") from None


def _explain(problem: ErrorDetails) -> str:
    first, last = problem["loc"][0], problem["loc"][-1]
    if problem["type"] == "extra_forbidden":
        known = (_SECTIONS[str(first)] if len(problem["loc"]) > 1 else Settings).model_fields
        elsewhere = [f"limits.{key}" for key in Limits.model_fields if key not in known]
        hint = did_you_mean(str(last), [*known, *elsewhere])
        return f"unknown key.{hint or ' Expected one of: ' + ', '.join(known) + '.'}"
    if problem["type"] == "value_error":
        return str(problem["ctx"]["error"])
    if problem["type"] in ("model_type", "dict_type"):
        return "expected a table of settings."
    if first in ("redis_url", "sentinel_password"):
        return "expected text."
    return f"it is {problem['input']!r:.80}. {problem['msg']}."
