"""No output lands on an input or on another output, however the two are spelt."""

import os
import sys
from pathlib import Path

import numpy as np
import pytest

from tilec.frontend import CompileError, load
from tilec.tools.reports import write_reports

PROGRAM = """!x = tensor<4x8xf32>
func.func @f(%x: !x, %w: !x) -> !x attributes {{tile.constants = ["w"], tile.weights = "w.npz"}} {{
  %y = tile.add %x, %w : (!x, !x) -> !x
  {}
  func.return %y : !x
}}"""
PLUGIN = "from tilec.transforms import rewrite\nkeep = rewrite('exp')(lambda op, b: None)\n"


@pytest.fixture(autouse=True)
def _files(_in_scratch_folder, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name in ("in.mlir", "00-input.mlir"):
        Path(name).write_text("// A comment, which no dump keeps.\n" + PROGRAM.format(""))
    Path("prints.mlir").write_text(PROGRAM.format('tile.print %y {filename = "x"} : (!x) -> ()'))
    Path("plugin.py").write_text(PLUGIN)
    np.save("x.npy", np.ones((4, 8), np.float32))
    np.savez("w.npz", w=np.ones((4, 8), np.float32))
    os.symlink("x.npy", "soft.npy")
    os.link("x.npy", "hard.npy")


def folder():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


@pytest.mark.parametrize(
    ("command", "line"),
    [
        ("run", "in.mlir --input x.npy --json x.npy"),
        ("run", "in.mlir --input x.npy --output ./x.npy"),
        ("run", "in.mlir --input x.npy --output soft.npy --reference"),
        ("run", "in.mlir --input soft.npy --html hard.npy"),
        ("run", "in.mlir --trace w.npz --timing-only"),
        ("run", "prints.mlir --input x.npy --reference"),
        ("opt", "in.mlir -o in.mlir"),
        ("opt", "in.mlir -o w.npz"),
        ("opt", "in.mlir --load-pass-plugin plugin.py -o plugin.py"),
        ("opt", "00-input.mlir --dump-dir ."),
        ("opt", 'in.mlir -p expand-to-tiles,outline-subgraphs-to-func{report="in.mlir"}'),
    ],
)
def test_an_input_is_kept(request, command, line):
    before = folder()
    outcome = request.getfixturevalue(command)(*line.split())
    assert outcome.code in (1, 2)
    assert "an output would replace" in outcome.err
    assert folder() == before


@pytest.mark.parametrize(
    ("command", "line"),
    [
        ("run", "in.mlir --json new --html ./new"),
        ("run", "prints.mlir --output x.npy --reference"),
        ("opt", "in.mlir --dump-dir . -o 00-input.mlir"),
        ("opt", "in.mlir -p expand-to-tiles,outline-subgraphs-to-func{report=new} -o new"),
    ],
)
def test_two_outputs_never_share_a_file(request, command, line):
    before = folder()
    outcome = request.getfixturevalue(command)(*line.split())
    assert outcome.code in (1, 2)
    assert "two outputs would go to" in outcome.err
    assert folder() == before


def test_outputs_may_all_be_thrown_away(run):
    assert run("in.mlir", "--json", os.devnull, "--output", os.devnull).code == 0


def test_two_reports_from_python_never_share_a_file():
    with pytest.raises(CompileError, match="two outputs would go to"):
        write_reports(load("in.mlir"), trace="new", html="new")
    assert not Path("new").exists()
