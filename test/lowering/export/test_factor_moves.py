"""No tool checks the addresses and flags of HIVM, so the simulator checks the leaves behind it."""

import re

import numpy as np
import pytest

from support import EXAMPLES
from support.exporting import for_chip
from support.running import simulated
from tilec.lowering.context import new_context
from tilec.lowering.export.hivm.factor_moves import is_factor_move, sink_factor_moves
from tilec.lowering.export.writer import leaves_of
from tilec.lowering.tile_compile import TileCompile
from tilec.tile_dialect.program import entry_function
from tilec.tile_dialect.shaped import Shaped


@pytest.mark.parametrize(
    ("name", "arch", "sizes", "tile"),
    [
        ("linear_relu", 2201, {"512": "41", "1024": "333"}, (32, 64, 32)),
        ("attention", 3510, {"128": "72", "512": "203"}, ()),
    ],
)
def test_a_leaf_that_is_planned_again_computes_the_same(name, arch, sizes, tile):
    text = (EXAMPLES / f"{name}.mlir").read_text()
    module = for_chip(re.sub(r"(?<=[<x])\d+(?=x)", lambda n: sizes.get(n[0], n[0]), text), arch)
    rng, shapes = np.random.default_rng(0), map(Shaped.of, entry_function(module).args)
    inputs = [rng.standard_normal(x.shape).astype(x.dtype.numpy) for x in shapes]
    TileCompile(cube_tile=tile).apply(new_context(), module)
    expected = simulated(module, *inputs)
    found = [moves for leaf in leaves_of(module) for moves in sink_factor_moves(leaf).items()]
    assert found
    for matmul, moves in found:
        assert all(is_factor_move(move) and move.parent is matmul.parent for move in moves[:2])
    np.testing.assert_array_equal(simulated(module, *inputs), expected)
