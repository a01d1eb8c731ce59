"""Assembles the Lua into one library of Redis functions.

As scripts for EVALSHA, each call would define all the modules anew, which takes longer than most
transitions. The library's name has its digest in it, so that two releases can run side by side.
"""

import os
import re
from bisect import bisect_right
from collections.abc import Iterator
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from pydantic_core import to_json

LUA = Path(__file__).with_name("lua")
_SCRIPT_FOLDERS = ("transitions", "queries", "setup")


class Library(NamedTuple):
    source: bytes
    functions: dict[str, bytes]  # by the script's path under lua/, such as 'transitions/exchange'
    first_lines: list[tuple[int, str]]  # where in the source each file begins

    def stripped(self) -> bytes:
        """Without comments and indents, which Redis would keep in memory. Lines keep their numbers.

        This does not parse the Lua, so a test checks that it changes no string and no code.
        """
        return re.sub(rb"\n +", b"\n", re.sub(rb"--[- ].*", b"", self.source))

    def locate(self, message: str) -> str:
        """Redis's error, with the file and line in place of each line of the whole library."""

        def in_its_file(found: re.Match[str]) -> str:
            line = int(found[1])
            at = bisect_right(self.first_lines, line, key=lambda entry: entry[0])
            first, path = self.first_lines[at - 1]
            return f"{path}:{line - first + 1}"

        return re.sub(r"@?user_function:(\d+)", in_its_file, message)


@cache
def library() -> Library:
    files = dict(sorted(_read_files()))
    name = f"apexq_{sha256(to_json(files)).hexdigest()[:12]}"
    parts = [f"#!lua name={name}\n{files.pop('loader.lua')}\n"]
    functions, first_lines, lines = {}, [(2, "loader.lua")], 0
    for path, text in files.items():
        script = path.removesuffix(".lua")
        module, folder = script.replace("/", "."), script.partition("/")[0]
        lines += parts[-1].count("\n")
        first_lines.append((lines + 2, path))
        parts.append(f"sources['{module}'] = function(...)\n{text}\nend\n")
        if folder in _SCRIPT_FOLDERS:
            function = f"{name}_{script.replace('/', '_')}"
            functions[script] = function.encode()
            parts[-1] += f"register('{function}', '{folder}', '{module}')\n"
    return Library("".join(parts).encode(), functions, first_lines)


def _read_files() -> Iterator[tuple[str, str]]:
    """The path under lua/ and the text of each file. `Path.rglob` would take twice as long."""
    for folder, _, names in os.walk(LUA):
        parts = Path(folder).relative_to(LUA).parts
        for name in names:
            if name.endswith(".lua"):
                yield "/".join((*parts, name)), _read(Path(folder, name))


def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8")
