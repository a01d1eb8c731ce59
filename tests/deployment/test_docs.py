"""The README, the tutorial and the how-to pages, followed in an empty folder."""

import re

import pytest

from tests.deployment.folder import Folder
from tests.deployment.following import first_example, follow, shows_output
from tests.support.cluster import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
HOW_TO_PAGES = sorted(ROOT.glob("docs/how-to/*.md"))
RUNNABLE_PAGES = [ROOT / "docs/tutorial.md", *HOW_TO_PAGES, ROOT / "docs/reference/cron.md"]
SOURCE_FOLDERS = ["platform", "workers", "beat", "console", "testkit", "charts", "examples"]


@pytest.mark.slow
@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_the_readme_works_in_a_fresh_install(start_method, built, tmp_path):
    folder = Folder(tmp_path, f"{built[0]}[dashboard,embedded]")
    [packages] = tmp_path.glob(".venv/lib/python*/site-packages")
    (packages / "method.pth").write_text(  # as billiard does by itself on macOS
        "import billiard.context as c; "
        f"c._default_context._default_context = c._concrete_contexts[{start_method!r}]"
    )
    assert f"{start_method.title()}PoolWorker" in follow(ROOT / "README.md", folder).log


@pytest.mark.slow
@pytest.mark.parametrize("page", RUNNABLE_PAGES, ids=lambda page: page.stem)
def test_a_page_gives_the_output_shown(page, tmp_path):
    follow(page, Folder(tmp_path))


@pytest.mark.parametrize("page", HOW_TO_PAGES, ids=lambda page: page.stem)
def test_a_how_to_page_starts_with_code_and_its_output(page):
    blocks = first_example(page)
    assert shows_output(blocks)
    assert blocks[0][0] == "python"


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("```python\n# a.py\n```", "shows no output"),
        ("```console\n$ python -V\n```", "shows no output"),
        ("```console\n$ python -V\n…\n```", "shows no output"),
        ("```console\n$ apexq dev &\nRunning\n```", "shows no output"),
        ("```console\n$ python -V\nPython …\n```\n```python\n# a.py\n```", "No command runs"),
        ("```console\n$ python -V\nPerl …\n```", "The page shows"),
    ],
)
def test_a_page_fails_if_its_output_is_unchecked_or_wrong(text, complaint, tmp_path):
    page = tmp_path / "page.md"
    page.write_text(text)
    with pytest.raises(AssertionError, match=complaint):
        follow(page, Folder(tmp_path))


def exists(target, anchor=""):
    if not (anchor and target.exists()):
        return target.exists()
    prose = re.sub(r"```.*?```", "", target.read_text(), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_files_and_tests_that_a_page_names_exist(page):
    text = page.read_text()
    links = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text)
    assert [
        (path, anchor) for path, anchor in links if not exists(page.parent / (path or page), anchor)
    ] == []
    paths = re.findall(r"`((?:charts|examples|tests)/[\w/.-]+)`", text)
    assert [path for path in paths if not exists(ROOT / path)] == []
    tests = "".join(each.read_text() for each in ROOT.glob("tests/**/test_*.py"))
    assert [
        name for name in re.findall(r"`(test_\w+)…?`", text) if f"def {name}" not in tests
    ] == []


def test_the_pages_that_the_source_names_exist():
    files = [ROOT / "Dockerfile", ROOT / "docker-compose.yml"]
    for folder in SOURCE_FOLDERS:
        files += (ROOT / folder).rglob("*")
    text = b"\n".join(
        each.read_bytes() for each in files if each.is_file() and each.suffix != ".pyc"
    ).decode(errors="replace")
    named = re.findall(r"(docs/[\w/-]+\.md)#?([\w-]*)", text)
    assert named
    assert [(path, anchor) for path, anchor in named if not exists(ROOT / path, anchor)] == []
