"""Integer arithmetic that the chip has no instruction for, at the edges of each type."""

import numpy as np
import pytest

import tilec.frontend as tl
from support.tracing import check, floats, integers


def spread(dtype):
    """The edges of a type, and numbers of every magnitude."""
    info = np.iinfo(dtype)
    drawn = integers(16, low=info.min, high=info.max, dtype=dtype)
    edges = np.array([info.min, info.min + 1, info.max, info.max - 1, 0, 1, 2, 7], dtype)
    return np.concatenate(
        [edges, ~edges[4:], drawn >> np.arange(16, dtype=dtype) * (info.bits // 16)]
    )


def test_int64_is_divided_by_anything_but_zero():
    x = spread(np.int64)
    check(lambda x, y: (x // y, x % y), x[:, None], x[x != 0])
    check(lambda x: x % -100000, x)
    with pytest.raises(tl.CompileError, match="by zero"):
        tl.jit(lambda x: x // x)(x)


@pytest.mark.parametrize("dtype", [np.int8, np.int32])
def test_shifts_by_any_count(dtype):
    counts = np.array([-1, 0, 1, 7, 8, 30, 31, 32, 100], dtype)
    check(lambda x, n: (x << n, x >> n, x << 31, x >> 40), spread(dtype)[:, None], counts)


def test_shifts_of_int64():
    counts = np.array([-1, 0, 31, 32, 63, 64, 2**32])
    check(lambda x, n: (x << n, x >> 33), spread(np.int64)[:, None], counts)


@pytest.mark.parametrize("dtype", [np.uint16, np.uint32])
def test_unsigned_types_wrap(dtype):
    def arithmetic(x, y):
        moved = x.astype(np.float32), x.astype(np.int16), x.astype(np.int16).astype(dtype)
        return x + 1, x - y, x * y, x // 7, x < y, x ^ y, ~x, x.sum(), x.max(), *moved

    check(arithmetic, spread(dtype), spread(dtype)[::-1])


def test_products_of_int32_are_int64():
    check(lambda x: x.prod(0), integers(5, 3, low=-(2**31), high=2**31))
    with pytest.raises(tl.CompileError, match=r"x.prod: .*fixed size"):
        tl.jit(lambda x: x.prod(), dynamic={"x": 0})(integers(3))


def test_scans_of_an_empty_axis():
    check(lambda x, i: (x.cumsum(0), x.cumprod(0), i.cumsum()), floats(0, 3), integers(0))


@pytest.mark.parametrize(("dtype", "decimals"), [("i4", -1), ("i8", -2), ("u2", -1), ("i1", -3)])
def test_rounding_to_tens_keeps_every_digit(dtype, decimals):
    x = np.array([5, 15, 25, 26, 50, 150, 250, 123456789, 10**12 + 7])
    x = np.concatenate([x, -x])
    x = x[(np.iinfo(dtype).min <= x) & (x <= np.iinfo(dtype).max)].astype(dtype)
    np.testing.assert_array_equal(tl.jit(np.round)(x, decimals), np.round(x, decimals))


@pytest.mark.parametrize("rows", [1024, 1500])
def test_long_sums_in_int64(rows):
    x = np.resize(spread(np.int32), (rows, 63))
    x[:, 0], x[:, 1] = np.iinfo(np.int32).min, np.iinfo(np.int32).max
    check(lambda x: (x.sum(0), x.sum(), x[:, :2].cumsum(0)), x)


def test_a_sum_in_int64_over_a_dynamic_axis():
    x = spread(np.int8).reshape(-1, 4)
    total = tl.jit(lambda x: x.sum(0), dynamic={"x": 0})
    for rows in (x, x[:0]):
        np.testing.assert_array_equal(total(rows), rows.sum(0), strict=True)


def test_sums_in_int64_of_one_element_and_of_a_short_run_time_slice():
    x = spread(np.int64)[:4]
    check(lambda x: (x[1].sum(), x.sum(())), x)
    head = tl.jit(lambda x: x[:2].sum(), dynamic={"x": 0})
    for rows in (np.int32([2**31 - 1, 5, 7]), np.int32([])):
        assert head(rows) == rows[:2].sum()
