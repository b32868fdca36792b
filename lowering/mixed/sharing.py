"""The buffers that both kinds of core touch. They last for the whole task, so few should exist."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from heapq import heappush, heapreplace

from xdsl.dialects import func
from xdsl.ir import SSAValue
from xdsl.rewriter import Rewriter

from ...tile_dialect.ops.sync import sub_blocks_of
from ...transforms.partitioning.vector_cores import core_holding
from .. import npu
from ..analysis.positions import Positions, ancestor_in
from ..core_programs import halves_of
from ..npu import Unit
from .placement import Units

Shared = dict[npu.BufferOp, Unit]
"""Each with the core whose memory it is in."""


def take_out_shared_buffers(leaf: func.FuncOp, units: Units) -> Shared:
    """Detaches them. Those of one kind that are not needed at the same time become one."""
    shared, positions = _find(units), Positions(leaf)
    kept: Shared = {}
    pools: dict[Hashable, list[tuple[int, int, Sequence[npu.BufferOp]]]] = defaultdict(list)
    groups = dict.fromkeys(tuple(halves_of(buffer)) for buffer in shared)
    spans = sorted((_span(group, positions), n, group) for n, group in enumerate(groups))
    for (first, last), number, group in spans:
        pool = pools[tuple((buffer.result.type, shared[buffer]) for buffer in group)]
        if pool and pool[0][0] < first:
            _, _, earlier = heapreplace(pool, (last, number, pool[0][2]))
            for buffer, other in zip(group, earlier):
                Rewriter.replace_op(buffer, [], other.results)
        else:
            heappush(pool, (last, number, group))
            kept.update((buffer, shared[buffer]) for buffer in group)
    for buffer in kept:
        buffer.detach()
    return kept


def _find(units: Units) -> Shared:
    found: dict[SSAValue, Unit] = {}
    for op, unit in units.items():
        targets = [operand.memref for operand in op.parts.outs]
        if targets and core_holding(targets[0]) not in (None, unit.core):
            holders = (
                map(Unit.vector, sub_blocks_of(op.signature)) if unit is Unit.AIC else [Unit.AIC]
            )
            found.update(zip(targets, holders))
    return {op: unit for x, unit in found.items() if isinstance(op := x.owner, npu.BufferOp)}


def _span(buffers: Sequence[npu.BufferOp], positions: Positions) -> tuple[int, int]:
    """From the first of them to the end of the last op, or loop, that uses one."""
    users = (
        ancestor_in(buffer.parent, use.operation) or use.operation
        for buffer in buffers
        for use in buffer.result.uses
        if buffer.parent is not None
    )
    first = min(positions.first[buffer] for buffer in buffers)
    return first, max(positions.last[user] for user in users)
