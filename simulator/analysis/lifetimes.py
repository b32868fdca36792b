"""When each on-chip buffer of a task holds a tile: from a write to the last read of that write."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from math import inf

from xdsl.ir import Operation, SSAValue

from ...lowering import npu
from ...tile_dialect.hardware.units import Space
from ...tile_dialect.types.shaped import Shaped, is_memref
from ..state.memory import READ
from ..state.steps import Access, Work
from ..timing.timeline import CoreId
from .links import Executed


@dataclass(frozen=True, eq=False)
class Buffer:
    op: npu.BufferOp
    space: Space
    address: int
    size: int


@dataclass(slots=True)
class Lifetime:
    buffer: Buffer
    core: CoreId
    """The core that holds it. In a mixed task another may write it."""
    writer: Executed
    start: float
    written: float
    """When its first instruction, and any that go on to fill it, have taken effect."""
    first_read: float
    """Infinite if nothing reads it."""
    end: float
    low: int
    high: int
    """The written bytes lie from `low` up to `high`."""


def lifetimes(executed: Iterable[Executed]) -> list[Lifetime]:
    """Takes the instructions of one task, in the order in which they start."""
    buffers = _Buffers()
    lives: dict[Buffer, list[Lifetime]] = defaultdict(list)
    for instruction in executed:
        core, work, span, _, _ = instruction
        read: set[Buffer] = set()
        for access, buffer in buffers.touched_by(work):
            own, low, high = lives[buffer], access.region.start, access.region.end
            if access.mode == READ:
                read.add(buffer)
                _read(own, low, high, span.start, span.end)
                if own and core.kind is buffer.space.core:
                    own[-1].core = core
            elif own and (buffer in read or _adds_to(own[-1], access, work)):
                _extend(own[-1], low, high, span.visible)
            else:
                times = span.start, span.visible, inf, span.visible
                own.append(Lifetime(buffer, core, instruction, *times, low, high))
    return sorted((life for own in lives.values() for life in own), key=lambda life: life.start)


def _adds_to(life: Lifetime, write: Access, work: Work) -> bool:
    """Whether a write goes on filling a tile, and does not replace it."""
    is_beside = write.region.end <= life.low or life.high <= write.region.start
    return write not in work.scratch and (is_beside or life.first_read == inf)


def _read(lives: list[Lifetime], low: int, high: int, start: float, end: float) -> None:
    # Bytes that the last write did not cover come from an earlier one, which has stayed alive.
    while len(lives) > 1 and not (lives[-1].low <= low and high <= lives[-1].high):
        later = lives.pop()
        _extend(lives[-1], later.low, later.high, later.end)
    if lives:
        life = lives[-1]
        life.first_read, life.end = min(life.first_read, start), max(life.end, end)


def _extend(life: Lifetime, low: int, high: int, time: float) -> None:
    life.low, life.high, life.end = min(life.low, low), max(life.high, high), max(life.end, time)
    if life.first_read == inf:
        life.written = max(life.written, time)


class _Buffers:
    """Finds the buffer behind an access. Buffers share addresses, so the operands decide."""

    def __init__(self) -> None:
        self._known: dict[npu.BufferOp, Buffer] = {}
        self._touched: dict[Work, list[tuple[Access, Buffer]]] = {}

    def touched_by(self, work: Work) -> list[tuple[Access, Buffer]]:
        """The reads come first."""
        if work not in self._touched:
            operands = [self._of(x) for value in work.op.operands for x in _origins(value)]
            accesses = *work.accesses, *work.scratch
            reads = [(x, _holder(x, operands)) for x in accesses if x.mode == READ]
            # An output may have the address of an input, or of an output in another core.
            writes: list[tuple[Access, Buffer | None]] = []
            for access in reversed([x for x in accesses if x.mode != READ]):
                taken = [buffer for _, buffer in writes]
                holder = _holder(access, (x for x in reversed(operands) if x not in taken))
                writes.insert(0, (access, holder))
            self._touched[work] = [(x, buffer) for x, buffer in (*reads, *writes) if buffer]
        return self._touched[work]

    def _of(self, op: npu.BufferOp) -> Buffer:
        if op not in self._known:
            shaped = Shaped.of(op.result)
            space = shaped.space or Space.GM
            self._known[op] = Buffer(op, space, op.address or 0, shaped.storage_bytes)
        return self._known[op]


def _holder(access: Access, buffers: Iterable[Buffer]) -> Buffer | None:
    space, start = access.storage.space, access.region.start
    return next((x for x in buffers if x.space is space and 0 <= start - x.address < x.size), None)


def _origins(value: SSAValue) -> list[npu.BufferOp]:
    """The buffers that a memref may be a view of, also through branches and loops."""
    found: list[npu.BufferOp] = []
    pending, seen = [value], {value}
    while pending:
        value = pending.pop()
        if not is_memref(value) or not Shaped.of(value).on_chip:
            continue
        owner = value.owner if isinstance(value.owner, Operation) else value.owner.parent_op()
        if isinstance(owner, npu.BufferOp):
            found.append(owner)
        elif owner is not None:
            ends = (block.last_op for region in owner.regions for block in region.blocks)
            sources = [x for op in (owner, *filter(None, ends)) for x in op.operands]
            pending += [x for x in sources if x not in seen]
            seen.update(sources)
    return found
