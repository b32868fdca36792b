"""Issues the loads of the next iteration before the work of this one, where the queues would stall.

    scf.for %i {                       load %t0 for the first iteration
      load %t0              becomes    scf.for %i {
      long work on %t0                   scf.if there is a next iteration { load %t1 for it }
    }                                    long work on %t0
                                       }

The scalar unit stops while any queue is full, so it reaches the next iteration's loads only when
nearly all of a long iteration is done. Where an iteration is short, its loads run ahead without
help.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from xdsl.dialects import arith, scf
from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ...tile_dialect.hardware.units import Pipe
from ...tile_dialect.tile_builder import TileBuilder
from .. import npu
from ..analysis.costs import Costs
from ..analysis.sites import Site, Sites
from .reordering import is_pure
from .unrolling import Slots

_ENTRIES = 2
"""In its queue, for each instruction: itself, and a flag or a barrier."""


def prefetch(
    builder: TileBuilder, loop: scf.ForOp, slots: Slots, sites: Sites, costs: Costs
) -> None:
    """To be called before the loop is unrolled."""
    weighted = list(costs.per_iteration(loop))
    loads = [site for site, _ in weighted if site.pipe is Pipe.MTE2]
    if not loads or not _stalls(weighted, loads, costs, sites.leaf.chip.queue_depth):
        return
    # A load that stayed behind would have to wait for those of the next iteration.
    ahead = _with_their_indices(loop, loads)
    if ahead is None or not _may_run_ahead(loop, loads, slots, sites):
        return

    def emit(position: SSAValue, slot: int, *, guarded: bool) -> None:
        mapping = {buffer: turns[slot % len(turns)] for buffer, turns in slots.items()}
        mapping[loop.body.block.args[0]] = position
        copies = [op.clone(mapping) for op in ahead]
        if guarded:
            block = builder.branch(builder.compare("slt", position, loop.ub)).true_region.block
            block.add_ops(copies)
            with builder.inside(block):
                builder.yield_()
        else:
            Rewriter.insert_op(copies, builder.point)

    builder.move_before(loop)
    emit(loop.lb, 0, guarded=sites.bounds.trip_count(loop).low < 1)
    builder.point = InsertPoint.at_start(loop.body.block)
    following = builder.insert(arith.AddiOp(loop.body.block.args[0], loop.step), "next")
    emit(following.result, 1, guarded=True)
    for load in loads:
        Rewriter.erase_op(load.op)


def _stalls(
    weighted: Sequence[tuple[Site, float]], loads: Sequence[Site], costs: Costs, depth: int
) -> bool:
    """Whether a full queue holds less work than the time that the loads take."""
    entries: dict[Pipe, float] = defaultdict(float)
    busy: dict[Pipe, float] = defaultdict(float)
    for site, times in weighted:
        entries[site.pipe] += _ENTRIES * times
        busy[site.pipe] += costs.of(site).cycles * times
    loading = busy[Pipe.MTE2] + max(costs.of(load).latency for load in loads)
    most = max(entries.values())
    return most > depth and max(busy.values()) * depth / most < loading


def _may_run_ahead(loop: scf.ForOp, loads: Sequence[Site], slots: Slots, sites: Sites) -> bool:
    """Each must be all that fills a buffer with slots, from memory that the loop leaves alone."""
    ops = list(loop.body.walk())
    for op in ops:
        opcode = op.opcode if isinstance(op, npu.Instruction) else None
        if isinstance(op, npu.SyncOp) or (opcode and (opcode.is_fence or opcode.shares_memory)):
            return False
        if not (opcode or op.regions or is_pure(op) or isinstance(op, npu.BufferOp | scf.YieldOp)):
            return False
    touched: set[SSAValue] = set()
    written: set[SSAValue] = set()
    for site in filter(None, map(sites.of, ops)):
        if site.pipe is Pipe.MTE2 and any(x.memref in touched for x in site.writes):
            return False
        written.update(sites.storage(x.memref) for x in site.writes)
        if site.pipe is not Pipe.MTE2:
            touched.update(x.memref for x in (*site.ins, *site.writes))
    return all(
        all(len(slots.get(x.memref, ())) > 1 for x in load.writes)
        and written.isdisjoint(sites.storage(x.memref) for x in load.ins)
        for load in loads
    )


def _with_their_indices(loop: scf.ForOp, loads: Sequence[Site]) -> list[Operation] | None:
    """The loads and the arithmetic that they need, if that follows from the position alone."""
    block = loop.body.block
    needed: set[Operation] = {load.op for load in loads}
    if any(op.parent is not block for op in needed):
        return None
    for op in reversed(block.ops):
        for value in op.operands if op in needed else ():
            owner = value.owner
            if value in block.args[1:]:
                return None
            if isinstance(owner, Operation) and owner.parent is block:
                if not is_pure(owner):
                    return None
                needed.add(owner)
    return [op for op in block.ops if op in needed]
