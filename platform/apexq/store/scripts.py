"""Assembles the Lua into one library of Redis functions: the helpers, then each script.

As scripts for EVALSHA, each call would define all the helpers anew, which takes longer than most
transitions. The library's name has its digest in it, so that two releases can run side by side.
"""

from dataclasses import dataclass
from functools import cache
from hashlib import sha256
from pathlib import Path

LUA = Path(__file__).with_name("lua")


@dataclass(frozen=True)
class Library:
    name: str
    source: bytes

    def function(self, script: str) -> bytes:
        """`script` is its path under lua/, such as 'transitions/claim'."""
        return f"{self.name}_{script.replace('/', '_')}".encode()


@cache
def library() -> Library:
    first = [LUA / "lib" / "context.lua", LUA / "lib" / "keys.lua"]
    parts = [*map(_read, first)]
    parts += (f"do\n{_read(path)}end" for path in sorted(set(LUA.glob("lib/*.lua")) - set(first)))
    for kind in ("transitions", "queries", "setup"):
        parts += (
            f"register.{kind}('{kind}_{path.stem}', function()\n{_read(path)}end)"
            for path in sorted(LUA.glob(f"{kind}/*.lua"))
        )
    body = "\n".join(parts)
    name = f"apexq_{sha256(body.encode()).hexdigest()[:12]}"
    return Library(name, f"#!lua name={name}\nlocal LIBRARY = '{name}'\n{body}".encode())


def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8")
