"""Which ops of a block must keep their order because they touch one window of global memory."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import product
from math import inf, prod
from typing import NamedTuple

from xdsl.dialects import func, memref
from xdsl.ir import Attribute, Operation, SSAValue

from ...tile_dialect.indices import Indices, fold
from ...tile_dialect.ops.base import TileOp
from ...tile_dialect.ops.call import CallOp
from ...tile_dialect.ops.control import GetDataOp
from ...tile_dialect.ops.opcode import Opcode
from ...tile_dialect.ops.transfer import TransferOp
from ...tile_dialect.ops.view import ReinterpretOp
from ...tile_dialect.program import storage_of
from ...tile_dialect.shaped import Shaped, is_memref

Box = tuple[tuple[float, float], ...]
"""The start and end on each axis. What is known only at run time is unbounded."""

_CELLS_PER_ACCESS = 16


class Access(NamedTuple):
    step: int
    box: Box
    writes: bool


def conflicts(accesses: Sequence[Access]) -> Iterator[tuple[int, int]]:
    """(earlier, later) steps. Any two accesses that conflict are joined by a path of these.

    The boxes' edges cut the tensor into cells, and each cell remembers its last writer and the
    readers since. Where that takes too many cells they are merged, which can only add pairs.
    """
    cuts = [
        sorted({at for span in spans for at in span}) for spans in zip(*(a.box for a in accesses))
    ]
    while True:
        covered = [list(map(_cells_on_axis, cuts, access.box)) for access in accesses]
        if sum(prod(map(len, axes)) for axes in covered) <= _CELLS_PER_ACCESS * len(accesses):
            break
        longest = max(cuts, key=len)
        longest[:] = longest[1::2]
    writer: dict[tuple[int, ...], int] = {}
    readers: dict[tuple[int, ...], list[int]] = defaultdict(list)
    for (step, _, writes), axes in zip(accesses, covered):
        earlier: set[int] = set()
        for cell in product(*axes):
            if cell in writer:
                earlier.add(writer[cell])
            if writes:
                earlier.update(readers.pop(cell, ()))
                writer[cell] = step
            else:
                readers[cell].append(step)
        yield from ((other, step) for other in sorted(earlier - {step}))


def _cells_on_axis(cuts: Sequence[float], span: tuple[float, float]) -> range:
    return range(bisect_right(cuts, span[0]), bisect_left(cuts, span[1]) + 1)


def memory_order(ops: Sequence[Operation]) -> list[list[int]]:
    """For each of these ops, the later ones that depend on it directly through memory."""
    touches: dict[SSAValue, list[tuple[int, Operation, int, bool]]] = defaultdict(list)
    for step, op in enumerate(ops):
        for nested in op.walk() if op.regions else (op,):
            for number, writes in touched_operands(nested):
                touches[storage_of(nested.operands[number])].append((step, nested, number, writes))
    successors: list[list[int]] = [[] for _ in ops]
    for touched in touches.values():
        if not any(writes for *_, writes in touched):
            continue
        frames, boxes = zip(*(_window(op, number) for _, op, number, _ in touched))
        # Windows under different shapes of one storage cannot be compared axis by axis.
        comparable = len(set(frames)) == 1
        accesses = [
            Access(step, box if comparable else (), writes)
            for (step, _, _, writes), box in zip(touched, boxes)
        ]
        for earlier, later in conflicts(accesses):
            successors[earlier].append(later)
    return successors


def touched_operands(op: Operation) -> Iterator[tuple[int, bool]]:
    """The number of each memref operand whose elements matter, and whether it may be written."""
    opaque = isinstance(op, CallOp | func.CallOp | memref.DeallocOp)
    if not opaque and (not isinstance(op, TileOp) or (isinstance(op, Opcode) and op.is_alias)):
        return
    for number, value in enumerate(op.operands):
        if is_memref(value):
            written = isinstance(op, Opcode) and op.destination(len(op.inputs)) == number
            yield number, opaque or written


def _window(op: Operation, number: int) -> tuple[tuple[SSAValue, Attribute | None], Box]:
    """A box around what `op` touches of an operand, and the shape of storage that it is in."""
    value = op.operands[number]
    rank = Shaped.of(value).rank
    box: Box = ((-inf, inf),) * rank
    if isinstance(op, GetDataOp):
        box = _shifted((), op.parts.offsets[0], rank)
    elif isinstance(op, TransferOp):
        inputs, offsets, valid, _ = op.parts
        moved = Shaped.of(inputs[0] if len(inputs) == 2 else op.result).shape
        sizes = (
            n if isinstance(n, int) else most for n, most in zip(map(fold, valid or moved), moved)
        )
        box = _shifted(tuple((0, n if n >= 0 else inf) for n in sizes), offsets[number], rank)
    while True:
        alias = value.owner
        if isinstance(alias, ReinterpretOp):
            return (alias.operands[0], value.type), box
        if not isinstance(alias, TransferOp | memref.CastOp):
            return (value, None), box
        value = alias.operands[0]
        if isinstance(alias, TransferOp):
            box = _shifted(box, alias.parts.offsets[0], Shaped.of(value).rank)


def _shifted(box: Box, offsets: Indices, rank: int) -> Box:
    """A box on the last axes of a tensor, moved by offsets on all of them."""
    spans = ((0, 1),) * (rank - len(box)) + box
    return tuple(
        (start + at, end + at) if isinstance(at, int) else (-inf, inf)
        for (start, end), at in zip(spans, map(fold, offsets or (0,) * rank))
    )
