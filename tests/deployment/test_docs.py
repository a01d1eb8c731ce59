"""The README and the quickstart, followed in an empty folder with the built wheel."""

import re
from contextlib import ExitStack

import pytest

from tests.deployment.folder import Folder
from tests.support.cluster import ROOT
from tests.support.waiting import wait_for

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def as_pattern(shown):
    """… stands for any text, and columns may be wider or narrower."""
    return r"\s+".join(".*?".join(map(re.escape, word.split("…"))) for word in shown.split())


@pytest.mark.parametrize(
    ("page", "start_method"),
    [("README.md", "fork"), ("README.md", "spawn"), ("docs/quickstart.md", "fork")],
)
def test_its_files_and_commands_give_the_output_shown(page, start_method, built, tmp_path):
    folder = Folder(tmp_path, f"{built[0]}[dashboard,embedded]", "pytest")
    [packages] = tmp_path.glob(".venv/lib/python*/site-packages")
    (packages / "method.pth").write_text(  # as billiard does by itself on macOS
        "import billiard.context as c; "
        f"c._default_context._default_context = c._concrete_contexts[{start_method!r}]"
    )
    blocks = re.findall(r"```(python|toml|console)\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    checked = 0
    with ExitStack() as background:
        for language, text in blocks:
            if language != "console":
                (tmp_path / text.split()[1]).write_text(text)
            for line, shown in re.findall(r"^\$ (.*)\n([^$]*)", text, re.MULTILINE):
                if " dev" in line:
                    dev = background.enter_context(
                        folder.running(line.removesuffix(" &") + " --port 0")
                    )
                    continue
                if line.endswith("triggers"):
                    wait_for(lambda dev=dev: "declarations.synced schedules=1" in dev.log)
                result = folder.run(line)
                assert re.fullmatch(as_pattern(shown), result.stdout.strip(), re.DOTALL), result
                checked += 1
    assert f"{start_method.title()}PoolWorker" in dev.log
    assert checked


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_its_links_and_the_tests_that_it_names_exist(page):
    text = page.read_text()
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            words = (re.sub(r"[^\w -]", "", heading.lower()) for heading in headings)
            assert anchor in [each.replace(" ", "-") for each in words]
    tests = "".join(each.read_text() for each in ROOT.glob("tests/**/test_*.py"))
    assert [
        name for name in re.findall(r"`(test_\w+)…?`", text) if f"def {name}" not in tests
    ] == []
