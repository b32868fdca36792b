"""Imports between folders are relative, and go only down the layers."""

import ast
import tomllib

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


def faults(path, text):
    """The imports in the module at `path`, given from the root, that break a rule."""
    package = path.split("/")[:-1]
    allowed = (package[0], *MAY_IMPORT[package[0]])
    for node in ast.walk(ast.parse(text)):
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        module, level = getattr(node, "module", None), getattr(node, "level", 0)
        base = package[: len(package) + 1 - level] if level else []
        for alias in node.names:
            name = ".".join(filter(None, (*base, module, alias.name)))
            if level:
                is_legal = any(f"{name}.".startswith(f"{prefix}.") for prefix in allowed)
            else:
                is_legal = name.split(".")[0] not in ("tilec", *MAY_IMPORT)
            if not is_legal:
                yield f"{path}:{node.lineno}: {name}"


def modules_in(folder):
    return sorted(path.relative_to(ROOT) for path in (ROOT / folder).rglob("*.py"))


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_imports_go_the_allowed_way(folder):
    paths = modules_in(folder)
    assert paths
    found = [x for path in paths for x in faults(path.as_posix(), (ROOT / path).read_bytes())]
    assert found == []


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
