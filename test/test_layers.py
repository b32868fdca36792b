"""Imports between folders are relative, go only down the layers, and never in a circle."""

import ast
import tomllib
from graphlib import CycleError, TopologicalSorter

import pytest

from support import ROOT

MAY_IMPORT = {
    "tile_dialect": (),
    "transforms": ("tile_dialect",),
    "lowering": ("tile_dialect", "transforms"),
    # The simulator checks the passes, so it may share none of their analyses.
    "simulator": ("tile_dialect", "lowering.npu"),
    "frontend": ("tile_dialect", "transforms", "lowering", "simulator"),
    "tools": ("tile_dialect", "transforms", "lowering", "simulator", "frontend"),
}


DECLARED = {
    # `check_pass` runs programs, at every level.
    ("transforms/authoring/checking.py", "frontend.checking.validation.Validator"),
    # xDSL asks an op for its canonicalization patterns, and those name other ops.
    ("tile_dialect/ops/opcode.py", "tile_dialect.canonicalization.patterns_for"),
}
"""The imports that go against the layers. Each is made inside a function."""

# docs/api.md fixes the paths of these two.
BELONGS_TO = {
    "tile_dialect.chips": "tile_dialect.hardware",
    "tile_dialect.dtypes": "tile_dialect.types",
}


def imports(path, text):
    """The line, the dotted name and whether it is relative, for each import of a module."""
    package = path.split("/")[:-1]
    for node in ast.walk(ast.parse(text)):
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        module, level = getattr(node, "module", None), getattr(node, "level", 0)
        base = package[: len(package) + 1 - level] if level else []
        for alias in node.names:
            name = ".".join(filter(None, (*base, module, alias.name)))
            if (path, name) not in DECLARED:
                yield node.lineno, name, level > 0


def faults(path, text):
    """The imports in the module at `path`, given from the root, that break a rule."""
    folder = path.split("/")[0]
    for line, name, is_relative in imports(path, text):
        if is_relative:
            is_legal = any(f"{name}.".startswith(f"{x}.") for x in (folder, *MAY_IMPORT[folder]))
        else:
            is_legal = name.split(".")[0] not in ("tilec", *MAY_IMPORT)
        if not is_legal:
            yield f"{path}:{line}: {name}"


def circle(sources):
    """Sub-folders, or modules beside them, that import one another. None if there are none.

    A module that imports nothing of ours, such as the names of the spaces, serves any folder.
    """

    def part(name):
        own = ".".join(name.split(".")[:2])
        return BELONGS_TO.get(own, own)

    needs = {
        path.removesuffix(".py").replace("/", "."): [
            x for _, x, ours in imports(path, text) if ours
        ]
        for path, text in sources.items()
    }
    basic = tuple(f"{module}." for module, names in needs.items() if not names)
    order = TopologicalSorter()
    for module, names in needs.items():
        parts = {part(name) for name in names if not f"{name}.".startswith(basic)}
        order.add(part(module), *parts - {part(module)})
    try:
        order.prepare()
    except CycleError as error:
        return error.args[1]
    return None


def modules_in(folder):
    return sorted(path.relative_to(ROOT) for path in (ROOT / folder).rglob("*.py"))


def sources_in(folder):
    return {path.as_posix(): (ROOT / path).read_bytes() for path in modules_in(folder)}


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_imports_go_the_allowed_way(folder):
    sources = sources_in(folder)
    assert sources
    assert [fault for source in sources.items() for fault in faults(*source)] == []


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_sub_folders_import_one_another_in_no_circle(folder):
    assert circle(sources_in(folder)) is None


def test_a_circle_is_found():
    sources = {"tools/a/x.py": "from ..b.y import Y", "tools/b/y.py": "from ..c import Z"}
    assert circle({**sources, "tools/c.py": "import os"}) is None
    assert set(circle({**sources, "tools/c.py": "from .a import w"})) == {
        "tools.a",
        "tools.b",
        "tools.c",
    }


@pytest.mark.parametrize(
    ("path", "line", "is_legal"),
    [
        ("simulator/a.py", "from ..lowering import npu", True),
        ("simulator/a.py", "from ..lowering.npu import Flag", True),
        ("simulator/a.py", "from ..lowering.scheduling.npu_schedule import NpuSchedule", False),
        ("simulator/a.py", "from ..lowering import npu, stages", False),
        ("tile_dialect/ops/a.py", "from ..chips import Chip", True),
        ("tile_dialect/ops/a.py", "from ... import transforms", False),
        ("tools/a.py", "import tilec.frontend", False),
        ("tools/a.py", "from frontend import run", False),
    ],
)
def test_the_rule_itself(path, line, is_legal):
    assert (list(faults(path, line)) == []) == is_legal


def test_every_package_is_installed():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    folders = {path.parent for folder in MAY_IMPORT for path in modules_in(folder)}
    assert set(settings["packages"]) == {".".join(("tilec", *folder.parts)) for folder in folders}
    assert [folder for folder in folders if not (ROOT / folder / "__init__.py").exists()] == []
