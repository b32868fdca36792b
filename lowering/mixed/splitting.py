"""Turns a converted mixed leaf into its shared buffers and a program for each core.

Every program starts as a copy of the whole leaf, and keeps its own instructions and what they need.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping

from xdsl.dialects import cf
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.rewriter import Rewriter
from xdsl.traits import IsTerminator

from ...tile_dialect.hardware.units import CORE_PIPES
from ...transforms.analysis.subgraphs import blocks_of
from .. import npu
from ..leaves import Leaf
from ..npu import Unit
from .cross_flags import insert_cross_flags
from .placement import place_instructions
from .sharing import take_out_shared_buffers


def split_into_programs(leaf: Leaf) -> None:
    block = leaf.function.body.block
    units = place_instructions(leaf.function)
    shared = take_out_shared_buffers(leaf.function, units)
    for buffer, holder in shared.items():
        if holder is not Unit.AIC:
            buffer.set_sub_block(holder.sub_block)
    # On 2201 a flag joins the cube core to both vector cores, so even an idle one must answer.
    busy = {Unit.AIC, *(units.values() if leaf.chip.joins_cores else Unit)}
    owners = {**units, **insert_cross_flags(leaf, units, {op.result for op in shared})}
    *body, end = block.ops
    programs = [_program(unit, body, owners, busy, end) for unit in Unit if unit in busy]
    for op in reversed(body):
        Rewriter.erase_op(op)
    block.insert_ops_before([*shared, *programs], end)


def _program(
    unit: Unit,
    body: list[Operation],
    owners: Mapping[Operation, Unit],
    busy: Collection[Unit],
    end: Operation,
) -> npu.CoreOp:
    def is_own(op: Operation) -> bool:
        match op:
            case _ if op in owners:
                return owners[op] is unit
            case npu.CrossFlagOp():
                return op.place[0] is unit and op.flag.source in busy and op.flag.target in busy
            case npu.FlagOp():
                return set(op.flag[:2]) <= set(CORE_PIPES[unit.core])
            case npu.BarrierOp():
                return op.pipe in (None, *CORE_PIPES[unit.core])
            case _:
                return True

    values: dict[SSAValue, SSAValue] = {}
    block = Block([op.clone(values) for op in body if is_own(op)])
    originals = (inner for op in body if is_own(op) for inner in op.walk())
    for original, copy in list(zip(originals, block.walk())):
        if not is_own(original):
            Rewriter.erase_op(copy)
    _prune(block)
    block.add_op(last := npu.EndOp.create())
    program = npu.CoreOp.get(unit, Region(block))
    program.location = last.location = end.location
    return program


def _prune(block: Block) -> bool:
    """Erases what only the other cores needed. Says whether anything with an effect is left."""
    has_effect = False
    for op in reversed(list(block.ops)):
        inner = [_prune(arm) for arm in blocks_of(op)]
        if any(inner) or isinstance(op, npu.Instruction | npu.SyncOp | cf.AssertOp):
            has_effect = True
        elif not op.has_trait(IsTerminator) and not any(x.first_use for x in op.results):
            Rewriter.erase_op(op)
    return has_effect
