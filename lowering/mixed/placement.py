"""Gives each instruction of a converted mixed leaf to one of its three cores."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from xdsl.dialects import func
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ...tile_dialect.diagnostics import CompileError
from ...tile_dialect.hardware import Core
from ...tile_dialect.ops.sync import sub_blocks_of
from ...transforms.graph.vector_cores import (
    Flow,
    TwoHomesError,
    core_holding,
    homes_of,
    on_vector_core,
)
from .. import npu
from ..npu import Unit

Units = dict[npu.Instruction, Unit]
"""In program order."""


def place_instructions(leaf: func.FuncOp) -> Units:
    """One that both vector cores need is doubled, and one that none needs is erased."""
    instructions = [op for op in leaf.walk() if isinstance(op, npu.Instruction)]
    needed = _sub_blocks([flow for op in instructions for flow in _flows(op)])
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
        yield Flow(op, sources, targets)


def _sub_blocks(flows: Sequence[Flow]) -> dict[Operation, set[int]]:
    """The vector cores that must run each op."""
    try:
        homes = homes_of(flows)
    except TwoHomesError as error:
        raise CompileError.at(error.op, "this needs buffers of both vector cores") from None
    writers: dict[SSAValue, list[Flow]] = defaultdict(list)
    for flow in flows:
        for buffer in flow.targets:
            writers[buffer].append(flow)
    needed: dict[Operation, set[int]] = defaultdict(set)
    present: set[tuple[SSAValue, int]] = set()

    def run_on(start: Flow, sub_block: int) -> None:
        pending = [start]
        while pending:
            flow = pending.pop()
            needed[flow.op].add(sub_block)
            for buffer in flow.sources:
                if buffer not in homes and (buffer, sub_block) not in present:
                    present.add((buffer, sub_block))
                    pending += writers[buffer]

    turns: Counter[SSAValue] = Counter()
    stores: list[Flow] = []
    for flow in flows:
        home = next((homes[x] for x in (*flow.sources, *flow.targets) if x in homes), None)
        if home is not None:
            run_on(flow, home)
        elif sent := [x for x in flow.op.operands if core_holding(x) is Core.AIC]:
            # The two cores take turns at the parts of a tile in l1, and so share their making.
            run_on(flow, turns[sent[0]] % 2)
            turns[sent[0]] += 1
        elif not flow.targets:
            stores.append(flow)
    for flow in stores:
        run_on(flow, int(any((x, 1) in present and (x, 0) not in present for x in flow.sources)))
    return needed
