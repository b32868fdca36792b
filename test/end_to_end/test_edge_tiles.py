"""Tiles that are cut by hand from a whole tensor, where the last one reaches past its end."""

import numpy as np
import pytest

from support import parse, reference
from support.running import compiled, simulated
from tilec.tile_dialect.diagnostics import CompileError

rng = np.random.default_rng(0)

LOOP = """
!x = tensor<ROWSxWIDTHxf32>
!t = tensor<16xWIDTHxf32>
func.func @f(%x: !x) -> !x {
  %c0 = arith.constant 0 : index
  %c16 = arith.constant 16 : index
  %rows = END
  %all = scf.for %i = %c0 to %rows step %c16 iter_args(%y = %x) -> (!x) {
    %left = arith.subi %rows, %i : index
    %height = arith.minsi %left, %c16 : index
    %v = tile.view %x[%i, 0] VALID : (!x) -> !t
    %e = tile.exp %v : (!t) -> !t
    %next = tile.assemble_ssa %e, %y[%i, 0] : (!t, !x) -> !x
    scf.yield %next : !x
  }
  func.return %all : !x
}
"""


def loop(rows, width, valid=""):
    end = "tensor.dim %x, %c0 : !x" if rows == "?" else f"arith.constant {rows} : index"
    text = LOOP.replace("END", end).replace("VALID", valid)
    return text.replace("ROWS", str(rows)).replace("WIDTH", str(width))


def check(text, x, expected):
    for (output,) in (reference(parse(text), x), simulated(compiled(text), x)):
        np.testing.assert_allclose(output, expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("valid", ["", "valid [%height, 24]"])
@pytest.mark.parametrize("rows", [37, "?"])
def test_the_last_tile_of_a_loop_goes_back_into_a_tensor(rows, valid):
    x = rng.standard_normal((37, 24), np.float32)
    check(loop(rows, 24, valid), x, np.exp(x))


def test_a_carried_sum_takes_only_the_valid_rows():
    text = """
    !x = tensor<?x24xf32>
    !t = tensor<16x24xf32>
    !row = tensor<1x24xf32>
    func.func @f(%x: !x) -> !row {
      %c0 = arith.constant 0 : index
      %c16 = arith.constant 16 : index
      %rows = tensor.dim %x, %c0 : !x
      %zero = tile.vec_dup {scalar = 0.0 : f32} : () -> !row
      %total = scf.for %i = %c0 to %rows step %c16 iter_args(%sum = %zero) -> (!row) {
        %v = tile.view %x[%i, 0] : (!x) -> !t
        %e = tile.exp %v : (!t) -> !t
        %part = tile.rowsum_single %e {axis = 0} : (!t) -> !row
        %next = tile.add %sum, %part : (!row, !row) -> !row
        scf.yield %next : !row
      }
      func.return %total : !row
    }
    """
    x = rng.standard_normal((37, 24), np.float32)
    check(text, x, np.exp(x).sum(0, keepdims=True))


def test_views_too_large_for_tiles_stay_whole_and_must_be_in_bounds():
    module = compiled(loop("?", 4000))
    x = rng.standard_normal((37, 4000), np.float32)
    np.testing.assert_allclose(simulated(module, x[:32])[0], np.exp(x[:32]), rtol=1e-5)
    with pytest.raises(CompileError, match="out of bounds; to stop at an edge, give it a '"):
        simulated(module, x)


AT_THE_END = """
!x = tensor<20x24xf32>
!t = tensor<16x24xf32>
func.func @f(%x: !x, %whole: !t) -> !x {
  %v = tile.view %x[16, 0] : (!x) -> !t
  %e = tile.exp SOURCE : (!t) -> !t
  %y = tile.assemble_ssa %e, %x[16, 0] : (!t, !x) -> !x
  func.return %y : !x
}
"""


def test_an_edge_tile_at_a_constant_offset():
    x = rng.standard_normal((20, 24), np.float32)
    text = AT_THE_END.replace("SOURCE", "%v").replace(", %whole: !t", "")
    check(text, x, np.concatenate([x[:16], np.exp(x[16:])]))


def test_a_full_tensor_that_overruns_is_still_refused():
    with pytest.raises(CompileError, match="elements 16 to 32 of axis 0 are out of bounds"):
        parse(AT_THE_END.replace("SOURCE", "%whole"))


def test_a_static_size_is_known_through_tensor_dim():
    text = loop(37, 24).replace("arith.constant 37 : index", "tensor.dim %x, %c0 : !x")
    squares = """%w = tile.vec_dup {scalar = 2.0} : () -> tensor<24x24xf32>
      %e = tile.a_mul_b %v, %w : (!t, tensor<24x24xf32>) -> !t"""
    x = rng.standard_normal((37, 24), np.float32)
    expected = x @ np.full((24, 24), 2, np.float32)
    check(text.replace("%e = tile.exp %v : (!t) -> !t", squares), x, expected)


@pytest.mark.parametrize("op", ["index_put", "index_add"])
def test_an_edge_tile_goes_into_a_tensor_by_index(op):
    store = f"""%at = tile.view %ids[%i] : (tensor<37xi32>) -> tensor<16xi32>
      %next = tile.{op} %y, %e, %at AXIS : (!x, !t, tensor<16xi32>) -> !x"""
    text = loop(37, 24).replace("%x: !x", "%x: !x, %ids: tensor<37xi32>")
    text = text.replace("%next = tile.assemble_ssa %e, %y[%i, 0] : (!t, !x) -> !x", store)
    text = text.replace("AXIS", "{axis = 0}" * (op == "index_add"))
    x, ids = rng.standard_normal((37, 24), np.float32), rng.permutation(37).astype(np.int32)
    expected = x.copy()
    expected[ids] = np.exp(x) + x[ids] * (op == "index_add")
    for (output,) in (reference(parse(text), x, ids), simulated(compiled(text), x, ids)):
        np.testing.assert_allclose(output, expected, rtol=1e-5, atol=1e-5)
