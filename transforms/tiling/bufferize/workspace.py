"""Lets the tensors between kernels share global memory, by their lifetimes.

A tensor takes over the room of a dead one only if data dependences already put all its kernels
after all those of the other. So sharing never makes one kernel wait for another that it did not
need. The simulator sees the shared bytes, and checks the order as for any others.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from xdsl.dialects import func, memref, scf
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ....tile_dialect.dtypes import DType
from ....tile_dialect.ops.control import NopOp
from ....tile_dialect.ops.opcode import Opcode
from ....tile_dialect.ops.view import ReshapeOp, ViewOp, ViewTypeOp
from ....tile_dialect.program import Access, Effects, own_subgraph, storage_of
from ....tile_dialect.tile_builder import TileBuilder
from ....tile_dialect.types.shaped import Shaped
from ....tile_dialect.xdsl_compat.walking import nested_ops


class Tenant(NamedTuple):
    """Sets of kernels are bit masks."""

    shaped: Shaped
    users: int
    after: int
    """The kernels that all its users follow."""


@dataclass
class Slot:
    size: int = 0
    tenants: list[int] = field(default_factory=list[int])


def share_slots(tenants: Sequence[Tenant]) -> list[Slot]:
    """Each tenant, in order, takes the free slot that is nearest to its size."""
    slots: list[Slot] = []
    for number, (shaped, _, after) in enumerate(tenants):
        size = shaped.storage_bytes
        free = [slot for slot in slots if not tenants[slot.tenants[-1]].users & ~after]
        if not free:
            slots.append(Slot())
        slot = min(
            free or slots[-1:],
            key=lambda slot: (
                max(size - slot.size, 0),
                slot.size,
                bool(slot.tenants) and tenants[slot.tenants[-1]].shaped != shaped,
            ),
        )
        slot.size = max(slot.size, size)
        slot.tenants.append(number)
    return slots


def reuse_workspace(
    function: func.FuncOp, blocks: Sequence[Block], given: Collection[Operation], effects: Effects
) -> None:
    """`blocks` are the user's, outermost first. The allocations among `given` stay as they are."""
    for block in reversed(blocks):
        allocs = [op for op in block.ops if isinstance(op, memref.AllocOp) and op not in given]
        allocs = [op for op in allocs if _is_movable(op)]
        if allocs:
            kept = _share(block, allocs, effects)
            if (loop := block.parent_op()) is not function and loop and _is_serial(loop, effects):
                for op in kept:
                    op.detach()
                    Rewriter.insert_op(op, InsertPoint.before(loop))


def _is_movable(alloc: memref.AllocOp) -> bool:
    """Whether it has whole bytes and a fixed size, and only opcodes ever see it."""
    shaped = Shaped.of(alloc.memref)
    if not shaped.is_static or shaped.dtype.packing > 1 or not shaped.storage_bytes:
        return False
    names: list[SSAValue] = [alloc.memref]
    for name in names:
        for use in name.uses:
            op = use.operation
            if not isinstance(op, Opcode) or isinstance(op, NopOp):
                return False
            if op.is_alias:
                names.append(op.result)
    return True


def _accesses(op: Operation, effects: Effects) -> Iterator[Access]:
    for nested in (op, *nested_ops(op)):
        for value, writes in effects.of_op(nested):
            yield Access(storage_of(value), writes)


def _is_serial(loop: Operation, effects: Effects) -> bool:
    """Whether each iteration waits for the last: it updates a tensor that outlives the loop."""
    if not isinstance(loop, scf.ForOp | scf.WhileOp):
        return False
    outer = {x for x in _accesses(loop, effects) if not loop.is_ancestor(x.memref.owner)}
    return any(writes and Access(storage, False) in outer for storage, writes in outer)


def _kernels(block: Block, effects: Effects) -> list[set[Access]]:
    """What each run of ops with one id touches, and each loop or branch without one."""
    kernels: list[set[Access]] = []
    previous: int | None = None
    for op in block.ops:
        if accesses := set(_accesses(op, effects)):
            subgraph = own_subgraph(op)
            if subgraph is None or subgraph != previous:
                kernels.append(set())
            kernels[-1] |= accesses
            previous = subgraph
    return kernels


def _share(block: Block, allocs: Sequence[memref.AllocOp], effects: Effects) -> list[Operation]:
    """Gives the allocations that are left."""
    # For each tensor, the kernels that have written it and all that those follow.
    sources: dict[SSAValue, int] = defaultdict(int)
    found: dict[SSAValue, Tenant] = {}
    for number, accesses in enumerate(_kernels(block, effects)):
        after = 0
        for storage, _ in accesses:
            after |= sources[storage] if Access(storage, False) in accesses else 0
        for storage, writes in accesses:
            sources[storage] |= (after | 1 << number) * writes
            shaped, users, common = found.get(storage) or Tenant(Shaped.of(storage), 0, after)
            found[storage] = Tenant(shaped, users | 1 << number, common & after)
    used = [alloc for alloc in allocs if alloc.memref in found]
    slots = share_slots([found[alloc.memref] for alloc in used])
    return [_house([used[number] for number in slot.tenants], slot.size) for slot in slots]


def _house(allocs: Sequence[memref.AllocOp], size: int) -> Operation:
    first = allocs[0]
    if all(alloc.memref.type == first.memref.type for alloc in allocs):
        for alloc in allocs[1:]:
            Rewriter.replace_op(alloc, [], [first.memref])
        return first
    slot = TileBuilder.before(first).alloc(Shaped((size,), DType.U8), "workspace")
    views: dict[Shaped, SSAValue] = {}
    for alloc in allocs:
        if (shaped := Shaped.of(alloc.memref)) not in views:
            views[shaped] = _view(slot, alloc)
        Rewriter.replace_op(alloc, [], [views[shaped]])
    assert isinstance(slot.owner, Operation)
    return slot.owner


def _view(slot: SSAValue, alloc: memref.AllocOp) -> SSAValue:
    builder, shaped = TileBuilder.before(alloc), Shaped.of(alloc.memref)
    size, value = shaped.storage_bytes, slot
    steps = (
        (ViewOp, Shaped((size,), DType.U8)),
        (ViewTypeOp, Shaped((size // shaped.dtype.size,), shaped.dtype)),
        (ReshapeOp, shaped),
    )
    for opcode, result in steps:
        if result.memref() != value.type:
            offsets = [(0,)] * (opcode is ViewOp)
            op = opcode.get([value], [result.memref()], {"inplace": True}, offsets=offsets)
            value = builder.insert(op).result
    value.name_hint = alloc.memref.name_hint
    return value
