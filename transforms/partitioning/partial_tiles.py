"""Zeroes the allocated tiles that are filled piece by piece and then leave their subgraph.

A tile goes through gm whole, which would read the parts that nothing has written.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from xdsl.dialects import func
from xdsl.ir import Block, Operation, SSAValue, Use

from ...tile_dialect.ops.alloc import UbAllocOp
from ...tile_dialect.ops.generate import VecDupOp
from ...tile_dialect.ops.opcode import Opcode
from ...tile_dialect.program import subgraph_of
from ...tile_dialect.tile_builder import TileBuilder
from ...tile_dialect.types.shaped import Shaped
from ..analysis.carries import carries
from .editing import replace


def zero_partial_tiles(function: func.FuncOp) -> None:
    allocations = [op for op in function.walk() if isinstance(op, UbAllocOp)]
    if not allocations:
        return
    carried = {
        (use.operation, use.index): carry.targets
        for op in function.walk()
        for carry in carries(op)
        for use in carry.sources
    }
    for op in allocations:
        if any(map(_crosses, _partly_written(op.result, carried))):
            zeros = TileBuilder.before(op).op(
                VecDupOp, [], Shaped.of(op.result), attributes={"scalar": 0}, valid=op.parts.valid
            )
            replace(op, zeros.results)


def _partly_written(
    empty: SSAValue, carried: Mapping[tuple[Operation, int], Sequence[SSAValue]]
) -> list[SSAValue]:
    """What the tile becomes once something is written into it."""
    reached = {(empty, False)}
    pending = list(reached)
    while pending:
        value, is_written = pending.pop()
        for use in value.uses:
            later = [(x, is_written) for x in carried.get((use.operation, use.index), ())]
            later += [(x, True) for x in _written_into(use)]
            pending += [x for x in later if x not in reached]
            reached.update(later)
    return [value for value, is_written in reached if is_written]


def _written_into(use: Use) -> Sequence[SSAValue]:
    op = use.operation
    return op.outputs if isinstance(op, Opcode) and op.written_input == use.index else ()


def _crosses(tile: SSAValue) -> bool:
    owner = tile.owner
    definer = subgraph_of(owner.parent_op() if isinstance(owner, Block) else owner)
    return any(subgraph_of(use.operation) != definer for use in tile.uses)
