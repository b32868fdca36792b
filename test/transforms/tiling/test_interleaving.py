"""Rows that are stacked on a last axis are interleaved on chip."""

import numpy as np
import pytest

import tilec.frontend as tl
from support.tracing import assert_same, floats


def rotated(x, cos, sin):
    even, odd = x[..., 0::2], x[..., 1::2]
    return np.stack((even * cos - odd * sin, even * sin + odd * cos), -1).reshape(x.shape)


def checked(function, *arguments, arch=2201):
    jitted = tl.jit(function, arch=arch)
    assert_same(jitted(*arguments), function(*arguments))
    return jitted.profile(*arguments)


@pytest.mark.parametrize(("arch", "dtype"), [(2201, np.float32), (3510, np.float16)])
def test_rotary_pairs_are_read_and_written_once(arch, dtype):
    x = floats(101, 7, 64, dtype=dtype)
    cos, sin = (floats(101, 1, 32, dtype=dtype, seed=seed) for seed in (1, 2))
    profile = checked(rotated, x, cos, sin, arch=arch)
    assert (profile.leaves, profile.gm_write_bytes) == (1, x.nbytes)


def test_work_goes_on_behind_three_long_rows():
    def woven(a, b):
        return np.stack((a, b + 1, a * b), -1).reshape(2, -1).astype(np.float16)

    a, b = floats(2, 4800), floats(2, 4800, seed=1)
    assert checked(woven, a, b).workspace_bytes == 0


@pytest.mark.parametrize("shape", [(5, 16), (5, 12), (24,)])
def test_stacks_that_stay_as_they_are_or_are_cut(shape):
    def stacks(a, b):
        pairs = np.stack((a, b), -1)
        return pairs, np.stack((b, -a), -1) * 2, np.stack((a + b, a), -1).reshape(-1)[3:-5]

    checked(stacks, floats(*shape), floats(*shape, seed=1))
