"""Makes a leaf fit by keeping some of its buffers in global memory between their uses.

    npu.vector exp ins(%t) outs(%e)              npu.vector exp ins(%t) outs(%e)
    ...                                becomes   npu.copy copy_out ins(%e) outs(%spill[0, 0, 0])
    npu.vector relu ins(%e) outs(%r)             ...
                                                 npu.copy copy_in ins(%spill[0, 0, 0]) outs(%e_1)
                                                 npu.vector relu ins(%e_1) outs(%r)

Each write stores the window that it wrote, and each read loads the window that it reads. That holds
on every path through loops and branches, and never reads a byte that the program did not.

A buffer that one copy fills from memory that does not change is not stored: the copy is repeated.
That is also the only way for l0a and l0b, which nothing can store. Every call gets a spill area of
its own, so that no task waits for another.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from xdsl.ir import Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ...tile_dialect.hardware.units import Space
from ...tile_dialect.ops.call import DeclaredWindow
from ...tile_dialect.ops.copy import CopyInOp, CopyOutOp
from ...tile_dialect.ops.opcode import Opcode
from ...tile_dialect.tile_builder import TileBuilder
from ...tile_dialect.types.indices import Indices
from ...tile_dialect.types.shaped import Shaped
from ...transforms.analysis.addresses import assign_addresses
from ...transforms.analysis.loops import loops_around
from .. import npu
from ..analysis.lifetimes import Buffer, Lifetimes
from ..analysis.sites import Site, Sites
from ..leaves import Leaf
from .eviction import Tenant, split_live_ranges

_COPY_OVERHEAD = 4096
"""The bytes that could be moved in the time that it takes to start a copy."""
_ITERATIONS = 8
"""Assumed for each loop."""

_Window = tuple[Indices, Indices]


class _SpillSlot(NamedTuple):
    """Where in global memory a buffer is kept."""

    area: SSAValue
    number: int

    def operand(self, window: _Window) -> npu.Operand:
        return npu.Operand(self.area, (self.number, *window[0]), (1, *window[1]))


def spill(space: Space, lifetimes: Lifetimes, sites: Sites, room: int) -> None:
    """Evicts buffers until the others fit into `room` bytes, or until none is left that can go."""
    _Spiller(space, lifetimes, sites).run(room)


class _Spiller:
    def __init__(self, space: Space, lifetimes: Lifetimes, sites: Sites) -> None:
        self._space, self._lifetimes, self._sites = space, lifetimes, sites
        self._leaf, self._buffers = sites.leaf, lifetimes.by_space[space]
        function, chip = sites.leaf.function, sites.leaf.chip
        self._builder = TileBuilder(InsertPoint.at_start(function.body.block), function.location)
        self._can_store = chip.has_path(space, Space.GM) and chip.has_path(Space.GM, space)
        ops = lifetimes.ops
        self._changing = {
            sites.storage(x.memref) for site in filter(None, map(sites.of, ops)) for x in site.outs
        }
        self._is_alone = not any(map(_meets_others, ops))
        self._repeatable = {buffer for buffer in self._buffers if self._is_repeatable(buffer)}

    def run(self, room: int) -> None:
        live_ranges = split_live_ranges(list(map(self._tenant, self._buffers)), room)
        evicted = {
            self._buffers[n]: groups
            for n, groups in live_ranges.items()
            if len(groups) > 1 or self._buffers[n].spans_loop
        }
        slots = self._slots([buffer for buffer in evicted if buffer not in self._repeatable])
        for buffer, groups in evicted.items():
            visits = [[self._lifetimes.ops[step] for step in steps] for steps in groups]
            if buffer in slots:
                for ops in visits:
                    is_last = ops is visits[-1] and not buffer.spans_loop
                    self._reload(
                        self._split_buffer(buffer, ops), ops, slots[buffer], is_last=is_last
                    )
            else:
                self._repeat(buffer, visits)
            Rewriter.erase_op(buffer.op)

    def _is_repeatable(self, buffer: Buffer) -> bool:
        """Whether the one copy that fills it would give the same at each of its uses."""
        if [use for use in buffer.uses if use.writes] != buffer.uses[:1] or not buffer.uses:
            return False
        step, op, _, _ = buffer.uses[0]
        site = self._sites.of(op)
        if site is None or not isinstance(op, npu.CopyOp) or op.parent is not buffer.op.parent:
            return False
        if len(site.ins) != 1 or len(site.writes) != 1:
            return False
        memref = site.ins[0].memref
        if (source := self._lifetimes.buffers.get(memref)) is not None:
            in_l1 = source.space is Space.L1 and buffer.space is not Space.L1
            return in_l1 and all(use.step < step for use in source.uses if use.writes)
        return self._is_alone and self._sites.storage(memref) not in self._changing

    def _tenant(self, buffer: Buffer) -> Tenant:
        ops = {use.step: use.op for use in buffer.uses}
        repeatable, cost = buffer in self._repeatable, None
        if ops and (repeatable or self._can_store) and all(map(self._sites.of, ops.values())):
            copies = sum(
                _ITERATIONS ** len(loops_around(op)) for op in list(ops.values())[repeatable:]
            )
            cost = copies * (buffer.size + _COPY_OVERHEAD)
        return Tenant(buffer.lifetime, [(step, op.parent) for step, op in ops.items()], cost)

    def _slots(self, buffers: Sequence[Buffer]) -> dict[Buffer, _SpillSlot]:
        """Buffers of one shape share an area, and a place in it where their lifetimes allow."""
        alike: dict[Shaped, list[Buffer]] = {}
        for buffer in buffers:
            alike.setdefault(buffer.shaped, []).append(buffer)
        slots: dict[Buffer, _SpillSlot] = {}
        for (shape, dtype, _), group in alike.items():
            numbers = assign_addresses([buffer.lifetime._replace(size=1) for buffer in group], 1)
            area = _add_area(self._leaf, Shaped((max(numbers) + 1, *shape), dtype))
            slots.update(
                (buffer, _SpillSlot(area, number)) for buffer, number in zip(group, numbers)
            )
        return slots

    def _split_buffer(self, buffer: Buffer, ops: Sequence[Operation]) -> SSAValue:
        """Gives these uses a buffer of their own."""
        old = buffer.op.result
        self._builder.move_before(ops[0])
        new = self._builder.insert(npu.BufferOp.get(buffer.shaped), old.name_hint).result
        for op in ops:
            op.operands = [new if operand is old else operand for operand in op.operands]
            self._sites.forget(op)
        return new

    def _repeat(self, buffer: Buffer, visits: Sequence[Sequence[Operation]]) -> None:
        copy = visits[0][0]
        for ops in visits[1:]:
            resident = self._split_buffer(buffer, ops)
            Rewriter.insert_op(copy.clone({buffer.op.result: resident}), InsertPoint.before(ops[0]))
        if len(visits[0]) > 1:
            self._split_buffer(buffer, visits[0])
        else:
            Rewriter.erase_op(copy)

    def _reload(
        self, resident: SSAValue, ops: Sequence[Operation], slot: _SpillSlot, *, is_last: bool
    ) -> None:
        whole: _Window = npu.Operand.whole(resident)[1:]
        present: set[_Window] = set()
        unsaved: dict[_Window, Operation] = {}

        def save() -> None:
            for window, writer in unsaved.items():
                store = _copy(
                    CopyOutOp.opcode, npu.Operand(resident, *window), slot.operand(window)
                )
                store.location = writer.location
                Rewriter.insert_op(store, InsertPoint.after(writer))
            unsaved.clear()

        for site in filter(None, map(self._sites.of, ops)):
            for window in dict.fromkeys(x[1:] for x in site.ins if x.memref is resident):
                if window not in present and whole not in present:
                    save()
                    load = _copy(
                        CopyInOp.opcode, slot.operand(window), npu.Operand(resident, *window)
                    )
                    if self._insert_load(load, window, site):
                        present.add(window)
            for window in (x[1:] for x in site.outs if x.memref is resident):
                present.add(window)
                unsaved[window] = site.op
        if not is_last:
            save()

    def _insert_load(self, load: Operation, window: _Window, reader: Site) -> bool:
        """An instruction with an empty output reads nothing. Says whether the load always runs."""
        builder, bounds = self._builder, self._sites.bounds
        builder.move_before(reader.op)
        sizes = reader.outs[0].sizes if reader.outs else ()
        doubtful = [size for size in sizes if bounds.range(size).low < 1 and size not in window[1]]
        if not doubtful:
            builder.insert(load)
            return True
        least = doubtful[0]
        for size in doubtful[1:]:
            least = builder.min(least, size)
        with builder.inside(builder.branch(builder.compare("sgt", least, 0)).true_region.block):
            builder.insert(load)
            builder.yield_()
        return False


def _meets_others(op: Operation) -> bool:
    """Whether another core or rank may write to global memory while this leaf reads it."""
    if isinstance(op, npu.Instruction):
        return op.opcode.shares_memory
    return isinstance(op, npu.CrossFlagOp) or (isinstance(op, Opcode) and op.shares_memory)


def _copy(opcode: str, source: npu.Operand, target: npu.Operand) -> Operation:
    return npu.CopyOp.get(opcode, npu.InstructionParts([source], [target]))


def _add_area(leaf: Leaf, shaped: Shaped) -> SSAValue:
    """A new last parameter of the leaf, which each call allocates for itself."""
    number = len(leaf.function.args)
    parameter = leaf.function.body.block.insert_arg(shaped.memref(), number)
    parameter.name_hint = "spill"
    leaf.function.update_function_type()
    for n, call in enumerate(leaf.calls):
        area = TileBuilder(InsertPoint.before(call), call.location).alloc(shaped, "spill")
        # A call that declares no window stands for all of each of its memrefs.
        declared = call.windows and [
            *call.windows,
            *(DeclaredWindow(number, writes) for writes in (False, True)),
        ]
        leaf.calls[n] = new = call.get(
            call.callee,
            [*call.arguments, area],
            declared,
            call.attributes,
            after=call.after,
            result_types=call.result_types,
        )
        new.location = call.location
        Rewriter.replace_op(call, new)
    return parameter
