"""Ops whose indexing maps do not compose as those of their neighbours do, against NumPy."""

import numpy as np
import pytest

import tilec.frontend as tl
from support import show
from support.running import compiled
from support.schedules import as_one_kernel
from support.tracing import check, floats


@pytest.mark.parametrize(("shape", "axis"), [((50, 1, 33), 1), ((50, 1), 1), ((1, 1), 0)])
def test_the_place_of_the_extreme_among_one_element(shape, axis):
    check(lambda x: (x.argmax(axis), (x * 2).argmin(axis) + 1), floats(*shape))


@pytest.mark.parametrize("axis", [0, 1])
def test_work_behind_a_concat_along_a_run_time_size(axis):
    def joined(x):
        return np.concatenate([x, x * 2], axis) + 1

    check(joined, floats(24, 32), dynamic={"x": axis})


def test_every_other_column_of_a_product():
    def gated(a, b):
        y = a @ b
        return y[:, ::2] * np.tanh(y[:, 1::2])

    a, b = floats(300, 64) / 8, floats(64, 192)
    check(gated, a, b, arch=3510)
    with pytest.raises(tl.CompileError, match="a product must fill the tiles of the ops behind it"):
        compiled(as_one_kernel(show(tl.jit(gated, arch=3510).lower(a, b))))
