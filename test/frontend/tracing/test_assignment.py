"""Assignment through index arrays gives NumPy's values."""

import copy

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


PARTS = {
    "by the argument": lambda y, i: y[i],
    "by a computed scalar": lambda y, i: y[i + 0],
    "by an array made of it": lambda y, i: y[np.where(i > 0, i, 0)],
    "by its copy": lambda y, i: y[i.copy()],
    "by a constant array": lambda y, i: y[np.array(1)],
    "by a constant scalar": lambda y, i: y[np.int32(1)],
    "an element": lambda y, i: y[0, 1],
    "an element as an array": lambda y, i: y[0, 1, ...],
    "all of an element": lambda y, i: y[0, 1][...],
}


@pytest.mark.parametrize("index", [np.array(1, np.int32), np.int32(1)], ids=["array", "scalar"])
@pytest.mark.parametrize("name", PARTS)
def test_what_has_no_axes_gives_a_view_or_a_copy_as_in_numpy(name, index):
    def changed(x, i):
        y = x + 0
        part = alias = PARTS[name](y, i)
        part += 100
        y[i] *= 2
        return y, part, alias

    check(changed, floats(2, 3), index)


def test_no_differences_are_the_array_itself():
    def changed(x):
        same = np.diff(y := x + 0, 0)
        same += 1
        return y

    with pytest.raises(tl.CompileError, match="view cannot be changed in place"):
        tl.jit(changed)(floats(4))


def test_what_has_no_axes_is_yielded_as_a_scalar():
    def iteration(i, state):
        rows, at, count, total = state
        rows[at] += 1
        count += 1
        return rows, at, count, total + rows[i, 0]

    def loop(x):
        zero, once = np.zeros_like(x.sum()), tl.asarray(0, np.float32)
        once += 1
        return tl.fori_loop(0, 2, iteration, (x, np.where(x[0, 0] > 0, 1, 0), zero, zero)), once

    x = np.float32([[1, 2], [3, 4]])
    for (rows, _, count, total), once in (loop(x), tl.jit(loop)(x)):
        assert (rows.tolist(), count, total, once) == ([[1, 2], [5, 6]], 2, 6, 1)


def test_copies_share_nothing():
    def changed(x):
        y = x + np.ones(3, x.dtype, like=x) * np.full(3, 2, x.dtype, like=x)
        total = alias = np.copy(x.sum())
        for part in (copy.copy(y[0]), copy.deepcopy(y), total):
            part += 1
        return y, alias

    check(changed, floats(2, 3))


def test_an_attribute_cannot_be_set():
    with pytest.raises(tl.CompileError, match=r"x\.flat = value"):
        tl.jit(lambda x: setattr(x + 1, "flat", 0))(floats(3))
