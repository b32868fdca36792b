"""Lets a matmul load an operand from the pages that a gather names, with no copy of them."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from xdsl.ir import SSAValue

from ....tile_dialect.hardware.units import FRACTAL_ROWS
from ....tile_dialect.ops.alloc import L1AllocOp
from ....tile_dialect.ops.control import GetDataOp
from ....tile_dialect.ops.copy import CopyInOp
from ....tile_dialect.ops.index import axis_of
from ....tile_dialect.ops.index_global import GatherOp
from ....tile_dialect.ops.index_lists import INDEX
from ....tile_dialect.tile_builder import TileBuilder
from ....tile_dialect.types.indices import Index, Indices
from ....tile_dialect.types.shaped import Shape, Shaped, ceil_div, is_tensor
from ...analysis.buffers import GmBuffer
from ..body.regions import may_reshape
from ..body.steps import Load
from ..graph.nodes import Node
from ..indexing.maps import strides_of
from ..schedule.plan import Plan

_MOST_PAGES = 33
"""In one tile. Each is a copy of its own in the code."""


def gathers_pages(node: Node) -> bool:
    """Whether it takes whole slices along the first axis, by a list of indices."""
    if not isinstance(node.op, GatherOp) or node.has_tokens or node.is_dynamic:
        return False
    (pool, table), offsets = node.sig.inputs, (n for given in node.offsets for n in given)
    is_plain = all(map(is_tensor, node.inputs)) and all(n == 0 for n in offsets)
    return is_plain and axis_of(node.sig) == 0 and table.rank == 1 and may_reshape(pool)


def rows_of_a_page(gather: Node, load: Load, plan: Plan) -> int:
    """In the matrix that a load reads. 0 if its tiles would not take pages in whole fractals."""
    rows, rest = divmod(prod(gather.sig.inputs[0].shape[1:]), load.access.shape[-1])
    operand = plan.operands.get(load.tile)
    if operand is None or operand.aligned or rest or not rows:
        return 0
    is_short = ceil_div(plan.shaped(load.tile).shape[0], rows) < _MOST_PAGES
    return rows * (is_short and not any(n % FRACTAL_ROWS for n in (rows, *_row_steps(load, plan))))


def _row_steps(load: Load, plan: Plan) -> list[int]:
    """The first row of any tile is a sum of multiples of these."""
    (starts, terms), strides = load.access.at, strides_of(load.access.shape[:-1])
    steps = [sum(start * stride for start, stride in zip(starts, strides))]
    for own, stride in zip(terms, strides):
        for x, coefficient in own:
            sizes = (plan.block_of(x), plan.tile_of(x), plan.step.get(x, x.extent))
            steps += (size * coefficient * stride for size in sizes if size < x.extent)
    return steps


class Pages(NamedTuple):
    """Stands for the result of a gather, as one load reads it."""

    pool: SSAValue
    """As a matrix, with rows as long as those of the load."""
    table: GmBuffer
    shape: Shape
    rows: int
    steps: Sequence[int]

    @staticmethod
    def of(pool: SSAValue, table: GmBuffer, load: Load, plan: Plan, rows: int) -> Pages:
        return Pages(pool, table, load.access.shape, rows, _row_steps(load, plan))

    def load(
        self,
        builder: TileBuilder,
        tile: Shaped,
        offsets: Sequence[Index],
        sizes: Indices,
        into: tuple[SSAValue, Indices] | None,
    ) -> SSAValue:
        """One copy for each page that the tile may meet. Those that it does not meet are empty."""
        first, (height, width), rows = 0, sizes, self.rows
        for offset, stride in zip(offsets, strides_of(self.shape[:-1])):
            first = builder.add(first, builder.mul(offset, stride))
        page = builder.div(first, rows)
        starts_pages = not any(step % rows for step in self.steps)
        skipped = 0 if starts_pages else builder.sub(first, builder.mul(page, rows))
        count = ceil_div(tile.shape[0], rows)
        count += not starts_pages and any(step % tile.shape[0] for step in (rows, *self.steps))
        last = Shaped.of(self.table.memref).shape[-1] - 1
        value, done = into and into[0], 0
        if count > 1 and value is None:
            value = builder.op(L1AllocOp, [], tile).result
        for number in range(count):
            length = builder.min(builder.sub(height, done), builder.sub(rows, skipped))
            entry = builder.min(self.table.at((builder.add(page, number),), builder)[-1], last)
            at = (*self.table.origin[:-1], entry)
            read = builder.insert_in_subgraph(
                GetDataOp.get([self.table.memref], [INDEX], offsets=[at])
            )
            source = builder.add(builder.mul(read.result, rows), skipped), offsets[-1]
            inputs, places = [self.pool], [source]
            if value is not None:
                row, column = into[1] if into else (0, 0)
                inputs, places = [self.pool, value], [source, (builder.add(row, done), column)]
            value = builder.op(CopyInOp, inputs, tile, offsets=places, valid=(length, width)).result
            done, skipped = builder.add(done, length), 0
            if starts_pages:
                done, height = (number + 1) * rows, builder.max(height, (number + 1) * rows)
        assert value is not None
        return value
