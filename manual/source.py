"""Reads the public names from the source, without importing it."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any

import griffe

from manual import ROOT

# The modules whose `__all__` is public.
PUBLIC = ("apexq", "apexq.sqlalchemy", "apexq.django", "apexq_testkit")

# What the pages call a thing, if no public module exports it under that name.
PATHS = {
    "app": "apexq.App",
    "app.aio": "apexq.client.aio.AsyncApp",
    "app.flex_queue": "apexq.client.flex_queue.FlexQueue",
    "app.jobs": "apexq.client.jobs.Jobs",
    "app.tenants": "apexq.client.tenants.Tenants",
    "app.triggers": "apexq.client.triggers.Triggers",
    "ctx": "apexq.Context",
    "ctx.aio": "apexq.jobs.context.AsyncContext",
    "db": "apexq.sqlalchemy.Database",
    "harness": "apexq_testkit.Harness",
}

# Members that only apexq's own packages use, though their names have no underscore.
INTERNAL = {
    "App": """
        address begin celerys_zone collecting config configured_address databases find_queue
        flex_queue import_jobs inspection lookup mark_as_sent_later middleware open_store
        open_transaction outbox_health own_databases prepare registry store timetable user_options
    """,
    "Backend": """
        app enqueue get_result supports_async_task supports_defer supports_get_result
        supports_priority validate_task
    """,
    "Context": "checkpoint_hooks counted failures_in_a_row note_committed source times_counted",
    "Database": "on_loop require_tables tables",
    "Future": "model",
    "Retry": "delay throttle",
    "Throttle": "rule",
    "WaitFor": "args name queue spec",
}

Thing = Any  # a griffe object, whose class depends on what it describes


@cache
def _modules() -> griffe.ModulesCollection:
    loader = griffe.GriffeLoader(search_paths=[ROOT / "platform", ROOT / "testkit"])
    loader.load("apexq")
    loader.load("apexq_testkit")
    return loader.modules_collection


def _target(thing: Thing) -> Thing:
    return thing.final_target if thing.is_alias else thing


@cache
def exported() -> dict[str, Thing]:
    modules = [_modules()[name] for name in PUBLIC]
    return {str(name): _target(each[str(name)]) for each in modules for name in each.exports}


def find(name: str) -> Thing:
    """By a page's name for it, such as `app.jobs.get` or `Cron`, or by its whole path."""
    if name in exported():
        return exported()[name]
    if name in PATHS or name.startswith("apexq"):
        return _target(_modules()[PATHS.get(name, name)])
    owner, member = name.rsplit(".", 1)
    return _target(find(owner).all_members[member])


def members(owner: Thing) -> dict[str, Thing]:
    """A class's public members, with those that it inherits first."""
    hidden = [*INTERNAL.get(owner.name, "").split(), "model_config"]
    return {
        name: _target(member)
        for each in (*reversed(owner.mro()), owner)
        for name, member in each.members.items()
        if not name.startswith("_") and name not in hidden
    }


def is_options(owner: Thing) -> bool:
    """True for a TypedDict, whose keys are keyword arguments."""
    return bool(owner.is_class) and any(
        str(base) == "TypedDict" for each in (owner, *owner.mro()) for base in each.bases
    )


def options_of(parameter: griffe.Parameter) -> Thing | None:
    """The X of `**options: Unpack[X]`."""
    annotation: Any = parameter.annotation
    is_unpacked = str(annotation).startswith("Unpack[")
    return _target(_modules()[annotation.slice.canonical_path]) if is_unpacked else None


def type_of(annotation: Any) -> str:
    """As a reader would write it, with most of apexq's aliases spelled out."""
    text = "".join(_spelled_out(annotation)).replace("'", '"')
    return re.sub(r"Literal\[(.*?)\]", lambda found: found[1].replace(", ", " | "), text)


def _spelled_out(annotation: Any) -> Iterator[str]:
    for part in [annotation] if isinstance(annotation, str) else annotation.iterate(flat=True):
        if meaning := _meaning_of_alias(getattr(part, "canonical_path", "")):
            yield from _spelled_out(meaning)
        else:
            yield str(part)


def _meaning_of_alias(path: str) -> Any:
    try:
        thing = _target(_modules()[path])
    except (KeyError, ValueError):  # it is another library's, or no name at all
        return None
    is_alias = thing.is_attribute and not str(thing.value).startswith(("TypeVar", "ParamSpec"))
    return thing.value if is_alias and thing.name not in ("Duration", "Middleware") else None


def sections(thing: Thing) -> list[Any]:
    """The parts of its docstring, which is in Google's style."""
    return list(thing.docstring.parse("google", warnings=False)) if thing.docstring else []
