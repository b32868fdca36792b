"""Follows a `?` axis back to where its size comes from.

A tensor that is returned from inside a loop is carried by that loop, and so needs storage of its
size before the loop starts.
"""

from __future__ import annotations

from xdsl.dialects import scf
from xdsl.ir import Block, BlockArgument, OpResult, SSAValue

from ..ops.matmul import MatmulOp
from ..ops.opcode import Opcode
from ..ops.view import ViewOp
from ..types.indices import Index
from ..types.shaped import Shaped

Axis = tuple[SSAValue, int]


def origin(value: SSAValue, axis: int) -> Axis | Index | None:
    """One step back: an axis that has the same size, or the size itself, if the op tells."""
    assert isinstance(value, OpResult | BlockArgument)
    owner = value.owner
    op, peers = (
        (owner.parent_op(), owner.args) if isinstance(owner, Block) else (owner, owner.results)
    )
    if isinstance(op, scf.ForOp | scf.WhileOp):
        return op.operands[value.index - len(peers)], axis
    if isinstance(op, scf.IfOp):
        last = op.true_region.block.last_op
        return None if last is None else (last.operands[value.index], axis)
    if not isinstance(op, Opcode):
        return None
    if (written := op.written_input) is not None:
        return op.operands[written], axis
    if op.parts.valid:
        return op.parts.valid[axis]
    if isinstance(op, ViewOp) and any(op.parts.offsets):
        return None
    sig, rank = op.signature, Shaped.of(value).rank
    if isinstance(op, MatmulOp):
        if (side := axis - (rank - 2)) < 0:
            return None
        return op.operands[side], sig.inputs[side].rank - 2 + (side ^ op.transposes(sig)[side])
    for operand, shaped, needs in zip(op.operands, sig.inputs, op.needs(sig) or ()):
        if axis in needs and shaped.shape[needs.index(axis)] < 0:
            return operand, needs.index(axis)
    return None
