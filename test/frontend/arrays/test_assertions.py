"""Checks that a program makes as it runs: at each level, and in a run without values."""

import numpy as np
import pytest

import tilec.frontend as tl
from support.tracing import assert_same, floats
from tilec.tools.run import tile_run

EMPTY = r"test_assertions\.py:\d+:\d+: error: an empty axis has no greatest or least element"


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
@pytest.mark.parametrize("search", [np.max, np.min, np.argmax, np.argmin])
def test_an_empty_dynamic_axis_has_no_min_or_max(search, dtype):
    kernel = tl.jit(lambda x: search(x, 0), dynamic={"x": 0})
    x = (9 * floats(3, 8)).astype(dtype)
    assert_same(kernel(x), search(x, 0))
    for run in kernel, lambda empty: tl.interpret(kernel.lower(x), empty):
        with pytest.raises(tl.CompileError, match=EMPTY):
            run(x[:0])


def test_only_the_axes_that_are_reduced_need_elements():
    x = floats(0, 8)
    assert_same(tl.jit(lambda x: x.max(1), dynamic={"x": 0})(x), x.max(1))


def test_a_maximum_is_checked_only_in_the_arm_that_is_taken():
    def guarded(x, goes):
        return tl.cond(goes, lambda: x.max(), lambda: x.sum())

    kernel, x = tl.jit(guarded, dynamic={"x": 0}), floats(0)
    assert kernel(x, np.False_) == 0
    with pytest.raises(tl.CompileError, match=EMPTY):
        kernel(x, np.True_)


def test_a_maximum_that_nothing_uses_is_checked_too():
    def discarding(x):
        tl.fori_loop(0, 2, lambda i, top: x.max(), x.sum())
        return x + 1

    with pytest.raises(tl.CompileError, match=EMPTY):
        tl.jit(discarding, dynamic={"x": 0})(floats(0))


POSITIVE = """
func.func @f(%x: tensor<8xf32>) -> tensor<8xf32> {
  %least = tile.rowmin_single %x {axis = 0} : (tensor<8xf32>) -> tensor<1xf32>
  %value = tile.get_data %least[0] : (tensor<1xf32>) -> f32
  %zero = arith.constant 0.0 : f32
  %holds = arith.cmpf ogt, %value, %zero : f32
  cf.assert %holds, "not positive"
  %y = tile.muls %x, %FACTOR : (tensor<8xf32>, f32) -> tensor<8xf32>
  func.return %y : tensor<8xf32>
}
"""


def test_a_run_without_values_leaves_out_only_what_assertions_need(tmp_path, capsys):
    program, x = tmp_path / "f.mlir", tmp_path / "x.npy"
    program.write_text(POSITIVE.replace("FACTOR", "zero"))
    np.save(x, np.arange(8, dtype=np.float32))
    assert tile_run.main([str(program), "--timing-only"]) == 0
    assert tile_run.main([str(program), "--input", str(x)]) == 1
    assert "f.mlir:7:3: error: not positive" in capsys.readouterr().err

    program.write_text(POSITIVE.replace("FACTOR", "value"))
    assert tile_run.main([str(program), "--timing-only"]) == 0
    assert tile_run.main([str(program), "--input", str(x)]) == 1
