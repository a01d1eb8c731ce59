"""Finds the fields that are declared with `repr=False`, and keeps their values out of sight.

A field is hidden by its name, at any depth of a value. That needs no knowledge of which member of
a union the value is, and it errs only towards hiding too much.
"""

import dataclasses
import json
import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Set
from functools import cached_property
from typing import Any, get_args, get_origin, get_type_hints
from urllib.parse import quote, quote_plus

import pydantic  # for RootModel, which is slow to import and seldom needed
from pydantic import BaseModel
from pydantic.fields import FieldInfo

HIDDEN = "[hidden]"

_SHORTEST_TEXT = 6  # anything shorter would match ordinary words and numbers
# Pydantic quotes only the two ends of a long input, which a search for the value would miss.
_QUOTED_INPUT = re.compile(r"(?<=input_value=).{0,200}?(?=, input_type=)", re.DOTALL)


@dataclasses.dataclass(frozen=True)
class Hidden:
    """What one type hides. It is false if that is nothing."""

    names: frozenset[str] = frozenset()
    is_whole: bool = False  # as for Annotated[str, Field(repr=False)]

    @classmethod
    def of(cls, annotation: object) -> "Hidden":
        names: set[str] = set()
        is_whole = _collect(annotation, names, {})
        return cls(frozenset(names), is_whole)

    def __bool__(self) -> bool:
        return self.is_whole or bool(self.names)

    def mask(self, value: Any) -> Any:
        """A copy of a JSON value, with HIDDEN in place of each hidden part."""
        if self.is_whole:
            return HIDDEN
        return Secrets(self.names).scrub(value) if self.names else value

    def texts_in(self, value: object) -> set[str]:
        """The hidden parts of a value or of its JSON, in each form in which text may quote them."""
        leaves = _leaves(value, self.names, self.is_whole, set())
        return {text for leaf in leaves for text in _spellings(leaf)}


@dataclasses.dataclass(frozen=True)
class Secrets:
    """The names of one job's hidden fields, and their values as text."""

    names: Set[str]
    texts: Set[str] = frozenset()

    def scrub(self, value: Any) -> Any:
        """A copy of some text or of a JSON value, without any of them."""
        if isinstance(value, dict):
            return {
                self.scrub(key): HIDDEN if key in self.names else self.scrub(part)
                for key, part in value.items()
            }
        if isinstance(value, list | tuple):
            return [self.scrub(part) for part in value]
        if isinstance(value, str):
            for text in self._longest_first:
                value = value.replace(text, HIDDEN)
            return _QUOTED_INPUT.sub(HIDDEN, value)
        return HIDDEN if isinstance(value, int | float) and str(value) in self.texts else value

    @cached_property
    def _longest_first(self) -> list[str]:
        """One text may contain another."""
        return sorted(self.texts, key=len, reverse=True)


def names_of(name: str, field: FieldInfo) -> set[str]:
    """Each key under which a model's field may be stored."""
    aliases = getattr(field.validation_alias, "choices", [field.validation_alias])
    keys = (getattr(alias, "path", [alias])[0] for alias in aliases)
    return {
        key for key in (name, field.alias, field.serialization_alias, *keys) if isinstance(key, str)
    }


def _collect(annotation: Any, names: set[str], known: dict[int, bool]) -> bool:
    """Adds the names of the hidden fields within a type. `known` has the answers so far, by id.

    Returns True if a hidden part has no name in JSON, so the field around it must be hidden.
    """
    if isinstance(annotation, FieldInfo | dataclasses.Field):
        return annotation.repr is False
    found = [_collect(each, names, known) for each in get_args(annotation)]
    kind = get_origin(annotation) or annotation
    aliased = getattr(kind, "__value__", None) or getattr(kind, "__supertype__", None)
    if (aliased or isinstance(kind, type)) and id(kind) not in known:
        known[id(kind)] = False  # for a type that contains itself
        if aliased:
            known[id(kind)] = _collect(aliased, names, known)
        for keys, declarations in () if aliased else _fields_of(kind):
            if sum(_collect(each, names, known) for each in declarations):
                names.update(keys)
                known[id(kind)] = issubclass(kind, pydantic.RootModel | tuple)
    return any(found) or known.get(id(kind), False)


def _fields_of(kind: type) -> Iterator[tuple[set[str], Iterable[object]]]:
    """Each field's names, and everything that may declare it hidden."""
    if issubclass(kind, BaseModel) and kind is not BaseModel:
        kind.model_rebuild(raise_errors=False)
        for name, info in kind.model_fields.items():
            yield names_of(name, info), (info.annotation, *_infos(info, info.default))
    elif dataclasses.is_dataclass(kind) or issubclass(kind, dict | tuple):  # TypedDict, NamedTuple
        try:
            hints = get_type_hints(kind, include_extras=True)
        except NameError:
            hints = kind.__annotations__
        for name, hint in hints.items():
            field = getattr(kind, "__dataclass_fields__", {}).get(name)
            infos = _infos(field and field.default, *get_args(hint))
            yield {name}.union(*(names_of(name, each) for each in infos)), (hint, field, *infos)


def _infos(*candidates: object) -> list[FieldInfo]:
    return [each for each in candidates if isinstance(each, FieldInfo)]


def _leaves(value: Any, names: Set[str], is_hidden: bool, seen: set[int]) -> Iterator[object]:
    parts: list[tuple[object, object]]
    if isinstance(value, Mapping):
        parts = list(value.items())
    elif isinstance(value, BaseModel):
        parts = list(value)
    elif dataclasses.is_dataclass(value):
        parts = [(each.name, getattr(value, each.name, None)) for each in dataclasses.fields(value)]
    elif isinstance(value, list | tuple | set | frozenset | deque):
        parts = [(None, part) for part in list(value)]
    else:
        yield from [value] * is_hidden
        return
    if id(value) not in seen:  # a step may have made a cycle
        for key, part in parts:
            yield from _leaves(part, names, is_hidden or key in names, seen | {id(value)})


def _spellings(leaf: object) -> set[str]:
    text = repr(leaf)[2:-1] if isinstance(leaf, bytes) else str(leaf)
    if len(text) < _SHORTEST_TEXT:
        return set()
    for_urls = (each(text, errors="replace") for each in (quote, quote_plus))
    in_json = (json.dumps(text, ensure_ascii=each)[1:-1] for each in (True, False))
    plain = {text, *in_json}
    return {*plain, *(repr(each)[1:-1] for each in plain), *for_urls}
