"""A matmul loads gathered pages straight from their pool."""

import numpy as np
import pytest

import tilec.frontend as tl

RNG = np.random.default_rng(0)


def scores(q, pool, table):
    keys = pool[table].reshape(len(q), -1, *pool.shape[2:])
    return q @ keys.transpose(0, 2, 3, 1)


def weighted(p, pool, table):
    return p @ pool[table].reshape(len(p), -1, *pool.shape[2:]).transpose(0, 2, 1, 3)


@pytest.mark.parametrize("arch", [2201, 3510])
@pytest.mark.parametrize(("function", "page"), [(scores, 48), (weighted, 32), (scores, 10)])
def test_pages_are_read_where_they_lie(arch, function, page):
    pool = RNG.integers(-3, 4, (20, page, 2, 32)).astype(np.float16)
    table = RNG.integers(0, 20, (3, 11), dtype=np.int32)
    depth = 32 if function is scores else 11 * page
    left = RNG.integers(-2, 3, (3, 2, 5, depth)).astype(np.float16)
    kernel = tl.jit(function, arch=arch)
    expected = function(left.astype(np.float32), pool.astype(np.float32), table)
    np.testing.assert_array_equal(kernel(left, pool, table), expected)
    is_copied = kernel.profile(left, pool, table).gm_write_bytes > pool[table].nbytes
    assert is_copied == bool(page % 16)
