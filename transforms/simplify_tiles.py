"""`simplify-tiles`: removes the work that changes nothing, and the work that is done twice.

    %t = tile.copy_in %x[16, 0] : (!gm) -> !ub
    %v = tile.view %t[0, 32] : (!ub) -> !half
    %a = tile.exp %v : (!half) -> !half
    %b = tile.exp %v : (!half) -> !half
    %s = tile.add %a, %b : (!half, !half) -> !half

becomes

    %v = tile.copy_in %x[16, 32] : (!gm) -> !half
    %a = tile.exp %v : (!half) -> !half
    %s = tile.add %a, %a : (!half, !half) -> !half

It takes any level before `npu`. It guarantees the same values and valid shapes, no new crossing
between subgraphs, and that what fitted on the chip still does. A subgraph that is left with
nothing to do disappears; only under `tile.subgraph_count` do the higher ids then move down. The
leaves of calls are left alone.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, PatternRewriteWalker, RewritePattern

from ..tile_dialect.canonicalization import patterns_for
from ..tile_dialect.chips import chip_of
from ..tile_dialect.ops.base import TileOp
from ..tile_dialect.program import roots
from ..tile_dialect.xdsl_compat.walking import nested_ops
from .partitioning.common_ops import merge_common_ops
from .partitioning.editing import SubgraphIds, erase_unused
from .rings.pairs import whole_tasks


@dataclass(frozen=True)
class SimplifyTiles(ModulePass):
    """Applies the tile ops' own rewrites, and removes common and dead tile ops."""

    name = "simplify-tiles"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        with whole_tasks(op):
            for function in roots(op):
                ids = SubgraphIds(function)
                _erase_dead(function)
                while _rewrite(function) | merge_common_ops(function, chip_of(op)):
                    _erase_dead(function)
                ids.close_gaps()


class _TilePatterns(RewritePattern):
    """Only ours. Those of `scf` would inline a loop of one iteration, and lose its subgraph id."""

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter, /) -> None:
        for pattern in patterns_for(type(op)):
            pattern.match_and_rewrite(op, rewriter)
            if rewriter.has_done_action:
                return


def _rewrite(function: func.FuncOp) -> bool:
    return PatternRewriteWalker(_TilePatterns()).rewrite_region(function.body)


def _erase_dead(function: func.FuncOp) -> None:
    """Erases dead tile ops, and whatever only they needed."""
    ops = (op for op in nested_ops(function) if isinstance(op, TileOp) or op.regions)
    erase_unused([op.results[0] for op in ops if op.results and op.results[0].first_use is None])
