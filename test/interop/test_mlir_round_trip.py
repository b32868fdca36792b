"""Generic output goes through real MLIR and comes back as the same program.

`bishengir-opt` always serves as `mlir-opt`. So does one of that name on the path.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest

from support import parse, reference
from support.examples import normal_inputs, resized
from support.running import simulated
from support.vendor import BISHENGIR_OPT, run_opt
from tilec.lowering.stages import stages_of
from tilec.tile_dialect.diagnostics import Position
from tilec.tools.opt import tile_opt

TOOLS = {"bishengir-opt": BISHENGIR_OPT, "mlir-opt": shutil.which("mlir-opt")}
LEVELS = ("input", "schedule-kernels", "emit-tiles", "outline-subgraphs-to-func")

# Bits that decimal text could lose, a branch, and a type that MLIR does not have.
ODD = """
!t = tensor<8x32xf32>
func.func @odd(%x: !t) -> (!t, !t) {
  %low = tile.vec_dup {scalar = 0xFF800000 : f32} : () -> !t
  %first = tile.get_data %x[0, 0] : (!t) -> f32
  %zero = arith.constant -0.0 : f32
  %positive = arith.cmpf ogt, %first, %zero : f32
  %y = scf.if %positive -> (!t) {
    %a = tile.maximum %x, %low : (!t, !t) -> !t
    scf.yield %a : !t
  } else {
    %b = tile.muls %x {scalar = 0.30000000000000004} : (!t) -> !t
    scf.yield %b : !t
  }
  %narrow = tile.cast %y : (!t) -> tensor<8x32x!tile.hif8>
  %wide = tile.cast %narrow : (tensor<8x32x!tile.hif8>) -> !t
  func.return %wide, %low : !t, !t
}
"""


PROGRAMS = {"attention": (resized("attention", {128: 40, 512: 70}), 2201), "odd": (ODD, 3510)}


def positions(module):
    ours = (op for op in module.walk() if op.name.startswith(("tile.", "npu.")))
    return [(op.name, Position.of(op)) for op in ours]


@pytest.mark.parametrize("tool", [name for name, path in TOOLS.items() if path])
@pytest.mark.parametrize("name", PROGRAMS)
def test_every_level_comes_back(name, tool, tmp_path):
    text, arch = PROGRAMS[name]
    source, last = tmp_path / "模型.mlir", tmp_path / "last.mlir"
    source.write_text(text)
    flags = [
        f"--arch={arch}",
        "--print-op-generic",
        "--print-debuginfo",
        f"--dump-dir={tmp_path}/d",
    ]
    assert tile_opt.main([str(source), "--tile-compile", "-o", str(last), *flags]) == 0
    inputs = normal_inputs(parse(text))
    dumps = [next((tmp_path / "d").glob(f"*{level}*")) for level in LEVELS]
    for generic in map(Path.read_text, [*dumps, last]):
        done = run_opt(
            TOOLS[tool], generic, "--allow-unregistered-dialect", "--mlir-print-debuginfo"
        )
        assert (done.returncode, done.stderr) == (0, "")
        sent, back = parse(generic), parse(done.stdout)
        assert positions(back) == positions(sent)
        np.testing.assert_array_equal(reference(back, *inputs), reference(sent, *inputs))
    assert stages_of(back)
    np.testing.assert_array_equal(simulated(back, *inputs), simulated(sent, *inputs))
