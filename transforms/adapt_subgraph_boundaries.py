"""`adapt-subgraph-boundaries`: sends what crosses between subgraphs through global memory.

    %e = tile.exp %t {subgraph = 0} : (!ub) -> !ub
    %r = tile.relu %e {subgraph = 1} : (!ub) -> !ub

becomes

    %ws = memref.alloc() : !gm
    %e = tile.exp %t {subgraph = 0} : (!ub) -> !ub
    tile.copy_out %e, %ws[0, 0] {subgraph = 0} : (!ub, !gm) -> ()
    %e_1 = tile.copy_in %ws[0, 0] {subgraph = 1} : (!gm) -> !ub
    %r = tile.relu %e_1 {subgraph = 1} : (!ub) -> !ub

It needs spaces and ids. It guarantees that a subgraph uses only its own values, the root's, and
tokens, that the root holds no tile, and that valid shapes stay as they were. It makes no cycle. A
subgraph that is left with nothing to do disappears; only under `tile.subgraph_count` do the
higher ids then move down.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ..tile_dialect.chips import chip_of
from ..tile_dialect.diagnostics import CompileError
from ..tile_dialect.program import roots
from ..tile_dialect.types.attributes import TokenType
from ..tile_dialect.types.shaped import is_tensor
from .analysis.subgraphs import needs_subgraph, outer_operands, outermost_ops
from .partitioning.editing import SubgraphIds, require_spaces
from .partitioning.partial_tiles import zero_partial_tiles
from .partitioning.roles import defining_subgraph
from .partitioning.root_carries import carry_through_memory
from .partitioning.scalar_crossings import bring_scalars
from .partitioning.tile_crossings import bring_tiles
from .rings.pairs import whole_tasks


@dataclass(frozen=True)
class AdaptSubgraphBoundaries(ModulePass):
    """Inserts the stores and loads between subgraphs."""

    name = "adapt-subgraph-boundaries"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        with whole_tasks(op):
            chip = chip_of(op)
            for function in filter(_has_crossing, roots(op)):
                require_spaces(function)
                _require_ids(function)
                zero_partial_tiles(function)
                ids = SubgraphIds(function)
                bring_tiles(function, chip, carry_through_memory(function, ids))
                bring_scalars(function, chip)
                ids.close_gaps()


def _has_crossing(function: func.FuncOp) -> bool:
    for op, subgraph in outermost_ops(function):
        values = op.operands if subgraph is None else (value for _, value in outer_operands(op))
        for value in values:
            definer = defining_subgraph(value)
            shared = isinstance(value.type, TokenType) or (definer is None and not is_tensor(value))
            if definer != subgraph and not shared:
                return True
    return False


def _require_ids(function: func.FuncOp) -> None:
    for op, subgraph in outermost_ops(function):
        if subgraph is None and needs_subgraph(op):
            raise CompileError.at(
                op, f"{op.name} has no subgraph id; run partition-subgraphs first"
            )
