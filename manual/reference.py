"""Makes the pages of docs/reference from the outlines in manual/pages.

An outline is Markdown, in which these lines stand for generated text:

    ::: app.enqueue       the entry of one name
    ::: app.jobs.*        the entries of a class's members, or of a TypedDict's own options
    ::: settings Limits   the settings of one section
    ::: commands          every subcommand
    ::: index             a list of every name

A name in backticks becomes a link to its entry, and so does "the option `name`". An outline writes
its other links from docs/reference, wherever its page is.
"""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from manual import ROOT, command, settings, source
from manual.python import Writer, wrapped

OUTLINES = ROOT / "manual" / "pages"
_DIRECTIVE = re.compile(r"^::: (.*)$", re.MULTILINE)
_NOTICE = "<!-- `make docs` generates this page from manual/pages/{} and the source. -->\n\n"
# Code blocks, headings, links and the terms of lists stay as they are.
_LINKABLE = re.compile(
    r"```.*?```|^#[^\n]*|\[[^]]*\]\([^)]*\)|\*\*`[^`]*`\*\*"
    r"|(?P<option>the\s+option\s+)?`(?P<name>[^`]*)`",
    re.DOTALL | re.MULTILINE,
)
# A type such as `list[Run]` or `Wait | None` links to what it holds.
_HOLDER = re.compile(r"(list\[|dict\[str, )?(?P<held>[A-Z]\w+)(\]| \| None)")


@dataclass
class Generated:
    pages: dict[Path, str]
    problems: list[str]  # whatever is public and has no description


def generate() -> Generated:
    outlines = {
        path.relative_to(OUTLINES).as_posix(): path.read_text()
        for path in sorted(OUTLINES.rglob("*.md"))
    }
    reference = _Reference(outlines)
    pages = {ROOT / "docs/reference" / page: reference.page(page) for page in outlines}
    reference.check_exports()
    return Generated(pages, list(dict.fromkeys(reference.writer.problems)))


class _Reference:
    def __init__(self, outlines: dict[str, str]) -> None:
        self._outlines, self.writer = outlines, Writer({})
        self._names: dict[str, str] = {}  # the address of each entry
        self._options: dict[str, list[str]] = {}  # several pages have an option `queue`
        for page, outline in outlines.items():
            for directive in _DIRECTIVE.findall(outline):
                for name, thing in _entries(directive):
                    address = self.writer.places[thing.path] = f"{page}#{_anchor(name)}"
                    if source.is_options(thing.parent):
                        self._options.setdefault(name, []).append(address)
                    else:
                        self._names[name] = address

    def page(self, page: str) -> str:
        text = _DIRECTIVE.sub(lambda found: self._expand(found[1]), self._outlines[page])
        anchors = [_anchor(each) for each in re.findall(r"^#+ (.*)", text, re.MULTILINE)]
        self.writer.problems += [
            f"{page} has the anchor #{each} twice." for each in anchors if anchors.count(each) > 1
        ]
        parts = re.split(r"^(?=##)", text, flags=re.MULTILINE)
        text = "".join(self._with_links(part, page) for part in parts)
        text = re.sub(r"(?<=\]\()[^)]*", lambda found: _relative(found[0], page), text)
        return _NOTICE.format(page) + text

    def check_exports(self) -> None:
        places = self.writer.places
        things = list(source.exported().values())
        things += [each for name in source.PATHS for each in _methods(source.find(name))]
        self.writer.problems += [
            f"No page describes {each.path}." for each in things if each.path not in places
        ]

    def _expand(self, directive: str) -> str:
        match directive.split():
            case ["commands"]:
                return command.commands_text(self.writer.problems)
            case ["settings", section]:
                return settings.section_text(section, self.writer)
            case ["index"]:
                return self._index()
        return "\n\n".join(self.writer.entry(*each) for each in _entries(directive))

    def _index(self) -> str:
        groups: dict[str, list[str]] = {}
        for name, address in sorted(self._names.items(), key=lambda each: each[0].lower()):
            groups.setdefault(address.partition("#")[0], []).append(f"`{name}`")
        order = re.findall(r"\]\((python/\w+\.md)\)", self._outlines["python.md"])
        titles = {page: self._outlines[page].partition("\n")[0].lstrip("# ") for page in order}
        return "\n\n".join(wrapped(f"**{titles[page]}:**", groups[page]) for page in titles)

    def _with_links(self, part: str, page: str) -> str:
        """An entry links to each other entry once, and never to itself."""
        seen = {part.partition("\n")[0].strip("#` ")}

        def link(found: re.Match[str]) -> str:
            name = found["name"]
            if found["option"] and (addresses := self._options.get(name)):
                here = (each for each in addresses if each.startswith(f"{page}#"))
                return f"{found['option']}[`{name}`]({next(here, addresses[0])})"
            held = _HOLDER.fullmatch(name or "")
            target = held["held"] if held else name
            is_raised = part[found.end() :].startswith(":")
            if target not in self._names or (target in seen and not is_raised):
                return found[0]
            seen.add(target)
            return f"{found['option'] or ''}[`{name}`]({self._names[target]})"

        return _LINKABLE.sub(link, part)


def _entries(directive: str) -> Iterator[tuple[str, source.Thing]]:
    if directive.startswith("settings "):
        yield from settings.described(directive.split()[1]).items()
    elif directive.endswith(".*"):
        owner = source.find(prefix := directive.removesuffix(".*"))
        for name, member in source.members(owner).items():
            if not source.is_options(owner):
                yield f"{prefix}.{name}", member
            elif member.parent is owner and member.docstring:
                yield name, member
    elif directive not in ("commands", "index"):
        is_path = directive.startswith("apexq")
        yield directive.rpartition(".")[2] if is_path else directive, source.find(directive)


def _methods(owner: source.Thing) -> list[source.Thing]:
    """Those of `app.aio` are the app's own, and need no entries."""
    is_mirror = owner.name == "AsyncApp"
    return [each for each in source.members(owner).values() if each.is_function and not is_mirror]


def _anchor(heading: str) -> str:
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


def _relative(address: str, page: str) -> str:
    path, mark, anchor = address.partition("#")
    if not path or "://" in path:
        return address
    if path == page and anchor:
        return mark + anchor
    relative = posixpath.relpath(
        f"/docs/reference/{path}", posixpath.dirname(f"/docs/reference/{page}")
    )
    return relative + mark + anchor
