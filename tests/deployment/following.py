"""Follows a page of the docs as a reader would.

A `python` or `toml` block starts with a comment that names its file, such as `# jobs.py`, or
`# jobs.py, continued` to add to it. In a `console` block, each `$` line is run and must print what
follows it, where … stands for any text. A command that is shown without output must succeed.
`apexq dev` keeps running until the page ends. Blocks of any other language are not run.

A page fails if it shows no output, or if no command comes after its last file.
"""

import re
from contextlib import ExitStack, suppress

from tests.support.waiting import wait_for

BLOCK = re.compile(r"```(python|toml|console)\n(.*?)```", re.DOTALL)
FILE_NAME = re.compile(r"# ([\w/.-]+\.(?:py|toml))(, continued)?\n")
COMMAND = re.compile(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
# These only look, so they can be repeated until the beat or the worker has caught up.
ONLY_LOOKS = re.compile(
    r"apexq -A \S+ (triggers|runs|jobs|failures|show|logs|flex|doctor|limits|audit)\b"
)
DEV = re.compile(r"\bdev( &)?$")
RESTART = "changed. Restarting."


def follow(page, folder):
    """Returns the process of `apexq dev`, if the page starts it."""
    blocks, dev = BLOCK.findall(page.read_text()), None
    assert shows_output(blocks), "The page shows no output to check"
    assert blocks[-1][0] == "console", "No command runs the page's last file"
    with ExitStack() as background:
        for language, text in blocks:
            if language != "console":
                save(text, folder, dev)
                continue
            for line, shown in COMMAND.findall(text):
                if DEV.search(line):
                    for script in scripts(blocks):  # or each would cost a restart later
                        save(script, folder)
                    command = line.removesuffix(" &") + " --port 0"
                    dev = background.enter_context(folder.running(command))
                else:
                    check(line, shown, folder)
    return dev


def shows_output(blocks):
    """True if a command is shown with some output other than …, and that output is checked."""
    consoles = "".join(text for language, text in blocks if language == "console")
    return any(
        re.search(r"\w", shown) and not DEV.search(line)
        for line, shown in COMMAND.findall(consoles)
    )


def first_example(page):
    """The blocks of the page's first section that has any."""
    sections = re.split(r"^## ", page.read_text(), flags=re.MULTILINE)
    return BLOCK.findall(next((each for each in sections if "```" in each), ""))


def scripts(blocks):
    """The blocks that are a whole test, or a whole file for `python` or `apexq run`."""
    commands = "".join(text for language, text in blocks if language == "console")
    files = [(named[1], text) for _, text in blocks if (named := FILE_NAME.match(text))]
    names = [name for name, _ in files]

    def is_script(name):
        runs = [f"$ python {name}", f"$ apexq -A {name.removesuffix('.py')} run "]
        return name.startswith("test_") or any(run in commands for run in runs)

    return [text for name, text in files if names.count(name) == 1 and is_script(name)]


def save(text, folder, dev=None):
    named = FILE_NAME.match(text)
    assert named, f"This block does not start with the name of its file:\n{text}"
    path = folder.path / named[1]
    path.parent.mkdir(parents=True, exist_ok=True)
    before = path.read_text() if path.exists() else None
    after = f"{path.read_text()}\n\n{text}" if named[2] else text
    if after == before:
        return
    restarts = dev and dev.log.count(RESTART)
    path.write_text(after)
    if dev and before and path.suffix == ".py":  # or the next job might run the old code
        wait_for(lambda: dev.log.count(RESTART) > restarts, what=f"a restart for {path.name}")


def check(line, shown, folder):
    # Columns may be wider or narrower than on the page.
    pattern = r"\s+".join(".*?".join(map(re.escape, word.split("…"))) for word in shown.split())
    result = None

    def is_as_shown():
        nonlocal result
        result = folder.run(line)
        return re.fullmatch(pattern, result.stdout.strip(), re.DOTALL)

    matched = None
    with suppress(TimeoutError):
        matched = wait_for(is_as_shown) if ONLY_LOOKS.match(line) else is_as_shown()
    report = f"$ {line}\n{result.stdout}{result.stderr}\nThe page shows:\n{shown}"
    assert matched, report
    assert "Traceback" not in result.stderr, report
    assert pattern or result.returncode == 0, report
