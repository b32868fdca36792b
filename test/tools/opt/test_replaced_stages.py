"""A pass that replaces a stage of lowering takes it over, and answers for it."""

import sys
from pathlib import Path

import numpy as np
import pytest

PROGRAM = """!x = tensor<40x64xf32>
func.func @f(%x: !x, %y: !x) -> !x {
  %e = tile.exp %x : (!x) -> !x
  %d = tile.sub %e, %y : (!x, !x) -> !x
  func.return %d : !x
}
"""

PLUGIN = """from dataclasses import dataclass
from xdsl.dialects.builtin import IntegerAttr, i64
from xdsl.passes import ModulePass
from tilec.lowering.tile_compile import TileCompile
from tilec.transforms import Shaped

class Nothing(ModulePass):
    name = "nothing"

    def apply(self, ctx, module):
        pass

@dataclass(frozen=True)
class InARow(ModulePass):
    name = "in-a-row"
    spread: int = 1

    def apply(self, ctx, module):
        end = 0
        for op in module.walk():
            if op.name == "npu.buffer":
                op.attributes["address"] = IntegerAttr(end * self.spread, i64)
                end += Shaped.of(op.results[0]).storage_bytes

ours = TileCompile().pipeline
*_, our_sync = ours
mine = ours.replace({}).named("mine")
"""


@pytest.fixture
def compile_with(opt, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("in.mlir").write_text(PROGRAM)

    def compile_with(replacement, *flags, file="in.mlir"):
        Path("plugin.py").write_text(PLUGIN.format(replacement))
        return opt(file, "--load-pass-plugin=plugin.py", "--mine", "-o", "out.mlir", *flags)

    return compile_with


def test_a_sync_pass_that_does_nothing_leaves_races(compile_with, run):
    validated = compile_with('"npu-insert-sync", Nothing', "--validate-passes")
    assert validated.code == 3
    assert "after pass 'nothing', @f fails on the simulator: race on" in validated.err
    assert compile_with('"npu-insert-sync", Nothing').code == 0
    outcome = run("out.mlir")
    assert (outcome.code, "error: race on" in outcome.err) == (3, True)


@pytest.mark.parametrize(
    "replacement",
    [
        '"npu-plan-memory", InARow',
        '"npu-plan-memory", Nothing, InARow',
        '"npu-schedule", Nothing',
        '"npu-insert-sync", our_sync, Nothing',
    ],
)
def test_a_right_replacement_works(compile_with, run, replacement):
    assert compile_with(replacement, "--validate-passes").code == 0
    stages = 'npu.stages = ["converted", "scheduled", "planned", "synchronised"]'
    assert stages in Path("out.mlir").read_text()
    x, y = np.random.default_rng(0).standard_normal((2, 40, 64), np.float32)
    np.save("x.npy", x)
    np.save("y.npy", y)
    assert run("out.mlir", "--input=x.npy", "--input=y.npy", "--output=z.npy").code == 0
    np.testing.assert_allclose(np.load("z.npy"), np.exp(x) - y, 1e-6, 1e-6)


def test_a_planner_that_overlaps_live_buffers_is_caught(compile_with):
    outcome = compile_with('"npu-plan-memory", InARow(0)', "--validate-passes")
    assert (outcome.code, "fails on the simulator" in outcome.err) == (3, True)


def test_a_planner_that_gives_no_addresses_is_an_error(compile_with):
    outcome = compile_with('"npu-plan-memory", Nothing')
    assert (outcome.code, "this buffer has no address" in outcome.err) == (1, True)


def test_a_replaced_stage_does_not_run_twice(compile_with, opt):
    assert opt("in.mlir", "--tile-compile", "-o", "done.mlir").code == 0
    assert compile_with('"npu-plan-memory", InARow(0)', file="done.mlir").code == 0
    assert Path("out.mlir").read_text() == Path("done.mlir").read_text()
