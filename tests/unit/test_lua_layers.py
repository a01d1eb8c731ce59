"""The Lua modules form layers without cycles."""

import re
from graphlib import CycleError, TopologicalSorter

import pytest

from apexq.store.scripts import LUA

# A module may require those of its own layer, and those of the layers before it.
LAYERS = ["runtime", "core", "features", "pipeline", "upgrade", "entry"]
SCRIPTS = ["transitions", "queries", "setup", "loader"]


def requirements():
    return {
        ".".join(path.relative_to(LUA).with_suffix("").parts): set(
            re.findall(r"require\('([^']+)'\)", path.read_text())
        )
        for path in LUA.rglob("*.lua")
    }


def faults_of(graph):
    def rank(module):
        layer = module.split(".")[0]
        return len(LAYERS) if layer in SCRIPTS else LAYERS.index(layer)

    def feature(module):
        return module.split(".")[1] if module.startswith("features.") else None

    for module, required in graph.items():
        for other in required:
            if rank(other) > rank(module) or rank(other) == len(LAYERS):
                yield f"{module} requires {other}, from a later layer"
            elif feature(other) not in (None, feature(module)) and feature(module):
                yield f"{module} requires {other}, of another feature; use a hook"
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        yield f"these require each other: {error.args[1]}"


def test_the_modules_keep_to_their_layers():
    assert list(faults_of(requirements())) == []


def test_the_pipeline_loads_every_feature():
    graph, loaded, pending = requirements(), set(), ["pipeline"]
    while pending:
        new = graph[pending.pop()] - loaded
        loaded |= new
        pending += new
    assert {module for module in graph if module.startswith("features.")} <= loaded


@pytest.mark.parametrize(
    ("module", "required", "fault"),
    [
        ("core.jobs", "core.steps", "require each other"),
        ("core.jobs", "features.delay", "a later layer"),
        ("features.delay", "features.unique.keys", "another feature"),
    ],
)
def test_a_wrong_requirement_is_found(module, required, fault):
    graph = requirements()
    graph[module].add(required)
    assert fault in " ".join(faults_of(graph))
