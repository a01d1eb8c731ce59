"""Assembles the Lua into one library of Redis functions.

As scripts for EVALSHA, each call would define all the modules anew, which takes longer than most
transitions. The library's name has its digest in it, so that two releases can run side by side.
"""

import re
from bisect import bisect_right
from dataclasses import dataclass
from functools import cache
from hashlib import sha256
from pathlib import Path

from pydantic_core import to_json

LUA = Path(__file__).with_name("lua")
_SCRIPT_FOLDERS = ("transitions", "queries", "setup")


@dataclass(frozen=True)
class Library:
    source: bytes
    functions: dict[str, bytes]  # by the script's path under lua/, such as 'transitions/exchange'
    first_lines: list[tuple[int, str]]  # where in the source each file begins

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
    files = {path.relative_to(LUA).as_posix(): _read(path) for path in sorted(LUA.rglob("*.lua"))}
    name = f"apexq_{sha256(to_json(files)).hexdigest()[:12]}"
    lines = [f"#!lua name={name}", *files.pop("loader.lua").splitlines()]
    functions, first_lines = {}, [(2, "loader.lua")]
    for path, text in files.items():
        script = path.removesuffix(".lua")
        module, folder = script.replace("/", "."), script.partition("/")[0]
        lines.append(f"sources['{module}'] = function(...)")
        first_lines.append((len(lines) + 1, path))
        lines += [*text.splitlines(), "end"]
        if folder in _SCRIPT_FOLDERS:
            function = f"{name}_{script.replace('/', '_')}"
            functions[script] = function.encode()
            lines.append(f"register('{function}', '{folder}', '{module}')")
    return Library("\n".join(lines).encode(), functions, first_lines)


def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8")
