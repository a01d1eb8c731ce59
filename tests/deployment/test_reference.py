"""The pages of docs/reference that `make docs` generates."""

import re
import tomllib

import pytest

from manual import ROOT, command, reference, source


@pytest.fixture(scope="module")
def generated():
    return reference.generate()


def test_everything_public_has_a_description(generated):
    assert generated.problems == []


def test_no_page_is_stale(generated):
    stale = [path.name for path, text in generated.pages.items() if path.read_text() != text]
    assert stale == [], "Run `make docs`."
    assert set(ROOT.glob("docs/reference/python/*")) <= set(generated.pages)


@pytest.mark.parametrize(
    "name",
    [
        "app.jobs.get",
        "JobRecord.tags",
        "apexq.jobs.options.JobOptions.retries",
        "apexq.settings.schema.Limits.job_bytes",
    ],
)
def test_a_name_that_loses_its_docstring_is_reported(name, monkeypatch):
    monkeypatch.setattr(thing := source.find(name), "docstring", None)
    assert any(thing.path in each for each in reference.generate().problems)


def test_a_parameter_or_an_option_without_a_description_is_reported(monkeypatch):
    docstring = source.find("app.abort").docstring
    monkeypatch.setattr(docstring, "value", docstring.value.replace("stop:", "halt:"))
    monkeypatch.setattr(command.main.commands["purge"].params[0], "help", None)
    assert [each.rpartition(".abort ")[2] for each in reference.generate().problems] == [
        "apexq purge --older-than has no help.",
        "does not describe stop.",
        "has no parameter halt.",
    ]


def test_every_page_is_in_the_sites_navigation():
    navigation = str(tomllib.loads((ROOT / "zensical.toml").read_text())["project"]["nav"])
    pages = {path.relative_to(ROOT / "docs").as_posix() for path in ROOT.glob("docs/**/*.md")}
    assert pages - set(re.findall(r"[\w/-]+\.md", navigation)) == set()
