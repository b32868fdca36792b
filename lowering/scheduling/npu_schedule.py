"""`npu-schedule`: pipelines loops and orders instructions, so that the pipes work side by side.

    scf.for %i = %c0 to %n step %c1 {         %t0 = npu.buffer
      %t = npu.buffer                         %t1 = npu.buffer
      load %t; use %t               becomes   scf.for %i = %c0 to %n step %c2 {
    }                                           load %t0; use %t0
                                                scf.if %i + 1 < %n { load %t1; use %t1 }
                                              }

Each pipe has its own queue, so once two iterations use different buffers the next load runs ahead
by itself. Unrolling keeps every address and every flag a constant.

It needs converted leaves. It also runs instructions in place, and orders those of each block by
when they can start. It takes only memory that is free, and moves nothing across a flag.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from xdsl.dialects import scf
from xdsl.ir import Operation
from xdsl.rewriter import InsertPoint

from ...tile_dialect.hardware.units import Space
from ...tile_dialect.tile_builder import TileBuilder
from ...tile_dialect.xdsl_compat.walking import nested_ops
from ...transforms.analysis.loops import Loop, loops_around
from ..analysis.costs import Costs
from ..analysis.lifetimes import Lifetimes
from ..analysis.sites import Sites
from ..conversion.control_folding import fold_control_flow
from ..leaves import Leaf, LeafPass, erase_unused_scalars
from ..stages import Stage
from .in_place import Reach, find_hosts, run_in_place
from .multi_buffering import choose_buffering
from .prefetch import prefetch
from .reordering import reorder
from .unrolling import hoist_slots, unroll


@dataclass(frozen=True)
class NpuSchedule(LeafPass):
    """Pipelines the loops of each leaf, and orders its instructions."""

    name = "npu-schedule"
    stage = Stage.SCHEDULED
    requires = (Stage.CONVERTED, "convert-tile-to-npu")

    def lower(self, leaf: Leaf) -> None:
        _Scheduler(leaf).run()


class _Scheduler:
    def __init__(self, leaf: Leaf) -> None:
        self._function, self._memories = leaf.function, leaf.chip.memories
        self._sites = Sites(leaf)
        self._costs, self._trip_count = Costs(self._sites), self._sites.bounds.trip_count
        self._settled: set[Operation] = set()
        """The ops of the loops that are pipelined already."""
        start = InsertPoint.at_start(leaf.function.body.block)
        self._builder = TileBuilder(start, leaf.function.location)

    def run(self) -> None:
        lifetimes = Lifetimes(self._function, self._sites)
        has_regions = any(op.regions for op in lifetimes.ops)
        if fold_control_flow(lifetimes.ops, self._sites):
            lifetimes = Lifetimes(self._function, self._sites)
        nested = (op for op in lifetimes.ops if op.regions and isinstance(op, Loop))
        working = (loop for loop in nested if any(map(self._sites.of, loop.walk())))
        loops = [loop for loop in working if self._trip_count(loop).high > 1]
        repeating = set(loops)
        once = [b for b in lifetimes.buffers.values() if repeating.isdisjoint(b.loops)]
        run_in_place(find_hosts(once, lifetimes, self._sites, Reach.LOAD_TO_STORE), self._sites)
        if loops:
            live = {space: lifetimes.live_bytes(space) for space in lifetimes.by_space}
            # Inner loops come first, since they gain the most from the memory that is free.
            for loop in sorted(loops, key=lambda loop: -len(loops_around(loop))):
                step = lifetimes.steps[loop]
                self._pipeline(loop, {s: self._memories[s].free - live[s][step] for s in live})
        if has_regions:
            erase_unused_scalars(self._function)
        free = {space: memory.free for space, memory in self._memories.items()}
        reorder(self._function, free, self._settled, self._sites, self._costs)

    def _pipeline(self, loop: Loop, room: Mapping[Space, int]) -> None:
        buffering = choose_buffering(loop, room, self._sites, self._costs)
        run_in_place(buffering.hosts, self._sites)
        slots = hoist_slots(loop, {buffer.op: n for buffer, n in buffering.slots.items()})
        left = dict(room)
        for buffer, count in buffering.slots.items():
            left[buffer.space] -= count * buffer.size
        reorder(loop, left, self._settled, self._sites, self._costs)
        if (count := buffering.unrolled) > 1:
            assert isinstance(loop, scf.ForOp)
            prefetch(self._builder, loop, slots, self._sites, self._costs)
            trip_count = self._trip_count(loop)
            even = trip_count.is_constant and trip_count.high % count == 0
            unroll(self._builder, loop, slots, count, even=even)
            self._sites.bounds.forget()
        ops = [loop, *nested_ops(loop)]
        self._settled.update(ops)
        fold_control_flow(ops, self._sites)
