"""Writes the settings of one section, with their defaults."""

import json
from typing import Any

from apexq.settings import schema
from manual import source
from manual.python import Writer, wrapped

# Each section's class, and how the names of its settings begin.
SECTIONS = {
    "Settings": "",
    "Limits": "limits.",
    "Retention": "retention.",
    "ScheduleEntry": "schedules.NAME.",
    "ThrottleEntry": "throttles.NAME.",
}
_SIZES = {2**20: "1 MiB", 2**30: "1 GiB"}


def described(section: str) -> dict[str, source.Thing]:
    """By whole name. A setting that is a section has a heading of the page instead."""
    prefix, fields = SECTIONS[section], source.members(source.find(f"{schema.__name__}.{section}"))
    return {
        prefix + key: field
        for key, field in fields.items()
        if field.docstring or section != "ScheduleEntry"
    }


def section_text(section: str, writer: Writer) -> str:
    owner, parts = source.find(f"{schema.__name__}.{section}"), []
    for name, field in described(section).items():
        default = getattr(schema, section).model_fields[field.name].default
        if not is_section(name):
            has_default = isinstance(default, int | str) and section != "ThrottleEntry"
            parts += [f"### `{name}`", writer.text(field)]
            parts += [f"Default: {_shown(default)}"] if has_default else []
    if others := [key for key, field in source.members(owner).items() if not field.docstring]:
        links = (writer.option_link(owner, key) for key in others)
        parts += ["### The other keys", wrapped("These mean the same as in Python:", links)]
    return "\n\n".join(parts)


def is_section(name: str) -> bool:
    return any(prefix.startswith(f"{name}.") for prefix in SECTIONS.values())


def _shown(default: Any) -> str:
    written = f"{default:_}" if type(default) is int else json.dumps(default)
    return f"`{written}`" + (f", which is {_SIZES[default]}" if default in _SIZES else "")
