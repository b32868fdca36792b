"""`npu-insert-sync`: orders the pipes of each leaf with flags and barriers.

    npu.set_flag <V, MTE2, 0>                  // the buffer starts out free
    scf.for ... {
      npu.wait_flag <V, MTE2, 0>
      npu.copy copy_in ins(%x ...) outs(%t)
      npu.set_flag <MTE2, V, 0>
      npu.wait_flag <MTE2, V, 0>
      npu.vector exp ins(%t) outs(%e)
      npu.set_flag <V, MTE2, 0>
    }
    npu.wait_flag <V, MTE2, 0>

It needs addresses. It guarantees that any two instructions which touch the same bytes, one of them
writing, are ordered on every path, and that every flag is balanced on every path.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.rewriter import InsertPoint, Rewriter

from ..tile_dialect.chips import Chip
from ..tile_dialect.diagnostics import CompileError
from ..tile_dialect.hardware import Pipe
from . import npu
from .leaves import Leaf, LeafPass
from .stages import Stage
from .sync.event_ids import assign_event_ids
from .sync.placement import place
from .sync.reading import LeafReader
from .sync.schedule import Handoff, Lock

USABLE_EVENT_IDS = 7
"""Of the 8 that exist. The vendor's library keeps the last for itself on some pairs."""


@dataclass(frozen=True)
class NpuInsertSync(LeafPass):
    """Inserts the flags and barriers that each leaf needs."""

    name = "npu-insert-sync"
    stage = Stage.SYNCHRONISED
    requires = (Stage.PLANNED, "npu-plan-memory")

    event_ids: int = USABLE_EVENT_IDS
    """How many ids each pair of pipes may use. With fewer, less overlaps."""

    def check(self, module: ModuleOp, chip: Chip) -> None:
        if not 1 <= self.event_ids <= USABLE_EVENT_IDS:
            raise CompileError.at(None, f"event-ids must be from 1 to {USABLE_EVENT_IDS}")

    def lower(self, leaf: Leaf) -> None:
        taken = {op.flag for op in leaf.function.walk() if isinstance(op, npu.FlagOp)}

        def events(source: Pipe, target: Pipe) -> list[int]:
            """Flags that were written by hand keep their ids to themselves."""
            free = [n for n in range(USABLE_EVENT_IDS) if (source, target, n) not in taken]
            if not free:
                message = f"this leaf's own flags leave no id free from {source} to {target}"
                raise CompileError.at(leaf.function, message)
            return free[: self.event_ids]

        reader = LeafReader(leaf)
        locks = place(reader.schedule, events)
        assign_event_ids(reader.schedule, locks, events)
        _emit(leaf, reader, locks)


def _flag(flag: Lock | Handoff) -> npu.Flag:
    return npu.Flag(flag.source, flag.target, flag.event)


def _emit(leaf: Leaf, reader: LeafReader, locks: Sequence[Lock]) -> None:
    def insert(op: Operation, point: InsertPoint, beside: Operation) -> None:
        op.location = beside.location
        Rewriter.insert_op(op, point)

    for lock in locks:
        holder, first = reader.ops[lock.spans[0][0]], reader.ops[reader.schedule.top.nodes[0]]
        insert(npu.SetFlagOp.get(_flag(lock)), InsertPoint.before(first), holder)
    for node in reader.schedule.nodes():
        op = reader.ops[node]
        before = InsertPoint.before(op)
        for lock in node.acquires:
            insert(npu.WaitFlagOp.get(_flag(lock)), before, op)
        for handoff in node.waits.values():
            setter = op if handoff.after is None else reader.ops[handoff.after]
            point = before if handoff.after is None else InsertPoint.after(setter)
            insert(npu.SetFlagOp.get(_flag(handoff)), point, setter)
            insert(npu.WaitFlagOp.get(_flag(handoff)), before, op)
        for pipe in node.barriers:
            insert(npu.BarrierOp.get(pipe), before, op)
        for lock in node.releases:
            insert(npu.SetFlagOp.get(_flag(lock)), InsertPoint.after(op), op)
    block = leaf.function.body.block
    assert block.last_op is not None
    for lock in locks:
        holder = reader.ops[lock.spans[0][0]]
        insert(npu.WaitFlagOp.get(_flag(lock)), InsertPoint.before(block.last_op), holder)
