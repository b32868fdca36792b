"""The public analyses for authors of passes."""

import pytest

from support import SAMPLES
from tilec.transforms import Liveness, Windows, matches, parse, structural_keys, subgraphs_of

KIB = 1024

LOOP = """!gm = memref<64x64xf32>
!ub = tensor<16x64xf32, #tile.space<ub>>
func.func @f(%x: !gm, %n: index) {
  %c0 = arith.constant 0 : index
  %c16 = arith.constant 16 : index
  %c32 = arith.constant 32 : index
  scf.for %i = %c0 to %c32 step %c16 {
    %t = tile.copy_in %x[%i, 0] : (!gm) -> !ub
    %j = arith.addi %i, %c16 : index
    tile.copy_out %t, %x[%j, 0] : (!ub, !gm) -> ()
  }
  %flat = tile.reshape %x : (!gm) -> memref<4096xf32>
  %inside = tile.copy_in %flat[3071] : (memref<4096xf32>) -> tensor<8xf32, #tile.space<ub>>
  %beyond = tile.copy_in %flat[3072] : (memref<4096xf32>) -> tensor<8xf32, #tile.space<ub>>
  %anywhere = tile.copy_in %x[%n, 0] : (!gm) -> !ub
  func.return
}
"""


def function_of(text):
    return parse(text).body.block.first_op


@pytest.fixture
def two_alike():
    return (SAMPLES / "two_alike.mlir").read_text()


def test_windows_through_loops_and_reshapes():
    function = function_of(LOOP)
    windows = Windows(function)
    ops = [op for op in function.walk() if matches(op, "scf.for", "copy_in", "copy_out")]
    loop, load, store, inside, beyond, anywhere = ops
    assert [(w.writes, w.starts, w.ends) for w in windows.of(loop)] == [
        (False, (0, 0), (32, 64)),
        (True, (16, 0), (48, 64)),
    ]
    assert windows.of(anywhere)[0].ends == (None, 64)
    assert not windows.may_overlap(load, store)
    assert [windows.may_conflict(loop, op) for op in ops[3:]] == [True, False, True]
    assert windows.may_overlap(inside, beyond)
    assert not windows.may_conflict(inside, beyond)


def test_liveness(two_alike):
    ops = subgraphs_of(function_of(two_alike))[2].ops
    liveness = Liveness(ops)
    live = [[tile.name_hint for tile in liveness.live_at(op)] for op in ops]
    assert live == [["a"], ["a", "b"], ["a", "b", "sum"], ["sum"]]
    assert (liveness.peak_bytes("ub"), liveness.peak_bytes("l1")) == (12 * KIB, 0)
    assert liveness.fits()
    wide = function_of(two_alike.replace("x64x", "x1024x"))
    assert not Liveness(subgraphs_of(wide)[2].ops).fits()


def test_structural_keys_ignore_offsets_but_not_opcodes(two_alike):
    other = two_alike.replace("tile.exp %bottom", "tile.abs %bottom")
    subgraphs = [s for text in (two_alike, other) for s in subgraphs_of(function_of(text))]
    assert structural_keys(subgraphs) == [0, 0, 1, 0, 2, 1]
