"""Assembles each Lua script: the shared helpers, then its own body between load and save."""

from dataclasses import dataclass
from functools import cache
from hashlib import sha1
from pathlib import Path

LUA = Path(__file__).with_name("lua")

# A transition runs on a full Redis too, which must drain. Those that add work check for room.
_TRANSITION = """#!lua flags=allow-oom
{helpers}
if not shared.load() then return encode({{unseeded = true}}) end
local reply = (function() {body} end)()
shared.save()
return encode(reply)"""

_QUERY = """#!lua flags=no-writes
{helpers}
if not shared.load() then return encode({{unseeded = true}}) end
return encode((function() {body} end)())"""

_SEED = """#!lua flags=allow-oom
{helpers}
return encode((function() {body} end)())"""


@dataclass(frozen=True)
class Script:
    source: bytes
    sha: bytes


@cache
def script(name: str) -> Script:
    """`name` is the script's path under lua/, such as 'transitions/claim'."""
    frame = {"transitions": _TRANSITION, "queries": _QUERY, "seed": _SEED}[name.partition("/")[0]]
    source = frame.format(helpers=_helpers(), body=_read(LUA / f"{name}.lua")).encode()
    return Script(source, sha1(source, usedforsecurity=False).hexdigest().encode())


@cache
def _helpers() -> str:
    first = [LUA / "lib" / "context.lua", LUA / "lib" / "keys.lua"]
    modules = sorted(set(LUA.glob("lib/*.lua")) - set(first))
    return "".join([*map(_read, first), *(f"do\n{_read(path)}end\n" for path in modules)])


def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8")
