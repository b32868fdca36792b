"""Puts each move out of l1 right before the matmul that reads it.

HIVM's `mmadL1` reads l1 itself and hides l0. So l1 must keep a factor or a bias until its matmul,
which is longer than our plan and our flags provide for. Such a leaf is planned and synchronised
again, by the same passes, once the moves stand where `mmadL1` makes them.
"""

from __future__ import annotations

from collections.abc import Iterator

from xdsl.dialects import scf
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ....tile_dialect.hardware import Space
from ....tile_dialect.ops.copy import MoveOp
from ....tile_dialect.shaped import Shaped
from ... import npu
from ...leaves import Leaf
from ...npu_insert_sync import NpuInsertSync
from ...npu_plan_memory import NpuPlanMemory

HIDDEN_SPACES = (Space.L0A, Space.L0B, Space.BIAS)

Moves = dict[SSAValue, npu.CopyOp]
"""For a hidden buffer, the move that filled it, if its source is still unchanged."""


def is_factor_move(op: Operation) -> bool:
    if not isinstance(op, npu.CopyOp) or not issubclass(op.opcode, MoveOp):
        return False
    ins, (out, *_), _, _ = op.parts
    from_l1 = Shaped.of(ins[0].memref).space is Space.L1
    return from_l1 and Shaped.of(out.memref).space in HIDDEN_SPACES and not any(out.offsets)


def sink_factor_moves(leaf: Leaf) -> dict[npu.CubeOp, list[npu.CopyOp | None]]:
    """For each operand of each matmul: its move, or None if it has no single one."""
    found = dict(_reaching(leaf.function.body.block, {}))
    if not found:
        return found
    old = [op for op in leaf.function.walk() if isinstance(op, npu.SyncOp) or is_factor_move(op)]
    for matmul, moves in found.items():
        moves[:] = [move and move.clone() for move in moves]
        Rewriter.insert_op([*filter(None, moves)], InsertPoint.before(matmul))
    for op in old:
        Rewriter.erase_op(op)
    NpuPlanMemory().lower(leaf)
    NpuInsertSync().lower(leaf)
    return found


def _reaching(block: Block, moves: Moves) -> Iterator[tuple[npu.CubeOp, list[npu.CopyOp | None]]]:
    for op in block.ops:
        if isinstance(op, npu.CubeOp):
            yield op, [moves.get(x.memref) for x in op.parts.ins]
        written = {
            x.memref
            for inner in op.walk()
            if isinstance(inner, npu.Instruction)
            for x in inner.parts.outs
        }
        after = {
            buffer: move
            for buffer, move in moves.items()
            if buffer not in written and move.operands[0] not in written
        }
        for region in op.regions:
            for inner in region.blocks:
                # A later trip of a loop sees what the whole body has written.
                yield from _reaching(inner, moves if isinstance(op, scf.IfOp) else after)
        moves = after
        if isinstance(op, npu.CopyOp) and is_factor_move(op):
            moves[op.parts.outs[0].memref] = op
