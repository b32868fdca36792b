"""The dependences between ops, through their values and through global memory.

Windows are compared as boxes. Those through views are first moved into the coordinates of their
storage, and those through different reshapes of one storage meet as runs of bits.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from math import prod
from typing import NamedTuple

from xdsl.dialects import memref
from xdsl.ir import Operation, SSAValue

from ...tile_dialect.ops.view import ReinterpretOp
from ...tile_dialect.program import storage_of
from ...tile_dialect.types.shaped import Shaped
from .bounds import Bounds
from .boxes import Box, BoxAccess, conflicts
from .footprints import Access, Footprints
from .overlap import AffineWindow, bounding_boxes

_MAX_RUNS = 256
"""A box of more runs of bits is taken from its first bit to its last."""


class Owned(NamedTuple):
    """An access, with the number of whoever makes it."""

    owner: int
    access: Access
    is_certain: bool = False


def value_edges(ops: Sequence[Operation]) -> Iterator[tuple[int, int]]:
    """Pairs of positions in `ops` where the later op, or one inside it, uses the earlier."""
    positions: dict[object, int] = {op: number for number, op in enumerate(ops)}
    for number, op in enumerate(ops):
        for nested in op.walk() if op.regions else (op,):
            for value in nested.operands:
                if (source := positions.get(value.owner, number)) < number:
                    yield source, number


def memory_edges(
    ops: Sequence[Operation], footprints: Footprints, *, with_nested: bool = True
) -> set[tuple[int, int]]:
    """Pairs of positions in `ops` that must keep their order.

    A loop or a branch stands for all that runs inside it, unless `with_nested` is off.
    """
    accesses: list[Owned] = []
    for number, op in enumerate(ops):
        is_nest = with_nested and op.regions
        found = footprints.outer_accesses(op) if is_nest else footprints.accesses(op)
        accesses += (Owned(number, access) for access in found)
    by_storage = touches_by_storage(accesses, footprints)
    return {edge for touches in by_storage for edge in conflicts(touches)}


def memory_successors(ops: Sequence[Operation], footprints: Footprints) -> list[list[int]]:
    """For each of these ops, the positions of the later ones that depend on it directly."""
    successors: list[list[int]] = [[] for _ in ops]
    for earlier, later in sorted(memory_edges(ops, footprints)):
        successors[earlier].append(later)
    return successors


def touches_by_storage(
    accesses: Iterable[Owned], footprints: Footprints
) -> Iterator[list[BoxAccess]]:
    """For each storage that is written, its accesses in order and in one set of coordinates."""
    groups: dict[SSAValue, list[Owned]] = {}
    for owned in accesses:
        groups.setdefault(storage_of(owned.access.memref), []).append(owned)
    for storage, group in groups.items():
        if len(group) < 2 or not any(owned.access.writes for owned in group):
            continue
        framed = [_in_frame(owned.access, storage, footprints) for owned in group]
        frames = {value: Shaped.of(value) for value in {access.memref for access in framed}}
        if len(set(frames.values())) == 1:
            windows = [AffineWindow(access.starts, access.ends) for access in framed]
            boxes = [[box] for box in bounding_boxes(windows, footprints.bounds)]
        else:
            boxes = [_bit_runs(a, frames[a.memref], footprints.bounds) for a in framed]
        yield [
            BoxAccess(owner, access.writes, box, is_certain and _is_precise(access, moved, parts))
            for (owner, access, is_certain), moved, parts in zip(group, framed, boxes)
            for box in parts
        ]


def _is_precise(access: Access, moved: Access, boxes: Sequence[Box]) -> bool:
    """Whether the boxes hold the elements of `access` and no others."""
    if any(expr.terms for expr in (*moved.starts, *moved.ends)):
        return False
    elements = prod((end - start).constant for start, end in zip(access.starts, access.ends))
    covered = sum(prod(end - start for start, end in box) for box in boxes)
    return covered in (elements, elements * Shaped.of(access.memref).dtype.bits)


def _in_frame(access: Access, storage: SSAValue, footprints: Footprints) -> Access:
    """`access` as one to its storage, or to a reshape of all of that."""
    while access.memref is not storage and not _reshapes(access.memref, storage):
        access = footprints.in_source(access)
    return access


def _reshapes(value: SSAValue, storage: SSAValue) -> bool:
    while isinstance(alias := value.owner, ReinterpretOp | memref.CastOp):
        value = alias.operands[0]
        if not Shaped.of(value).is_static or not Shaped.of(alias.results[0]).is_static:
            return False
    return value is storage


def _bit_runs(access: Access, frame: Shaped, bounds: Bounds) -> list[Box]:
    ranges: list[range] = []
    for start, end, extent in zip(access.starts, access.ends, frame.shape):
        first, last = bounds.range(start).low, bounds.range(end).high
        ranges.append(range(int(max(first, 0)), int(min(last, extent))))
    if not all(ranges):
        return []
    strides = [prod(frame.shape[axis + 1 :]) * frame.dtype.bits for axis in range(frame.rank)]

    def address(element: Iterable[int]) -> int:
        return sum(at * stride for at, stride in zip(element, strides))

    inner = frame.rank - 1
    while inner and len(ranges[inner]) == frame.shape[inner]:
        inner -= 1
    if prod(map(len, ranges[:inner])) > _MAX_RUNS:
        return [((address(r[0] for r in ranges), address(r[-1] for r in ranges) + strides[-1]),)]
    return [
        ((address((*outer, ranges[inner].start)), address((*outer, ranges[inner].stop))),)
        for outer in product(*ranges[:inner])
    ]
