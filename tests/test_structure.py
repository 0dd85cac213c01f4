"""The rules of docs/architecture.md, checked on the source."""

import ast
import inspect
import re
from collections import Counter
from importlib.metadata import version
from pathlib import Path

import pytest

import isoperim

SOURCE = Path(isoperim.__file__).parent
LAYERS = [
    *("cli", "report", "commands", "proofs", "models"),
    *("theory", "threat", "data", "geometry", "support"),
]
FUNCTIONS = [name for name in isoperim.__all__ if inspect.isfunction(getattr(isoperim, name))]
TREES = {
    path.relative_to(SOURCE).with_suffix("").parts: ast.parse(path.read_text())
    for path in SOURCE.glob("*/**/*.py")
}


def imports():
    for home, tree in TREES.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("isoperim"):
                for alias in node.names:
                    yield home, (*node.module.split(".")[1:], alias.name)


def test_imports_point_down():
    assert {home[0] for home in TREES} == set(LAYERS)
    upward = {
        (home, target[0])
        for home, target in imports()
        if target[0] in LAYERS[: LAYERS.index(home[0])]
    }
    assert upward == {(("commands", "result"), "report")}


def test_only_audit_builds_on_other_commands():
    commands = {home[:2] for home in TREES if home[0] == "commands" and len(home) > 2}
    pairs = {(home[:2], target[:2]) for home, target in imports()}
    crossing = {(a[1], b[1]) for a, b in pairs if a != b and {a, b} <= commands}
    assert crossing == {("audit", "measure"), ("audit", "floor"), ("audit", "ceiling")}


def test_no_two_classes_share_a_name():
    nodes = (node for tree in TREES.values() for node in ast.walk(tree))
    names = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []


@pytest.mark.parametrize("name", [*FUNCTIONS, "ThreatModel"])
def test_help_shows_and_describes_every_argument(name):
    function = getattr(isoperim, name)
    parameters = inspect.signature(function).parameters
    assert all(parameter.kind != parameter.VAR_KEYWORD for parameter in parameters.values())
    described = re.findall(r"^(\w+) : .*\n    \S", inspect.getdoc(function), re.MULTILINE)
    assert described == list(parameters)


def test_the_version_is_that_of_the_package():
    assert isoperim.__version__ == version("isoperim")
