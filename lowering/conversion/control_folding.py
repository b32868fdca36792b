"""Removes the loops that run exactly once, and the branches whose way is known.

Unrolling leaves both behind: only the first copy of a matmul's loop can be its first iteration.
Without them there is less code, and a flag can stand right beside the instruction that it is about.
"""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects import arith, scf
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ...tile_dialect.ops.index_lists import INDEX
from ...tile_dialect.types.shaped import Shaped
from ...transforms.analysis.bounds import Bounds, Range
from ..analysis.sites import Sites

_SIGNS = {"eq": {0}, "ne": {-1, 1}, "slt": {-1}, "sle": {-1, 0}, "sgt": {1}, "sge": {0, 1}}
"""Those of `a - b` for which each comparison holds."""


def fold_control_flow(ops: Sequence[Operation], sites: Sites) -> bool:
    """`ops` are in program order. Says whether any of them is gone."""
    bounds = sites.bounds
    candidates = [op for op in ops if op.regions and isinstance(op, scf.ForOp | scf.IfOp)]
    for op in candidates:
        if not sites.leaf.function.is_ancestor(op):
            continue  # it was in an arm that is gone
        if isinstance(op, scf.ForOp):
            if bounds.trip_count(op) == Range(1, 1):
                _inline(op, op.body.block, [op.lb, *op.iter_args], sites)
        elif (holds := _outcome(op.cond, bounds)) is not None:
            if _stores(op.regions[holds], sites):
                continue  # an argument is an output if it is stored to, even where that never runs
            if blocks := op.regions[not holds].blocks:
                _inline(op, blocks[0], [], sites)
            else:
                Rewriter.erase_op(op)
    return any(op.parent is None for op in candidates)


def _stores(arm: Region, sites: Sites) -> bool:
    outs = (x.memref for site in filter(None, map(sites.of, arm.walk())) for x in site.outs)
    return not all(Shaped.of(memref).on_chip for memref in outs)


def _outcome(condition: SSAValue, bounds: Bounds) -> bool | None:
    test = condition.owner
    if not isinstance(test, arith.CmpiOp) or test.lhs.type != INDEX:
        return None
    wanted = _SIGNS.get(arith.CMPI_COMPARISON_OPERATIONS[test.predicate.value.data])
    low, high = bounds.range(bounds.expr(test.lhs) - bounds.expr(test.rhs))
    possible = {sign for sign, may in ((-1, low < 0), (0, low <= 0 <= high), (1, high > 0)) if may}
    if wanted is None or (possible & wanted and possible - wanted):
        return None
    return possible <= wanted


def _inline(op: Operation, block: Block, arguments: Sequence[SSAValue], sites: Sites) -> None:
    terminator = block.last_op
    assert terminator is not None
    for old in (*block.args, *op.results):
        for use in old.uses:
            sites.forget(use.operation)
    Rewriter.inline_block(block, InsertPoint.before(op), arguments)
    results = list(terminator.operands)
    Rewriter.erase_op(terminator)
    Rewriter.replace_op(op, [], results)
