"""`npu-schedule`: double-buffers loops, so that loads, compute and stores overlap.

    scf.for %i = %c0 to %n step %c1 {         %t0 = npu.buffer
      %t = npu.buffer                         %t1 = npu.buffer
      load %t; use %t               becomes   scf.for %i = %c0 to %n step %c2 {
    }                                           load %t0; use %t0
                                                scf.if %i + 1 < %n { load %t1; use %t1 }
                                              }

No instruction moves. Each pipe has its own queue, so once two trips use different buffers the next
load runs ahead by itself. Unrolling keeps every address and every flag a constant.

It needs converted leaves. A loop gets more than two sets of buffers where memory latency calls for
them, and none that would keep the leaf's memory from being planned.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects import arith, scf
from xdsl.dialects.builtin import IndexType
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ..tile_dialect.builder import TileBuilder
from ..tile_dialect.hardware import Space
from ..transforms.addresses import Lifetime, packed_size
from . import npu
from .leaves import Leaf, LeafPass, erase_unused_scalars
from .lifetimes import Buffer, Lifetimes
from .loops import Loop
from .positions import loops_around
from .ranges import Ranges
from .slot_count import slots_that_pay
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
        ranges, function = Ranges(leaf), leaf.function
        builder = TileBuilder(InsertPoint.at_start(function.body.block), function.location)
        for loop in [op for op in function.walk(region_first=True) if isinstance(op, scf.ForOp)]:
            trips = ranges.trips(loop)
            if trips.high > 1 and _may_unroll(loop):
                buffers, slots = _Rotation(leaf, loop).choose(ranges)
                if buffers:
                    even = trips.is_constant and trips.high % slots == 0
                    _unroll(builder, loop, buffers, slots, guarded=not even)
        erase_unused_scalars(function)


def _may_unroll(loop: scf.ForOp) -> bool:
    body = list(loop.body.walk())
    is_outer = any(isinstance(op, Loop) for op in body)
    return isinstance(loop.lb.type, IndexType) and not (
        is_outer and len(body) > _LARGEST_OUTER_BODY
    )


class _Rotation:
    """The buffers that the trips of a loop could take in turn."""

    def __init__(self, leaf: Leaf, loop: scf.ForOp) -> None:
        self._leaf, self._loop = leaf, loop
        self._lifetimes = Lifetimes(leaf.function)
        self._wanted = {
            space: [buffer for buffer in buffers if self._is_wanted(buffer)]
            for space, buffers in self._lifetimes.by_space.items()
        }

    def choose(self, ranges: Ranges) -> tuple[list[npu.BufferOp], int]:
        """The buffers to rotate, and how many of each there will be."""
        slots = slots_that_pay(self._leaf, ranges, self._loop, self._ops())
        while slots > 2 and not all(self._fits(space, slots) for space in self._wanted):
            slots -= 1
        for space, wanted in self._wanted.items():
            # What is loaded first gains the most, so the last ones are given up first.
            while not self._fits(space, slots):
                del wanted[len(wanted) * 3 // 4 :]
        return self._ops(), slots

    def _ops(self) -> list[npu.BufferOp]:
        return [buffer.op for wanted in self._wanted.values() for buffer in wanted]

    def _is_wanted(self, buffer: Buffer) -> bool:
        own = loops_around(buffer.op)[-1:] == [self._loop] and not buffer.op.is_slot
        return own and buffer.crosses_pipes

    def _fits(self, space: Space, slots: int) -> bool:
        wanted = {buffer.op: buffer.lifetime.size for buffer in self._wanted[space]}
        if not wanted:
            return True
        positions, memory = self._lifetimes.positions, self._leaf.chip.memories[space]
        span = positions.first[self._loop], positions.last[self._loop]
        lifetimes = [Lifetime(*span, size) for size in wanted.values() for _ in range(slots)]
        lifetimes += [b.lifetime for b in self._lifetimes.by_space[space] if b.op not in wanted]
        return packed_size(lifetimes, memory.alignment) <= memory.free


def _unroll(
    builder: TileBuilder,
    loop: scf.ForOp,
    buffers: Sequence[npu.BufferOp],
    slots: int,
    *,
    guarded: bool,
) -> None:
    block, step = loop.body.block, loop.step
    copies: list[dict[SSAValue, SSAValue]] = [{} for _ in range(1, slots)]
    for buffer in buffers:
        buffer.detach()
        for slot, op in enumerate([buffer, *(buffer.clone(mapping) for mapping in copies)]):
            op.set_slot(slot)
            Rewriter.insert_op(op, InsertPoint.before(loop))
    builder.move_before(loop)
    loop.operands[2] = builder.value(builder.mul(step, slots))

    *ops, terminator = block.ops
    builder.move_before(terminator)
    builder.location = loop.location
    position, carried = block.args[0], list(terminator.operands)
    for mapping in copies:
        position = builder.insert(arith.AddiOp(position, step), position.name_hint).result
        mapping.update(zip(block.args, (position, *carried)))
        trip = [op.clone(mapping) for op in ops]
        after = [mapping.get(value, value) for value in terminator.operands]
        if guarded:
            carried = _guard(
                builder, builder.compare("slt", position, loop.ub), trip, after, carried
            )
        else:
            Rewriter.insert_op(trip, InsertPoint.before(terminator))
            carried = after
    terminator.operands = carried


def _guard(
    builder: TileBuilder,
    condition: SSAValue,
    ops: Sequence[Operation],
    results: Sequence[SSAValue],
    otherwise: Sequence[SSAValue],
) -> list[SSAValue]:
    branch = builder.branch(condition, [value.type for value in results])
    branch.true_region.block.add_ops(ops)
    for region, values in zip(branch.regions, (results, otherwise)):
        if region.blocks:
            with builder.inside(region.block):
                builder.yield_(*values)
    return list(branch.results)
