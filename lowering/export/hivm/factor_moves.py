"""Puts each move out of l1 right before the matmul that reads it.

HIVM's `mmadL1` reads l1 itself and hides l0. So l1 must keep a factor or a bias until its matmul,
which is longer than our plan and our flags provide for. Such a leaf is planned and synchronised
again, by the same passes, once the moves stand where `mmadL1` makes them.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from xdsl.dialects import scf
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ....tile_dialect.hardware.units import Pipe, Space
from ....tile_dialect.ops.copy import MoveOp
from ....tile_dialect.types.shaped import Shaped
from ... import npu
from ...leaves import Leaf
from ...memory.npu_plan_memory import NpuPlanMemory
from ...sync.npu_insert_sync import NpuInsertSync

HIDDEN_SPACES = (Space.L0A, Space.L0B, Space.BIAS)

FactorMoves = Mapping[npu.CubeOp, Sequence[npu.CopyOp | None]]
"""For each operand of each matmul: its move, or None if it has no single one."""

_Filled = dict[SSAValue, npu.CopyOp]
"""For a hidden buffer, the move that filled it, if its source is still unchanged."""


def is_factor_move(op: Operation) -> bool:
    if not isinstance(op, npu.CopyOp) or not issubclass(op.opcode, MoveOp):
        return False
    ins, (out, *_), _, _ = op.parts
    from_l1 = Shaped.of(ins[0].memref).space is Space.L1
    return from_l1 and Shaped.of(out.memref).space in HIDDEN_SPACES and not any(out.offsets)


def sink_factor_moves(leaf: Leaf) -> FactorMoves:
    body = leaf.function.body.block
    found = dict(_reaching(body, {}))
    if not found:
        return found
    ops = list(leaf.function.walk())
    _hold_back_releases(ops, found)
    for matmul, moves in found.items():
        Rewriter.insert_op([x.clone() for x in moves if x], InsertPoint.before(matmul))
    for op in ops:
        if isinstance(op, npu.FlagOp | npu.BarrierOp) or is_factor_move(op):
            Rewriter.erase_op(op)
    for stage in (NpuPlanMemory(), NpuInsertSync()):
        stage.lower_programs(leaf)
    return dict(_reaching(body, {}))


def _hold_back_releases(ops: Sequence[Operation], found: FactorMoves) -> None:
    """A vector core may refill l1 only after the matmuls whose moves have read it."""
    order = {op: number for number, op in enumerate(ops)}
    for release in ops:
        if not isinstance(release, npu.SetCrossFlagOp) or release.place[1] is not Pipe.MTE1:
            continue
        op = last = release
        while (op := op.next_op) is not None and not isinstance(op, npu.WaitCrossFlagOp):
            matmuls = (inner for inner in op.walk() if isinstance(inner, npu.CubeOp))
            if any(x and order[x] < order[release] for inner in matmuls for x in found[inner]):
                last = op
        if last is not release:
            release.detach()
            Rewriter.insert_op(release, InsertPoint.after(last))


def _reaching(block: Block, moves: _Filled) -> Iterator[tuple[npu.CubeOp, list[npu.CopyOp | None]]]:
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
                # A later iteration of a loop sees what the whole body has written.
                yield from _reaching(inner, moves if isinstance(op, scf.IfOp) else after)
        moves = after
        if isinstance(op, npu.CopyOp) and is_factor_move(op):
            moves[op.parts.outs[0].memref] = op
