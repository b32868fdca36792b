"""The examples that are neither workloads nor for several ranks, at full size against NumPy."""

import numpy as np
import pytest
from ml_dtypes import float8_e4m3fn

from support import EXAMPLES
from support.convolution import convolve
from support.running import compiled, simulated


@pytest.mark.parametrize("arch", ["2201", "3510"])
def test_conv2d_example(run_example, arch):
    rng = np.random.default_rng(0)
    shapes = ((4, 64, 56, 56), (128, 64, 3, 3), (128,))
    x, w, bias = (rng.integers(-4, 5, shape).astype(np.float16) for shape in shapes)
    expected = convolve(x, w, bias, strides=(2, 2), pads=(1, 1, 1, 1)).astype(np.float16)
    (y,), _ = run_example("conv2d", x, w, bias, flags=["--arch", arch])
    np.testing.assert_array_equal(y, expected)


def test_int8_matmul_example(run_example):
    rng = np.random.default_rng(0)
    x, w = (rng.integers(-128, 128, (rows, 1024), np.int8) for rows in (512, 1024))
    bias = rng.integers(-(10**5), 10**5, (1, 1024), np.int32)
    x_scale, w_scale = (rng.random(shape, np.float32) / 100 for shape in ((512, 1), (1, 1024)))
    total = (x.astype(float) @ w.astype(float) + bias).astype(np.float32)
    (y,), _ = run_example("int8_matmul", x, w, bias, x_scale, w_scale)
    np.testing.assert_array_equal(y, (total * x_scale * w_scale).astype(np.float16))


def test_mx_matmul_example(run_example):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-8, 9, (rows, 1024)).astype(np.float32) for rows in (512, 1024))
    assert np.array_equal(a, a.astype(float8_e4m3fn).astype(np.float32))
    shapes = ((512, 16, 2), (16, 1024, 2))
    sa, sb = (np.exp2(rng.integers(-2, 3, shape)).astype(np.float32) for shape in shapes)
    k = np.arange(1024)
    expected = (a * sa[:, k // 64, k // 32 % 2]).astype(float) @ (b * sb[k // 64, :, k // 32 % 2])
    (y,), _ = run_example("mx_matmul", a, b, sa, sb)
    np.testing.assert_array_equal(y, expected)


def test_topk_example(run_example):
    x = np.random.default_rng(0).standard_normal((8, 32768)).round(1).astype(np.float32)
    (values, columns), _ = run_example("topk", x, outputs=2)
    due = np.argsort(-x, kind="stable")[:, :50]
    np.testing.assert_array_equal(columns, due)
    np.testing.assert_array_equal(values, np.take_along_axis(x, due, -1))


def test_kv_cache_example():
    rng = np.random.default_rng(0)
    new = rng.integers(1, 999, (2, 8, 16, 1, 1024)).astype(np.float16)
    slots = rng.integers(0, 64 * 128, (8, 16)).astype(np.int32)
    slots[3, 9:], slots[7, 0] = -1, slots[0, 0]
    empty = np.zeros((64, 128, 1, 1024), np.float16)
    module = compiled((EXAMPLES / "kv_cache_update.mlir").read_text())
    for rows, cache in zip(new, simulated(module, *new, slots, empty, empty), strict=True):
        expected = empty.reshape(-1, 1024).copy()
        for slot, row in zip(slots.flat, rows.reshape(-1, 1024)):
            if slot >= 0:
                expected[slot] = row
        assert np.array_equal(cache.reshape(-1, 1024), expected)
