"""Sorts of the values at the ends of each type, which no padding or stand-in may tie with."""

import ml_dtypes
import numpy as np
import pytest

import tilec.frontend as tl


def extremes(dtype, length):
    """Two rows of them, and the same in a type that NumPy sorts."""
    if np.dtype(dtype).kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        pool = np.array([low, low + 1, high - 1, high, 0, 1], dtype)
    else:
        top = float(ml_dtypes.finfo(dtype).max)
        pool = np.array([top, -top, np.inf, -np.inf, np.nan, -np.nan, 0, -0.0, 1])
    exact = np.random.default_rng(length).choice(pool, (2, length))
    return exact.astype(dtype), exact


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16, np.int32, np.int64])
def test_numpy_sorts(dtype):
    x, exact = extremes(dtype, 37)
    values, order = tl.jit(lambda x: (np.sort(x), np.argsort(x)))(x)
    np.testing.assert_array_equal(values.astype(exact.dtype), np.sort(exact))
    np.testing.assert_array_equal(order, np.argsort(exact, kind="stable"))


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize(("length", "k"), [(37, 37), (9001, 3000)])
def test_topk_puts_nan_last_either_way(length, k, descending, tmp_path):
    given, values, indices = f"tensor<2x{length}xf32>", f"tensor<2x{k}xf32>", f"tensor<2x{k}xi32>"
    (program := tmp_path / "topk.mlir").write_text(f"""
        func.func @f(%x: {given}) -> ({values}, {indices}) {{
          %v, %i = tile.topk %x {{descending = {str(descending).lower()}}}
            : ({given}) -> ({values}, {indices})
          func.return %v, %i : {values}, {indices}
        }}
    """)
    x, exact = extremes(np.float32, length)
    order = np.argsort(-exact if descending else exact, kind="stable")[:, :k]
    found = tl.run(tl.load(program), x)
    np.testing.assert_array_equal(found[0], np.take_along_axis(x, order, 1))
    np.testing.assert_array_equal(found[1], order)
