"""Casts from every code of every type of 16 bits or fewer, against ml_dtypes and en-dtypes."""

import en_dtypes
import ml_dtypes
import numpy as np
import pytest

from tilec.tile_dialect.dtypes import DType
from tilec.tile_dialect.types.rounding import convert

ORACLES = {
    DType.I4: ml_dtypes.int4,
    DType.I8: np.int8,
    DType.U8: np.uint8,
    DType.I16: np.int16,
    DType.U16: np.uint16,
    DType.F16: np.float16,
    DType.BF16: ml_dtypes.bfloat16,
    DType.F8E4M3: ml_dtypes.float8_e4m3fn,
    DType.F8E5M2: ml_dtypes.float8_e5m2,
    DType.E8M0: ml_dtypes.float8_e8m0fnu,
    DType.HIF8: en_dtypes.hifloat8,
    DType.F4E2M1: ml_dtypes.float4_e2m1fn,
    DType.F4E1M2: en_dtypes.float4_e1m2,
}
NARROW_FLOATS = [dtype for dtype in ORACLES if dtype.is_float]
ROUNDINGS = [
    (DType.F32, "rint", np.float32),
    *(
        (dtype, "round" if dtype is DType.HIF8 else "rint", ORACLES[dtype])
        for dtype in NARROW_FLOATS
    ),
]


@pytest.fixture(autouse=True)
def _quiet():
    with np.errstate(all="ignore"):
        yield


def codes(dtype):
    return np.arange(2**dtype.bits).astype(f"u{dtype.size}")


def values(dtype):
    """What the other library says that each code stands for."""
    return codes(dtype).view(ORACLES[dtype]).astype(np.float32)


def assert_same(actual, due):
    actual, due = actual.astype(np.float32), due.astype(np.float32)
    np.testing.assert_array_equal(actual, due)
    np.testing.assert_array_equal(np.signbit(actual[due == 0]), np.signbit(due[due == 0]))


def test_every_narrow_type_has_an_oracle():
    assert set(ORACLES) == {dtype for dtype in DType if dtype.bits <= 16} - {DType.BOOL}


@pytest.mark.parametrize("dtype", ORACLES, ids=str)
def test_codes_stand_for_their_values(dtype):
    assert_same(dtype.decode(codes(dtype)), values(dtype))
    np.testing.assert_array_equal(dtype.encode(dtype.decode(codes(dtype))), codes(dtype))


@pytest.mark.parametrize("source", ORACLES, ids=str)
def test_casts_to_floats(source):
    x, exact = source.decode(codes(source)), values(source)
    for target, mode, oracle in ROUNDINGS:
        # The fp4 types have no NaN. ml_dtypes takes f32's subnormals up to e8m0, not to nearest.
        defined = ~np.isnan(exact) | (target.bits > 4)
        defined &= ~((exact > 0) & (exact < 2.0**-126) & (target is DType.E8M0))
        actual = convert(x[defined], source, target, mode, False)
        assert_same(actual, exact[defined].astype(oracle))


@pytest.mark.parametrize("source", ORACLES, ids=str)
def test_casts_to_integers(source):
    x, exact = source.decode(codes(source)), values(source).astype(np.float64)
    for target in (DType.I4, DType.I8, DType.U8, DType.I16, DType.U16, DType.I32):
        limits = ml_dtypes.iinfo(target.numpy)
        whole = np.trunc(np.where(np.isnan(exact), 0, exact))
        clamped = np.clip(whole, limits.min, limits.max)
        wrapped = (np.fmod(whole, 2**32) - limits.min) % 2**target.bits + limits.min
        for saturate, due in (
            (True, clamped),
            (False, np.where(np.isinf(exact), clamped, wrapped)),
        ):
            actual = convert(x, source, target, "none", saturate)
            np.testing.assert_array_equal(actual.astype(np.float64), due)


@pytest.mark.parametrize("target", NARROW_FLOATS, ids=str)
def test_each_mode_picks_its_neighbour(target):
    grid = np.unique(values(target)[np.isfinite(values(target))]).astype(np.float64)
    below, above = grid[:-1], grid[1:]
    middle = ((below + above) / 2).astype(np.float32)
    inner, outer = np.where(middle < 0, above, below), np.where(middle < 0, below, above)
    just_inside = np.nextafter(middle, np.float32(0))
    for x, mode, due in [
        (middle, "floor", below),
        (middle, "ceil", above),
        (middle, "trunc", inner),
        (middle, "round", outer),
        (just_inside, "round", inner),
        (just_inside, "rint", inner),
        (np.nextafter(middle, middle * np.inf), "rint", outer),
    ]:
        actual = convert(x, DType.F32, target, mode, False)
        np.testing.assert_array_equal(actual.astype(np.float64), due, mode)
