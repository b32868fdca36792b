"""A fault in a leaf that several calls share is reported at the source of the call that had it."""

import numpy as np
import pytest

from support.running import compiled, simulation
from tilec.tile_dialect.diagnostics import CompileError
from tilec.tile_dialect.ops.call import CallOp

GATHERS = """!t = tensor<512x100xf32> !i = tensor<512x64xi32> !r = tensor<512x64xf32>
func.func @f(%t: !t, %i: !i, %j: !i) -> (!r, !r) {
  %a = tile.gather_element %t, %i {axis = 1} : (!t, !i) -> !r
  %b = tile.gather_element %t, %j {axis = 1} : (!t, !i) -> !r
  func.return %a, %b : !r, !r
}"""

LOADS = """!gm = memref<16x64xf32> !ub = tensor<16x64xf32, #tile.space<ub>>
func.func @f(%x: !gm, %y: !gm, %z: !gm) {
  %unwritten = memref.alloc() : !gm
  %a = tile.copy_in %x[0, 0] {subgraph = 0} : (!gm) -> !ub
  tile.copy_out %a, %y[0, 0] {subgraph = 0} : (!ub, !gm) -> ()
  %b = tile.copy_in %unwritten[0, 0] {subgraph = 1} : (!gm) -> !ub
  tile.copy_out %b, %z[0, 0] {subgraph = 1} : (!ub, !gm) -> ()
  func.return
}"""


def sharing_a_leaf(text):
    module = compiled(text)
    first, second = (op for op in module.walk() if isinstance(op, CallOp))
    assert first.callee == second.callee
    return module


@pytest.mark.parametrize(("starts", "line"), [((100, 0), 3), ((0, 100), 4)])
def test_an_index_out_of_range(starts, line):
    indices = [np.full((512, 64), start, np.int32) for start in starts]
    with pytest.raises(CompileError) as error:
        simulation(sharing_a_leaf(GATHERS), np.zeros((512, 100), np.float32), *indices)
    assert error.value.diagnostics[0].position.line == line


def test_a_hazard():
    _, run = simulation(sharing_a_leaf(LOADS), *np.zeros((3, 16, 64), np.float32))
    assert [hazard.diagnostic.position.line for hazard in run.hazards] == [6]
