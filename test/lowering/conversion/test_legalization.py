"""Compiled programs obey the chip's rules: they run with no hazard, to NumPy's values."""

import numpy as np
import pytest

from support import show
from support.exporting import for_chip
from support.opcode_cases import on_tensors
from support.running import simulated
from tilec.lowering.context import new_context
from tilec.lowering.tile_compile import TileCompile


def compiled(text, inputs, due, arch=2201, **tiles):
    module = for_chip(text, arch)
    TileCompile(**tiles).apply(new_context(), module)
    np.testing.assert_array_equal(simulated(module, *inputs)[-1], due)
    return show(module)


def product(m, k, n, dtype, opcode="a_mul_b"):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-3, 4, shape).astype(dtype) for shape in ((m, k), (k, n)))
    due = (a.astype(float) @ b.astype(float)).astype(np.int32 if dtype == "i1" else np.float32)
    stored = [a.T if opcode.startswith("at") else a, b.T if opcode.endswith("bt") else b]
    case = on_tensors(opcode, stored, "", due)
    return case.text, case.inputs, due


@pytest.mark.parametrize("arch", [2201, 3510])
@pytest.mark.parametrize(
    "sizes",
    [
        (256, 256, 8, "f4"),
        (64, 200, 40, "f4", "at_mul_b"),
        (50, 72, 40, "i1"),
        (48, 300, 48, "i1", "at_mul_b"),
    ],
    ids=str,
)
def test_transposed_factors_have_whole_squares(sizes, arch):
    compiled(*product(*sizes), arch)


def test_padding_counts_when_a_tile_is_fitted():
    compiled(*product(16, 2200, 400, "i1"), cube_tile=(16, 400, 1100))


def test_a_tile_graph_gets_whole_squares():
    text = """
    !a = tensor<8x8xf32, #tile.space<l1>>
    !left = tensor<8x8xf32, #tile.space<l0a>>
    !right = tensor<8x8xf32, #tile.space<l0b>>
    !sum = tensor<8x8xf32, #tile.space<l0c>>
    !gm = memref<8x8xf32>
    func.func @f(%x: !gm, %k: index, %y: !gm) {
      %a = tile.copy_in %x[0, 0] valid [8, %k] : (!gm) -> !a
      %b = tile.copy_in %x[0, 0] valid [%k, 8] : (!gm) -> !a
      %left = tile.l1_to_l0a %a[0, 0] : (!a) -> !left
      %right = tile.l1_to_l0b %b[0, 0] : (!a) -> !right
      %sum = tile.a_mul_b %left, %right : (!left, !right) -> !sum
      tile.copy_out %sum, %y[0, 0] : (!sum, !gm) -> ()
      func.return
    }"""
    x = np.arange(64, dtype=np.float32).reshape(8, 8)
    lowered = compiled(text, [x, 5, np.zeros_like(x)], x[:, :5] @ x[:5])
    assert "memref<16x16xf32, #tile.space<l0b>>" in lowered
    assert "memref<8x8xf32, #tile.space<l0a>>" in lowered
    for_chip(lowered, 2201)


@pytest.mark.parametrize(
    ("n", "arch", "is_piecewise"), [(66000, 2201, True), (65535, 2201, False), (66000, 3510, False)]
)
def test_a_long_pitch_is_loaded_by_rows(n, arch, is_piecewise):
    assert ("piecewise" in compiled(*product(4, 16, n, "f2"), arch)) == is_piecewise


def test_a_pitch_may_turn_out_long_at_run_time():
    text, inputs, due = product(4, 16, 66000, "f2")
    compiled(text.replace("66000", "?"), inputs, due)


def test_a_tall_tile_is_stored_in_bands():
    due = np.full((5000, 8), 2, np.float32)
    text = on_tensors("vec_dup", [], "{scalar = 2.0}", due).text
    assert "piecewise" in compiled(text, [], due, vec_tile=(5000, 8))


@pytest.mark.parametrize("column", [3, 8])
def test_a_view_inside_a_block_goes_by_elements(column):
    text = f"""
    !whole = tensor<4x16xf32, #tile.space<ub>>
    !part = tensor<4x5xf32, #tile.space<ub>>
    func.func @f(%x: memref<4x16xf32>, %y: memref<4x5xf32>) {{
      %t = tile.copy_in %x[0, 0] : (memref<4x16xf32>) -> !whole
      %n = tile.neg %t : (!whole) -> !whole
      %v = tile.view %n[0, {column}] : (!whole) -> !part
      %a = tile.abs %v : (!part) -> !part
      tile.copy_out %a, %y[0, 0] : (!part, memref<4x5xf32>) -> ()
      func.return
    }}"""
    x = np.arange(64, dtype=np.float32).reshape(4, 16)
    lowered = compiled(text, [x, np.zeros((4, 5), np.float32)], x[:, column : column + 5])
    assert ("piecewise" in lowered) == (column == 3)
