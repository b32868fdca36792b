"""No tool checks the addresses and flags of HIVM, so the simulator checks the leaves behind it."""

import numpy as np
import pytest

from support.examples import normal_inputs, resized
from support.exporting import for_chip
from support.running import simulated
from tilec.lowering.context import new_context
from tilec.lowering.export.hivm.factor_moves import is_factor_move, sink_factor_moves
from tilec.lowering.export.writer import leaves_of
from tilec.lowering.tile_compile import TileCompile


def linear_relu(x, w, bias):
    return np.maximum(x @ w + bias, 0)


def attention(q, k, v):
    powers = np.exp(q @ k.mT * 128**-0.5)
    return (powers / powers.sum(-1, keepdims=True)).astype(np.float16) @ v


@pytest.mark.parametrize(
    ("function", "arch", "sizes", "tile"),
    [
        (linear_relu, 2201, {512: 41, 1024: 333}, (32, 64, 32)),
        (attention, 3510, {128: 72, 512: 203}, ()),
    ],
)
def test_a_leaf_that_is_planned_again_computes_the_same(function, arch, sizes, tile):
    module = for_chip(resized(function.__name__, sizes), arch)
    inputs = normal_inputs(module)
    TileCompile(cube_tile=tile).apply(new_context(), module)
    (before,) = simulated(module, *inputs)
    found = [moves for leaf in leaves_of(module) for moves in sink_factor_moves(leaf).items()]
    assert found
    for matmul, moves in found:
        assert all(is_factor_move(move) and move.parent is matmul.parent for move in moves[:2])
    (after,) = simulated(module, *inputs)
    np.testing.assert_array_equal(after, before)
    np.testing.assert_allclose(after, function(*(x.astype(float) for x in inputs)), atol=2e-4)
