"""Locations hold the scope, name and position of the user's operations."""

from io import StringIO

import pytest
from xdsl.printer import Printer

from tilec.lowering.context import new_context
from tilec.tile_dialect.diagnostics import Position
from tilec.tile_dialect.origins import Origin, fused, origins_of
from tilec.tile_dialect.xdsl_compat.parser import parse_module

LINEAR = Origin("model.layers.3.mlp", "aten.linear", Position("m.py", 7, 9))
RELU = Origin("", "aten.relu", Position("n.py", 2, 5))


def nop(location=""):
    module = parse_module(new_context(), f"tile.nop : () -> () {location}", "f.mlir")
    return module.body.block.first_op


@pytest.mark.parametrize("origins", [[LINEAR], [RELU], [LINEAR, RELU], [RELU, LINEAR]])
def test_origins_survive_printing_and_parsing(origins):
    op, text = nop(), StringIO()
    op.location = fused(origin.location for origin in origins)
    Printer(text, print_debuginfo=True).print_op(op)
    read = parse_module(new_context(), text.getvalue()).body.block.first_op
    assert origins_of(read) == origins
    assert Position.of(read) == origins[0].position


def test_fusing_flattens_and_drops_repeats():
    both = fused([LINEAR.location, RELU.location])
    assert fused([both, LINEAR.location, both]) == both
    assert fused([RELU.location, RELU.location]) == RELU.location


@pytest.mark.parametrize(
    ("location", "expected"),
    [
        ("", Origin("", "tile.nop", Position("f.mlir", 1, 1))),
        ('loc(callsite("a":1:2 at "b":3:4))', Origin("", "tile.nop", Position("a", 1, 2))),
        ('loc("dot"(callsite("f"("a":1:2) at "b":3:4)))', Origin("", "dot", Position("a", 1, 2))),
        ('loc("dot")', Origin("", "dot", Position("f.mlir", 1, 1))),
        ("loc(fused[])", Origin("", "tile.nop", Position("f.mlir", 1, 1))),
    ],
)
def test_locations_of_other_tools(location, expected):
    assert origins_of(nop(location)) == [expected]
