"""Emits the search for how many of the first pairs of a merge come from each of its two runs."""

from __future__ import annotations

from typing import NamedTuple

from xdsl.dialects import arith
from xdsl.dialects.builtin import f32
from xdsl.ir import SSAValue

from ....tile_dialect.ops.control import GetDataOp
from ....tile_dialect.ops.index_lists import INDEX
from ....tile_dialect.tile_builder import TileBuilder
from ....tile_dialect.types.indices import Index


class Run(NamedTuple):
    """Sorted pairs in one row of a memref or a tile. `start` and `length` count pairs."""

    holder: SSAValue
    row: Index
    start: Index
    length: Index

    def key(self, builder: TileBuilder, position: Index) -> SSAValue:
        slot = builder.mul(builder.add(self.start, position), 2)
        read = GetDataOp.get([self.holder], [f32], offsets=[(self.row, slot)])
        return builder.insert(read, "key").result


def taken_from_first(builder: TileBuilder, a: Run, b: Run, count: Index, longest: int) -> Index:
    """How many of the first `count` merged pairs are a's, by bisection. `a.length <= longest`."""
    if count == 0:
        return 0
    bounds = builder.max(builder.sub(count, b.length), 0), builder.min(count, a.length)
    loop = builder.loop(0, longest.bit_length(), 1, [builder.value(bound) for bound in bounds])
    step, low, high = loop.body.block.args
    step.name_hint, low.name_hint, high.name_hint = "step", "low", "high"
    with builder.inside(loop.body.block):
        branch = builder.branch(builder.compare("slt", low, high), [INDEX, INDEX])
        with builder.inside(branch.true_region.block):
            middle = builder.value(builder.div(builder.add(low, high), 2))
            after = builder.value(builder.add(middle, 1))
            ours, theirs = a.key(builder, middle), b.key(builder, builder.sub(count, after))
            leads = _comes_first(builder, ours, theirs)
            narrowed = (arith.SelectOp(leads, after, low), arith.SelectOp(leads, high, middle))
            builder.yield_(*(builder.insert(bound).result for bound in narrowed))
        with builder.inside(branch.false_region.block):
            builder.yield_(low, high)
        builder.yield_(*branch.results)
    loop.results[0].name_hint = "taken"
    return loop.results[0]


def _comes_first(builder: TileBuilder, ours: SSAValue, theirs: SSAValue) -> SSAValue:
    """As the merge unit orders them: the first run wins a tie, and NaN is last."""
    not_less = builder.insert(arith.CmpfOp(ours, theirs, "oge")).result
    is_nan = builder.insert(arith.CmpfOp(theirs, theirs, "uno")).result
    return builder.insert(arith.OrIOp(not_less, is_nan)).result
