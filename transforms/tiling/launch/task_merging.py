"""Joins vector kernels of one task each, so that a core picks up one task in place of several."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from xdsl.dialects import func, memref
from xdsl.ir import Block, Operation, SSAValue

from ....tile_dialect.ops.opcode import Opcode
from ....tile_dialect.program import Effects, own_subgraph, storage_of
from ...analysis.subgraphs import CoreKind, Subgraph, subgraphs_of
from ...partitioning.editing import set_subgraph

_MOST_OPS = 400
"""A longer leaf is less likely to be shared, and dearer to lower."""


def merge_tasks(
    function: func.FuncOp, blocks: Collection[Block], first_id: int, *, all_of_them: bool
) -> int:
    """Gives the number of subgraphs that are left.

    It takes the subgraphs from `first_id` up that lie directly in one of `blocks`, and so in no
    loop over tasks. One joins the one before it if it needs what that one writes, and would have
    waited for it anyway; with `all_of_them`, also if not.
    """
    effects, count = Effects({}), first_id
    made = [subgraph for subgraph in subgraphs_of(function) if subgraph.id >= first_id]
    previous: Subgraph | None = None
    written: set[SSAValue] = set()
    length = 0
    for subgraph in made:
        ops = list(subgraph.walk())
        single = subgraph.ops[0].parent in blocks and _is_vector(ops)
        accesses = [access for op in ops for access in effects.of_op(op)] if single else []
        needs = any(storage_of(access.memref) in written for access in accesses)
        fits = single and length + len(ops) <= _MOST_OPS
        if not (previous and fits and (needs or all_of_them) and _adjoin(previous, subgraph)):
            count, written, length = count + 1, set[SSAValue](), 0
        previous, length = subgraph if single else None, length + len(ops)
        written.update(storage_of(access.memref) for access in accesses if access.writes)
        if subgraph.id != count - 1:
            for op in ops:
                if own_subgraph(op) is not None:
                    set_subgraph(op, count - 1)
    return count


def _is_vector(ops: Iterable[Operation]) -> bool:
    uses = ((op, op.signature) for op in ops if isinstance(op, Opcode))
    return CoreKind.of(uses) is CoreKind.AIV


def _adjoin(first: Subgraph, second: Subgraph) -> bool:
    """Whether nothing lies between them that runs, or that depends on what memory holds."""
    op = first.ops[-1].next_op
    while op is not None and op is not second.ops[0]:
        names = isinstance(op, memref.AllocOp) or (isinstance(op, Opcode) and op.is_alias)
        if not names and op.dialect_name() != "arith":
            return False
        op = op.next_op
    return op is not None
