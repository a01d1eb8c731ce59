"""Writes the entry of one class, function, attribute or option."""

import re
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass, field

import griffe

from manual import source
from manual.source import Thing

# A key of the first that has no docstring is the option of that name in one of the others.
SAME_AS = {
    "ScheduledOptions": ("Changes", "Placement"),
    "ScheduleEntry": ("ScheduledOptions", "Changes", "Placement"),
    "SettingsKeywords": ("Settings",),
}
_STARS = {griffe.ParameterKind.var_positional: "*", griffe.ParameterKind.var_keyword: "**"}


def item(term: str, type_name: str | None, text: str) -> str:
    """An item of a list. Four spaces keep its later paragraphs inside it, in any Markdown."""
    head = f"- **`{term}`**" + (f" (`{type_name}`)" if type_name else "")
    return f"{head}: {textwrap.indent(text, '    ').lstrip()}"


def wrapped(opening: str, names: Iterable[str]) -> str:
    text = f"{opening} {', '.join(names)}."
    return textwrap.fill(text, 96, break_long_words=False, break_on_hyphens=False)


def listed(title: str, items: list[str]) -> list[str]:
    gap = "\n\n" if any("\n\n" in each for each in items) else "\n"
    return [f"{title}:", gap.join(items)] if items else []


@dataclass
class Writer:
    """`places` has the address of each thing that a page describes, by the thing's path."""

    places: dict[str, str]
    problems: list[str] = field(default_factory=list)

    def entry(self, name: str, thing: Thing) -> str:
        if thing.is_function:
            parts = self._callable(name, thing, thing)
        elif thing.is_class:
            parts = self._class(name, thing)
        else:
            parts = self._attribute(thing)
        return "\n\n".join([f"### `{name}`", *parts])

    def text(self, thing: Thing) -> str:
        texts = [each.value for each in source.sections(thing) if each.kind.value == "text"]
        if not texts:
            self.problems.append(f"{thing.path} has no docstring.")
        return "\n\n".join(texts)

    def option_link(self, owner: Thing, name: str) -> str:
        """To where an option is described."""
        own = source.members(owner)[name]
        endings = (f".{each}.{name}" for each in SAME_AS.get(own.parent.name, ()))
        others = (path for ending in endings for path in self.places if path.endswith(ending))
        path = own.path if own.docstring else next(others, own.path)
        if path not in self.places:
            self.problems.append(f"No page describes the option {own.path}.")
        return f"[`{name}`]({self.places.get(path)})"

    def _attribute(self, thing: Thing) -> list[str]:
        shown = thing.annotation or (thing.parent.is_module and thing.value)
        type_line = [f"Type: `{source.type_of(shown)}`"] if shown else []
        return [*type_line, self.text(thing), *self._raises(thing)]

    def _class(self, name: str, thing: Thing) -> list[str]:
        if name.startswith("app."):  # a part of the app, which users do not make
            return [self.text(thing)]
        described = self._described(thing, "parameters")
        if described or (thing.name in source.exported() and self._takes_arguments(thing)):
            parts = self._callable(name, thing.members["__init__"], thing)
        else:
            parts = [self.text(thing), *self._bases(thing), *self._raises(thing)]
        attributes = self._described(thing, "attributes")
        items = [item(key, None, text) for key, text in attributes.items()]
        for key, member in source.members(thing).items():
            if member.path in self.places or key in described or key in attributes:
                continue
            if member.is_function:
                self.problems.append(f"No page describes {member.path}.")
            elif member.annotation:
                items.append(item(key, source.type_of(member.annotation), self.text(member)))
            else:  # a member of an enum, or a constant
                value = str(member.value).replace("'", '"')
                items.append(item(key, value if value[0] == '"' else None, self.text(member)))
        return [*parts, *listed("Attributes", items)]

    def _takes_arguments(self, thing: Thing) -> bool:
        """Records and errors have an `__init__` too, but only apexq calls it."""
        is_record = thing.path.startswith(("apexq.records.", "apexq.errors."))
        return (
            "__init__" in thing.members
            and not is_record
            and thing.name not in ("Context", "Future", "Job")
        )

    def _bases(self, thing: Thing) -> list[str]:
        if not thing.path.startswith("apexq.errors."):
            return []
        return [f"It derives from {' and '.join(f'`{base}`' for base in thing.bases)}."]

    def _callable(self, name: str, function: Thing, documented: Thing) -> list[str]:
        described = self._described(documented, "parameters")
        # An overload has the precise types, where the function itself has Any.
        precise = {each.name: each for form in function.overloads or () for each in form.parameters}
        parameters = [each for each in function.parameters if each.name != "self"]
        items = []
        for parameter in parameters:
            term = _STARS.get(parameter.kind, "") + parameter.name
            if not (text := described.pop(term, "")):
                self.problems.append(f"{documented.path} does not describe {term}.")
            parameter = precise.get(parameter.name, parameter)
            if options := source.options_of(parameter):
                links = (self.option_link(options, key) for key in source.members(options))
                items.append(item(term, None, f"{text}\n{wrapped('Any of', links)}"))
            else:
                items.append(item(term, _telling(source.type_of(parameter.annotation)), text))
        self.problems += [f"{documented.path} has no parameter {each}." for each in described]
        returns = [
            "Returns "
            + re.sub(r"^(?!True|False).", lambda first: first[0].lower(), each.description)
            for section in source.sections(documented)
            if section.kind.value == "returns"
            for each in section.value
        ]
        return [
            f"```python\n{_signature(name, function, parameters)}\n```",
            self.text(documented),
            *listed("Parameters", items),
            *["\n".join(returns)] * bool(returns),
            *self._raises(documented),
        ]

    def _raises(self, thing: Thing) -> list[str]:
        items = [
            f"- `{each.annotation}`: {textwrap.indent(each.description, '    ').lstrip()}"
            for section in source.sections(thing)
            if section.kind.value == "raises"
            for each in section.value
        ]
        return listed("Raises", items)

    def _described(self, thing: Thing, kind: str) -> dict[str, str]:
        found = (each for each in source.sections(thing) if each.kind.value == kind)
        return {each.name: each.description for section in found for each in section.value}


def _telling(type_name: str) -> str | None:
    """Leaves out a type that only a type checker can use."""
    return None if re.search(r"\b(JobClass|Handler|Scheduled|P)\b", type_name) else type_name


def _signature(name: str, function: Thing, parameters: list[griffe.Parameter]) -> str:
    parts: list[str] = []
    for each in parameters:
        is_starred = any(part.startswith("*") for part in parts)
        if each.kind is griffe.ParameterKind.keyword_only and not is_starred:
            parts.append("*")
        stars = _STARS.get(each.kind, "") if each.kind else ""
        default = "" if stars or each.default is None else f"={each.default}".replace("'", '"')
        parts.append(stars + each.name + re.sub(r"=_.*", "=...", default).replace("dict()", "{}"))
    returned = _telling(source.type_of(function.returns or "None").removeprefix("builtins."))
    says_little = returned in ("None", "Any", "object", "Iterator[None]")
    tail = f" -> {returned}" if returned and len(returned) < 40 and not says_little else ""
    head = f"await {name}" if "async" in function.labels else name
    if len(line := f"{head}({', '.join(parts)}){tail}") <= 76:
        return line
    return f"{head}(\n" + "".join(f"    {part},\n" for part in parts) + f"){tail}"
