"""A reduction of few, long lines is split between the cores."""

import numpy as np
import pytest

import tilec.frontend as tl


@pytest.mark.parametrize(
    ("function", "shape", "dtype"),
    [
        (lambda x: x.sum(), (100_003,), np.float32),
        (lambda x: (x * x).sum(0), (3001, 70), np.float32),
        (lambda x: x.sum(-1), (3, 200_001), np.float16),
        (lambda x: x.min(1), (2, 2001, 33), np.int32),
    ],
)
def test_few_long_lines_spread_over_the_cores(function, shape, dtype):
    # Small integers add up exactly in any order.
    x = np.random.default_rng(0).integers(-3, 4, shape).astype(dtype)
    kernel = tl.jit(function, arch=3510)
    np.testing.assert_array_equal(kernel(x), function(x.astype(np.float64)))
    assert kernel.profile(x).tasks > 32
