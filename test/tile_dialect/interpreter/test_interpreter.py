"""Scalars, control flow and run-time faults. The opcodes' values are in end_to_end/."""

import ml_dtypes
import numpy as np
import pytest

from support import parse, reference
from tilec.tile_dialect.diagnostics import CompileError


@pytest.mark.parametrize(
    ("op", "type_", "a", "b", "expected"),
    [
        ("divsi", "index", -7, 2, -3),
        ("remsi", "index", -7, 2, -1),
        ("floordivsi", "index", -7, 2, -4),
        ("ceildivsi", "index", 7, 2, 4),
        ("minui", "i8", -1, 5, 5),
        ("addi", "i8", 100, 100, -56),
        ("shrui", "i8", -128, 1, 64),
        ("addf", "f16", 2048.0, 1.0, 2048.0),
        ("divf", "f32", 1.0, 0.0, float("inf")),
    ],
)
def test_scalar_arithmetic(op, type_, a, b, expected):
    module = parse(f"""
        func.func @f(%a: {type_}, %b: {type_}) -> {type_} {{
          %r = arith.{op} %a, %b : {type_}
          func.return %r : {type_}
        }}""")
    assert reference(module, a, b) == [expected]


LOAD = """
    func.func @f(%x: memref<8x8xi32>, %row: index, %height: index) {
      %t = tile.copy_in %x[%row, 0] valid [%height, 8] : (memref<8x8xi32>) -> tensor<4x8xi32>
      %r = tile.floordiv %t, %t : (tensor<4x8xi32>, tensor<4x8xi32>) -> tensor<4x8xi32>
      tile.copy_out %r, %x[%row, 0] : (tensor<4x8xi32>, memref<8x8xi32>) -> ()
      func.return
    }"""


@pytest.mark.parametrize(
    ("fill", "row", "height", "line", "message"),
    [
        (1, 6, 3, 3, r"3x8 elements at \[6, 0\] are out of bounds"),
        (1, -1, 2, 3, "out of bounds"),
        (1, 0, 5, 3, "out of bounds for 4x8"),
        (1, 0, -1, 3, "negative"),
        (0, 0, 4, 4, "division by zero"),
    ],
)
def test_what_is_undefined_is_a_located_error(fill, row, height, line, message):
    with pytest.raises(CompileError, match=message) as caught:
        reference(parse(LOAD), np.full((8, 8), fill, np.int32), row, height)
    assert caught.value.diagnostics[0].position.line == line


def test_an_empty_valid_shape_does_nothing_wherever_it_points():
    (x,) = reference(parse(LOAD), np.zeros((8, 8), np.int32), 99, 0)
    assert not x.any()


MX_ACCUMULATION = """
    !a = tensor<?x64xf8E4M3FN>
    !b = tensor<64x16xf8E4M3FN>
    !c = tensor<?x16xf32>
    !sa = tensor<?x1x2xf8E8M0FNU>
    !sb = tensor<1x16x2xf8E8M0FNU>
    module attributes {tile.arch = 3510} {
      func.func @f(%a: !a, %b: !b, %c: !c, %sa: !sa, %sb: !sb) -> !c {
        %r = tile.a_mulacc_b %a, %b, %c, %sa, %sb : (!a, !b, !c, !sa, !sb) -> !c
        func.return %r : !c
      }
    }"""


def test_run_time_sizes_are_checked_against_the_accumulator_and_not_the_scales():
    def run(accumulator_rows):
        a, b = (np.ones(shape, ml_dtypes.float8_e4m3fn) for shape in ((5, 64), (64, 16)))
        scales = (np.full(shape, 2, ml_dtypes.float8_e8m0fnu) for shape in ((5, 1, 2), (1, 16, 2)))
        c = np.ones((accumulator_rows, 16), np.float32)
        return reference(parse(MX_ACCUMULATION), a, b, c, *scales)

    np.testing.assert_array_equal(run(5), [np.full((5, 16), 64 * 2 * 2 + 1)])
    with pytest.raises(CompileError, match="differ: 5 and 4"):
        run(4)
