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
from functools import cache
from typing import cast

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, Block, Operation

from ...tile_dialect.chips import Chip
from ...tile_dialect.diagnostics import CompileError
from ...tile_dialect.hardware.units import Pipe
from .. import npu
from ..leaves import Leaf, LeafPass
from ..stages import Stage
from .event_ids import assign_event_ids
from .placement import place
from .reading import LeafReader
from .schedule import Handoff, Lock, Node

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
        reader = LeafReader(leaf)

        def events(source: Pipe, target: Pipe) -> list[int]:
            """Flags that were written by hand keep their ids to themselves."""
            free = [n for n in range(USABLE_EVENT_IDS) if (source, target, n) not in reader.flags]
            if not free:
                message = f"this leaf's own flags leave no id free from {source} to {target}"
                raise CompileError.at(leaf.function, message)
            return free[: self.event_ids]

        locks = place(reader.schedule, events)
        assign_event_ids(reader.schedule, locks, events)
        _emit(leaf, reader, locks)


def _emit(leaf: Leaf, reader: LeafReader, locks: Sequence[Lock]) -> None:
    @cache  # building attributes costs more than all else here
    def attributes(subject: npu.Flag | Pipe) -> dict[str, Attribute]:
        op = npu.BarrierOp.get(subject) if isinstance(subject, Pipe) else npu.SetFlagOp.get(subject)
        return op.attributes

    def make(kind: type[npu.SyncOp], what: Lock | Handoff | Pipe, beside: Node) -> Operation:
        subject = what if isinstance(what, Pipe) else npu.Flag(what.source, what.target, what.event)
        op = kind.create(attributes=dict(attributes(subject)))
        op.location = reader.ops[beside].location
        return op

    def before(node: Node, op: Operation) -> None:
        cast(Block, reader.ops[node].parent).insert_op_before(op, reader.ops[node])

    def after(node: Node, op: Operation) -> None:
        cast(Block, reader.ops[node].parent).insert_op_after(op, reader.ops[node])

    for lock in locks:
        before(reader.schedule.top.nodes[0], make(npu.SetFlagOp, lock, lock.spans[0][0]))
    for node in reader.schedule.nodes():
        for lock in node.acquires:
            before(node, make(npu.WaitFlagOp, lock, node))
        for handoff in node.waits.values():
            if handoff.after is None:
                before(node, make(npu.SetFlagOp, handoff, node))
            else:
                after(handoff.after, make(npu.SetFlagOp, handoff, handoff.after))
            before(node, make(npu.WaitFlagOp, handoff, node))
        for pipe in node.barriers:
            before(node, make(npu.BarrierOp, pipe, node))
        for lock in node.releases:
            after(node, make(npu.SetFlagOp, lock, node))
    block = leaf.function.body.block
    assert block.last_op is not None
    for lock in locks:
        block.insert_op_before(make(npu.WaitFlagOp, lock, lock.spans[0][0]), block.last_op)
