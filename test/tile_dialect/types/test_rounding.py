"""The rounding modes, overflow and underflow of casts, against hand calculations."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

from tilec.tile_dialect.dtypes import DType
from tilec.tile_dialect.types.rounding import convert


def converted(values, source, target, mode, saturate=False):
    with np.errstate(all="ignore"):
        result = convert(np.array(values, source.numpy), source, target, mode, saturate)
    assert result.dtype == target.numpy
    return (result.astype(np.float64) if target.is_float else result).tolist()


@pytest.mark.parametrize(
    ("mode", "narrow", "integers"),
    [
        ("rint", 1.015625, [0, 2, 2, -2]),
        ("round", 1.0234375, [1, 2, 3, -3]),
        ("floor", 1.015625, [0, 1, 2, -3]),
        ("ceil", 1.0234375, [1, 2, 3, -2]),
        ("trunc", 1.015625, [0, 1, 2, -2]),
        ("none", 1.015625, [0, 1, 2, -2]),
    ],
)
def test_ties(mode, narrow, integers):
    assert converted([1.01953125], DType.F32, DType.BF16, mode) == [narrow]
    assert converted([0.5, 1.5, 2.5, -2.5], DType.F32, DType.I32, mode) == integers


@pytest.mark.parametrize(("target", "dtype"), [(DType.F16, np.float16), (DType.BF16, bfloat16)])
def test_directed_modes_pick_the_neighbours_in_the_result_type(target, dtype):
    with np.errstate(invalid="ignore"):
        grid = np.arange(2**16, dtype=np.uint16).view(dtype).astype(np.float64)
    grid = np.unique(grid[~np.isnan(grid)])
    rng = np.random.default_rng(0)
    x = (rng.standard_normal(5000) * 10.0 ** rng.integers(-9, 7, 5000)).astype(np.float32)
    below, above = grid[np.searchsorted(grid, x, "right") - 1], grid[np.searchsorted(grid, x)]
    assert converted(x, DType.F32, target, "floor") == below.tolist()
    assert converted(x, DType.F32, target, "ceil") == above.tolist()
    assert converted(x, DType.F32, target, "trunc") == np.where(x < 0, above, below).tolist()


def test_odd_marks_what_was_inexact():
    x = [1.0, 1 + 2.0**-12, 1 + 2.0**-10 + 2.0**-12, 1 + 2.0**-9]
    assert converted(x, DType.F32, DType.F16, "odd") == [1, 1 + 2**-10, 1 + 2**-10, 1 + 2**-9]


def test_integers_round_to_floats_by_mode():
    assert converted([2049, -2049], DType.I32, DType.F16, "round") == [2050, -2050]
    assert converted([2049, -2049], DType.I32, DType.F16, "rint") == [2048, -2048]
    assert converted([2**24 + 1], DType.I64, DType.F32, "ceil") == [2**24 + 2]


def test_overflow_wraps_or_clamps():
    x = [300, -200, np.inf, -np.inf, np.nan]
    assert converted(x, DType.F16, DType.I8, "rint") == [44, 56, 127, -128, 0]
    assert converted(x, DType.F16, DType.I8, "rint", True) == [127, -128, 127, -128, 0]
    assert converted([70000, -5], DType.I32, DType.I16, "none") == [4464, -5]
    assert converted([70000, -5], DType.I32, DType.U16, "none", True) == [65535, 0]


def test_f32_to_f32_rounds_to_whole_numbers():
    assert converted([2.5, -0.25], DType.F32, DType.F32, "ceil") == [3, 0]
    assert converted([2.5, -0.25], DType.F32, DType.F32, "none") == [2.5, -0.25]


@pytest.mark.parametrize(
    ("mode", "due"),
    [
        ("rint", [65504, np.inf, -np.inf]),
        ("round", [65504, np.inf, -np.inf]),
        ("floor", [65504, 65504, -np.inf]),
        ("ceil", [np.inf, np.inf, -65504]),
        ("trunc", [65504, 65504, -65504]),
        ("odd", [65504, 65504, -65504]),
    ],
)
def test_float_overflow_follows_the_mode(mode, due):
    assert converted([65519, 65520, -1e9, np.inf], DType.F32, DType.F16, mode) == [*due, np.inf]


def test_floats_without_infinity_clamp_or_give_nan():
    x = [464, 465, -np.inf, np.nan]
    for target, saturate, due in [
        (DType.F8E4M3, False, [448, np.nan, np.nan, np.nan]),
        (DType.F8E4M3, True, [448, 448, -448, np.nan]),
        (DType.F4E2M1, False, [6, 6, -6, 0]),
    ]:
        np.testing.assert_array_equal(converted(x, DType.F32, target, "rint", saturate), due)


@pytest.mark.parametrize("mode", ["rint", "round", "ceil", "trunc"])
def test_underflow_keeps_the_sign(mode):
    assert np.signbit(converted([-1e-30, -0.0], DType.F32, DType.F16, mode)).all()


def test_wide_numbers_are_rounded_once():
    tie = 2**62 + 2**38
    x = [tie - 1, tie + 1, -(2**63)]
    for mode in ("rint", "round"):
        assert converted(x, DType.I64, DType.F32, mode) == [2**62, 2**62 + 2**39, -(2**63)]
    assert converted([2**62 + 1], DType.I64, DType.F32, "ceil") == [2**62 + 2**39]
    assert DType.BF16.scalar(1 + 2**-8 + 2**-40) == 1 + 2**-7
