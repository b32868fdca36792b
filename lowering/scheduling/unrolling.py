"""Unrolls a loop so that its iterations take the slots of each buffer in turn."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from xdsl.dialects import arith, scf
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ...tile_dialect.tile_builder import TileBuilder
from .. import npu

Slots = Mapping[SSAValue, Sequence[SSAValue]]
"""For each buffer, itself and then its copies."""


def hoist_slots(loop: Operation, counts: Mapping[npu.BufferOp, int]) -> Slots:
    slots: dict[SSAValue, list[SSAValue]] = {}
    for buffer, count in counts.items():
        buffer.detach()
        ops = [buffer, *(buffer.clone() for _ in range(1, count))]
        for slot, op in enumerate(ops):
            op.set_slot(slot)
        Rewriter.insert_op(ops, InsertPoint.before(loop))
        slots[buffer.result] = [op.result for op in ops]
    return slots


def unroll(builder: TileBuilder, loop: scf.ForOp, slots: Slots, count: int, *, even: bool) -> None:
    """`even` says that `count` divides the number of iterations, so that none needs a guard."""
    block, step = loop.body.block, loop.step
    builder.move_before(loop)
    loop.operands[2] = builder.value(builder.mul(step, count))

    *ops, terminator = block.ops
    builder.move_before(terminator)
    builder.location = loop.location
    position, carried = block.args[0], list(terminator.operands)
    for number in range(1, count):
        mapping = {
            buffer: turns[(n + number) % len(turns)]
            for turns in slots.values()
            for n, buffer in enumerate(turns)
        }
        position = builder.insert(arith.AddiOp(position, step), position.name_hint).result
        mapping.update(zip(block.args, (position, *carried)))
        iteration = [op.clone(mapping) for op in ops]
        after = [mapping.get(value, value) for value in terminator.operands]
        if even:
            Rewriter.insert_op(iteration, InsertPoint.before(terminator))
            carried = after
        else:
            runs = builder.compare("slt", position, loop.ub)
            carried = _guard(builder, runs, iteration, after, carried)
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
