"""Assignment through index arrays gives NumPy's values."""

import numpy as np
import pytest

import tilec.frontend as tl
from support.tracing import check, floats, integers

ROWS = np.array([3, -1, 0, 3])
KEYS = {
    "rows, one of them twice": lambda i: i,
    "pairs": lambda i: np.s_[1:, i[:, None], [0, -2]],
    "apart, and so in front": lambda i: np.s_[i, ::-2, 1],
    "apart by a new axis": lambda i: np.s_[..., i, None, i],
    "a constant mask": lambda i: np.s_[:, np.arange(5) % 2 == 0],
}


def writing(key):
    def written(x, i, new):
        y = x.copy()
        y[key(i)] = new
        return y

    return written


@pytest.mark.parametrize("name", KEYS)
def test_against_numpy(name):
    x, key = floats(4, 5, 6), KEYS[name]
    check(writing(key), x, ROWS, floats(*x[key(ROWS)].shape, seed=1))


def test_a_value_is_broadcast_and_converted():
    x = integers(4, 3, low=2**40, high=2**41, dtype=np.int64)
    check(writing(lambda i: i), x, ROWS, np.array([[[1.5, -2.5, 7]]], np.float32))


@pytest.mark.parametrize("key", [lambda i: i + 1, lambda i: (0, i + 2)], ids=["alone", "merged"])
def test_an_index_out_of_bounds_is_an_error(key):
    with pytest.raises(tl.CompileError, match="out of bounds"):
        tl.jit(writing(key))(floats(4, 5), ROWS, 1.0)


def test_a_value_of_another_shape_is_refused():
    with pytest.raises(tl.CompileError, match="broadcast"):
        tl.jit(writing(lambda i: i))(floats(4, 5), ROWS, floats(2, 4, 5))
