"""Follows a page of the docs as a reader would.

A `python` or `toml` block starts with a comment that names its file, such as `# jobs.py`, or
`# jobs.py, continued` to add to it. In a `console` block, each `$` line is run and must print what
follows it, where … stands for any text. `apexq dev` keeps running until the page ends.
"""

import re
from contextlib import ExitStack

from tests.support.waiting import wait_for

BLOCK = re.compile(r"```(python|toml|console)\n(.*?)```", re.DOTALL)
FILE_NAME = re.compile(r"# ([\w/.-]+\.(?:py|toml))(, continued)?\n")
COMMAND = re.compile(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
# These only look, so they can be repeated until the beat or the worker has caught up.
ONLY_LOOKS = re.compile(r"apexq -A \S+ (triggers|jobs|doctor|limits|audit)\b")


def follow(page, folder):
    """Returns the process of `apexq dev`, if the page starts it."""
    dev, checked = None, 0
    with ExitStack() as background:
        for language, text in BLOCK.findall(page.read_text()):
            if language != "console":
                save(text, folder)
                continue
            for line, shown in COMMAND.findall(text):
                if re.search(r"\bdev( &)?$", line):
                    command = line.removesuffix(" &") + " --port 0"
                    dev = background.enter_context(folder.running(command))
                else:
                    check(line, shown, folder)
                    checked += 1
    assert checked, "The page runs nothing"
    return dev


def save(text, folder):
    named = FILE_NAME.match(text)
    assert named, f"This block does not start with the name of its file:\n{text}"
    path = folder.path / named[1]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"{path.read_text()}\n\n{text}" if named[2] else text)


def check(line, shown, folder):
    # Columns may be wider or narrower than on the page.
    pattern = r"\s+".join(".*?".join(map(re.escape, word.split("…"))) for word in shown.split())

    def is_as_shown(result):
        return re.fullmatch(pattern, result.stdout.strip(), re.DOTALL)

    result = folder.run(line)
    if not is_as_shown(result) and ONLY_LOOKS.match(line):
        wait_for(lambda: is_as_shown(folder.run(line)))
    else:
        assert is_as_shown(result), result
        assert "Traceback" not in result.stderr, result.stderr
