"""Redis gets the Lua without its comments, and otherwise as it was written."""

import re

import pytest

from apexq.store.scripts import Library, library

TOKEN = re.compile(
    rb"""(?:--)?\[(=*)\[.*?\]\1\]  # a long comment or string
    | --[^\n]*
    | '(?:\\.|[^'\\\n])*'
    | "(?:\\.|[^"\\\n])*"
    | \w+ | \n | \S""",
    re.DOTALL | re.VERBOSE,
)


def code_of(source):
    return [token[0] for token in TOKEN.finditer(source) if not token[0].startswith(b"--")]


def test_stripping_changes_no_code_no_string_and_no_line_number():
    source, stripped = library().source, library().stripped()
    assert code_of(stripped) == code_of(source)
    assert len(stripped) < 0.8 * len(source)


@pytest.mark.parametrize(
    "source", [b"x = '---'", b"x = [[a\n  b]]", b"--[[ a -- b ]]\nf()\n--[[ c ]]"]
)
def test_that_check_notices_lua_that_stripping_would_change(source):
    assert code_of(Library(source, {}, []).stripped()) != code_of(source)
