"""Gives each instruction of a converted mixed leaf to one of its three cores."""

from __future__ import annotations

from collections.abc import Iterator

from xdsl.dialects import func
from xdsl.rewriter import InsertPoint, Rewriter

from ...tile_dialect.diagnostics import CompileError
from ...tile_dialect.hardware.units import Core
from ...tile_dialect.ops.sync import SUB_BLOCK, sub_blocks_of
from ...transforms.partitioning.vector_cores import Flow, TwoCoresError, on_vector_core, share_out
from .. import npu
from ..npu import Unit

Units = dict[npu.Instruction, Unit]
"""In program order."""


def place_instructions(leaf: func.FuncOp) -> Units:
    """One that both vector cores need is doubled, and one that none needs is erased."""
    instructions = [op for op in leaf.walk() if isinstance(op, npu.Instruction)]
    try:
        needed = share_out([flow for op in instructions for flow in _flows(op)]).ops
    except TwoCoresError as error:
        raise CompileError.at(error.op, "this needs buffers of both vector cores") from None
    units: Units = {}
    for op in instructions:
        if op.core is Core.AIC:
            units[op] = Unit.AIC
        elif not needed[op]:
            Rewriter.erase_op(op)
        else:
            units[op] = Unit.vector(min(needed[op]))
            if len(needed[op]) > 1:
                Rewriter.insert_op(twin := op.clone(), InsertPoint.after(op))
                units[twin] = Unit.AIV1
    return units


def _flows(op: npu.Instruction) -> Iterator[Flow]:
    ins, outs, scratch, _ = op.parts
    sources, targets = (on_vector_core(x.memref for x in xs) for xs in (ins, (*outs, *scratch)))
    if op.core is Core.AIC:
        for target, sub_block in zip(targets, sub_blocks_of(op.signature)):
            yield Flow(op, (), [target], sub_block)
    else:
        yield Flow(op, sources, targets, op.signature.options.get(SUB_BLOCK.name))
