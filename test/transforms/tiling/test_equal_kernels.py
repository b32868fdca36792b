"""Kernels of equal structure share one search for a schedule."""

import numpy as np
import pytest

from support.running import compiled, simulated
from tilec.transforms.tiling.search.choice import _proposals

X = "tensor<256x128xf16>"
W = "tensor<128x128xf16>"


def layers(count, arch):
    body = "".join(
        f"""%p{n} = tile.a_mul_b %x{n}, %w{n} : ({X}, {W}) -> {X}
        %s{n} = tile.abs %p{n} : ({X}) -> {X}
        %x{n + 1} = tile.sub %s{n}, %x{n} : ({X}, {X}) -> {X}
        """
        for n in range(count)
    )
    weights = "".join(f", %w{n}: {W}" for n in range(count))
    return f"""builtin.module attributes {{tile.arch = {arch}}} {{
      func.func @f(%x0: {X}{weights}) -> {X} {{ {body} func.return %x{count} : {X} }}
    }}"""


@pytest.mark.parametrize("arch", [2201, 3510])
def test_more_layers_need_no_more_searches(arch):
    def searches(count):
        _proposals.cache_clear()
        return compiled(layers(count, arch)), _proposals.cache_info().misses

    (_, few), (program, many) = searches(3), searches(6)
    assert many == few > 0

    rng = np.random.default_rng(0)
    x = rng.integers(-9, 9, (256, 128)).astype(np.float16)
    weights = [rng.permutation(np.eye(128, dtype=np.float16)) for _ in range(6)]
    expected = x
    for w in weights:
        expected = abs(expected @ w) - expected
    np.testing.assert_array_equal(simulated(program, x, *weights)[0], expected)
