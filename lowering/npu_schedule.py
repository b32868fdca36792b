"""`npu-schedule`: double-buffers loops, so that loads, compute and stores overlap.

    scf.for %i = %c0 to %n step %c1 {         %t0 = npu.buffer
      %t = npu.buffer                         %t1 = npu.buffer
      load %t; use %t               becomes   scf.for %i = %c0 to %n step %c2 {
    }                                           load %t0; use %t0
                                                scf.if %i + 1 < %n { load %t1; use %t1 }
                                              }

No instruction moves. Each pipe has its own queue, so once two trips use different buffers the next
load runs ahead by itself. Unrolling keeps every address and every flag a constant.

It needs converted leaves. It doubles a buffer only if the leaf's memory can still be planned.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects import arith, scf
from xdsl.dialects.builtin import IndexType
from xdsl.ir import SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ..tile_dialect.builder import TileBuilder
from ..transforms.addresses import Lifetime, packed_size
from . import npu
from .leaves import Leaf, LeafPass, erase_unused_scalars
from .lifetimes import Buffer, Lifetimes
from .positions import loops_around
from .ranges import Ranges
from .stages import Stage

_LARGEST_OUTER_BODY = 160
"""In ops. Each unrolled loop of a nest doubles the code, and the outer ones gain the least."""


@dataclass(frozen=True)
class NpuSchedule(LeafPass):
    """Double-buffers the loops of each leaf."""

    name = "npu-schedule"
    stage = Stage.SCHEDULED
    requires = (Stage.CONVERTED, "convert-tile-to-npu")

    def lower(self, leaf: Leaf) -> None:
        ranges = Ranges(leaf)
        loops = [op for op in leaf.function.walk(region_first=True) if isinstance(op, scf.ForOp)]
        trips = {loop: ranges.trips(loop) for loop in loops}
        builder = TileBuilder(
            InsertPoint.at_start(leaf.function.body.block), leaf.function.location
        )
        for loop in loops:
            if trips[loop].high > 1 and (buffers := _buffers_to_double(leaf, loop)):
                even = trips[loop].is_constant and trips[loop].high % 2 == 0
                _unroll(builder, loop, buffers, guarded=not even)
        erase_unused_scalars(leaf.function)


def _buffers_to_double(leaf: Leaf, loop: scf.ForOp) -> list[npu.BufferOp]:
    body = list(loop.body.walk())
    is_outer = any(isinstance(op, scf.ForOp) for op in body)
    if (is_outer and len(body) > _LARGEST_OUTER_BODY) or not isinstance(loop.lb.type, IndexType):
        return []
    lifetimes = Lifetimes(leaf.function)
    span = lifetimes.positions.first[loop], lifetimes.positions.last[loop]
    doubled: list[npu.BufferOp] = []
    for space, buffers in lifetimes.by_space.items():
        memory = leaf.chip.memories[space]
        wanted = [
            buffer
            for buffer in buffers
            if buffer.crosses_pipes
            and loops_around(buffer.op)[-1:] == [loop]
            and not buffer.op.is_slot
        ]
        # What is loaded first gains the most, so the last ones are given up first.
        while (
            wanted and packed_size(_doubled(buffers, wanted, span), memory.alignment) > memory.free
        ):
            wanted = wanted[: len(wanted) * 3 // 4]
        doubled += [buffer.op for buffer in wanted]
    return doubled


def _doubled(
    buffers: Sequence[Buffer], chosen: Sequence[Buffer], span: tuple[int, int]
) -> list[Lifetime]:
    ops = {buffer.op for buffer in chosen}
    kept = [buffer.lifetime for buffer in buffers if buffer.op not in ops]
    return [Lifetime(*span, buffer.lifetime.size) for buffer in chosen] * 2 + kept


def _unroll(
    builder: TileBuilder, loop: scf.ForOp, buffers: Sequence[npu.BufferOp], *, guarded: bool
) -> None:
    block, step = loop.body.block, loop.step
    *ops, terminator = block.ops
    copies: dict[SSAValue, SSAValue] = dict(zip(block.args[1:], terminator.operands))
    for buffer in buffers:
        buffer.detach()
        pair = [buffer, buffer.clone(copies)]
        for slot, op in enumerate(pair):
            op.set_slot(slot)
        Rewriter.insert_op(pair, InsertPoint.before(loop))
    builder.move_before(loop)
    loop.operands[2] = builder.value(builder.mul(step, 2))

    builder.move_before(terminator)
    builder.location = loop.location
    position = builder.insert(arith.AddiOp(block.args[0], step), block.args[0].name_hint).result
    copies[block.args[0]] = position
    second = [op.clone(copies) for op in ops if op.parent is block]
    carried = [copies.get(value, value) for value in terminator.operands]
    if guarded:
        branch = builder.branch(builder.compare("slt", position, loop.ub), loop.result_types)
        branch.true_region.block.add_ops(second)
        for region, values in zip(branch.regions, (carried, list(terminator.operands))):
            if region.blocks:
                with builder.inside(region.block):
                    builder.yield_(*values)
        carried = list(branch.results)
    else:
        Rewriter.insert_op(second, InsertPoint.before(terminator))
    terminator.operands = carried
