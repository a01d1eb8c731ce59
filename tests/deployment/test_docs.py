"""The README, the tutorial and the how-to pages, followed in an empty folder."""

import re

import pytest

from tests.deployment.folder import Folder
from tests.deployment.following import follow
from tests.support.cluster import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
HOW_TO_PAGES = sorted(ROOT.glob("docs/how-to/*.md"))


@pytest.mark.parametrize(
    ("page", "start_method"),
    [("README.md", "fork"), ("README.md", "spawn"), ("docs/tutorial.md", "fork")],
)
def test_its_files_and_commands_give_the_output_shown(page, start_method, built, tmp_path):
    folder = Folder(tmp_path, f"{built[0]}[dashboard,embedded,sqlalchemy]", "pytest")
    [packages] = tmp_path.glob(".venv/lib/python*/site-packages")
    (packages / "method.pth").write_text(  # as billiard does by itself on macOS
        "import billiard.context as c; "
        f"c._default_context._default_context = c._concrete_contexts[{start_method!r}]"
    )
    assert f"{start_method.title()}PoolWorker" in follow(ROOT / page, folder).log


@pytest.mark.parametrize("page", HOW_TO_PAGES, ids=lambda page: page.stem)
def test_a_how_to_page_gives_the_output_shown(page, tmp_path):
    follow(page, Folder(tmp_path))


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
