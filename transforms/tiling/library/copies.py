"""Whole kernels that only move data: they fill, copy or transpose a box of global memory.

Tilers call them as finished steps, as to pad an operand. They have no body of the caller's, and
unlike a `LoopNest` they choose their tiles for the length of the rows that each copy moves.

A transpose that moves the last axis keeps long rows on both sides. Its load brings the two axes
that are last in the source and in the result to the end, the vector unit swaps them, and its store
puts the source's last axis where it belongs.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from xdsl.ir import SSAValue

from ....tile_dialect.dtypes import DType
from ....tile_dialect.hardware.units import REPEAT_BYTES, Core, Space
from ....tile_dialect.ops.copy import CopyInOp, CopyOutOp
from ....tile_dialect.ops.generate import VecDupOp
from ....tile_dialect.ops.layout import (
    TransposeMoveoutOp,
    TransposeVnchwconvOp,
    inverse,
    permute_for,
    permuted,
    swapping,
)
from ....tile_dialect.types.indices import Indices
from ....tile_dialect.types.shaped import Shape, Shaped, ceil_div
from ...analysis.buffers import GmBuffer
from ..bufferize.buffers import Emission
from ..indexing.grid import (
    Grid,
    balanced,
    blocks,
    offsets_of,
    planned_sizes,
    sizes_of,
    valid_in,
    with_rank,
)

_LEAST_TASK_BYTES = 4096
_TILES_IN_UB = 6
"""Two of what is loaded, two of what is stored, scratch, and a margin for the allocator."""
_LEAST_TILES_IN_UB = 3
"""The same without double buffers."""


class Box(NamedTuple):
    """Elements in global memory."""

    buffer: GmBuffer
    sizes: Indices

    @staticmethod
    def of(memref: SSAValue) -> Box:
        return Box(GmBuffer.of(memref), Shaped.of(memref).shape)

    @property
    def shape(self) -> Shape:
        return planned_sizes(self.sizes)

    @property
    def dtype(self) -> DType:
        return Shaped.of(self.buffer.memref).dtype

    def part(self, emission: Emission, offsets: Indices, sizes: Indices) -> Box:
        return Box(GmBuffer(self.buffer.memref, self.buffer.at(offsets, emission.builder)), sizes)


def new_box(emission: Emission, shape: Shape, dtype: DType, name: str) -> Box:
    return Box.of(emission.builder.alloc(Shaped(shape, dtype), name))


def reshaped_box(emission: Emission, memref: SSAValue, shape: Shape) -> Box:
    return Box.of(emission.reshaped(memref, shape))


def fill_with_zeros(emission: Emission, target: Box) -> None:
    if 0 in target.shape:
        return
    builder, order = emission.builder, tuple(range(len(target.shape)))
    grid = _grid(emission, target, order)
    tile = Shaped(grid.tile, target.dtype, Space.UB)
    with emission.tiles(grid) as at:
        valid = valid_in(tile, sizes_of(at))
        zeros = builder.op(VecDupOp, [], tile, attributes={"scalar": 0}, valid=valid, name="zeros")
        place = target.buffer.at(offsets_of(at), builder)
        builder.op(
            CopyOutOp, [zeros.result, target.buffer.memref], offsets=[(), place], valid=valid
        )


def copy(emission: Emission, source: Box, target: GmBuffer) -> None:
    transpose(emission, source, tuple(range(len(source.shape))), target)


def transpose(emission: Emission, source: Box, order: Shape, target: GmBuffer) -> None:
    """Puts `source.transpose(order)` at `target`."""
    if 0 in source.shape:
        return
    builder, rank = emission.builder, len(order)
    result = Box(target, permuted(source.sizes, order))
    grid = _grid(emission, result, order)
    # These name axes of the result.
    loaded = stored = unmoved = tuple(range(rank))
    row_axis = order.index(rank - 1)
    if row_axis != rank - 1 and source.dtype in TransposeVnchwconvOp.types:
        stored = swapping(rank, row_axis, -2)
        loaded = (*stored[:-2], stored[-1], stored[-2])

    def tile(axes: Shape) -> Shaped:
        return Shaped(tuple(grid.tile[axis] for axis in axes), source.dtype, Space.UB)

    with emission.tiles(grid, result.sizes) as at:
        starts, sizes = offsets_of(at), sizes_of(at)
        perm = tuple(order[axis] for axis in loaded)
        value = builder.op(
            CopyInOp if perm == unmoved else permute_for(perm),
            [source.buffer.memref],
            tile(loaded),
            attributes={} if perm == unmoved else {"perm": perm},
            offsets=[source.buffer.at(permuted(starts, inverse(order)), builder)],
            valid=valid_in(tile(loaded), permuted(sizes, loaded)),
            name=source.buffer.memref.name_hint,
        ).result
        if loaded != stored:
            value = builder.op(TransposeVnchwconvOp, [value], tile(stored), name="swapped").result
        builder.op(
            CopyOutOp if stored == unmoved else TransposeMoveoutOp,
            [value, target.memref],
            attributes={} if stored == unmoved else {"axes": (row_axis, rank - 2)},
            offsets=[(), target.at(starts, builder)],
            valid=valid_in(tile(stored), permuted(sizes, stored)),
        )


def _grid(emission: Emission, result: Box, order: Shape) -> Grid:
    """The user's tile is for the last axes of the result, and is cut down if it cannot fit."""
    extents, dtype, chip = result.shape, result.dtype, emission.chip
    rank, cores, free = len(extents), chip.cores[Core.AIV], chip.memories[Space.UB].free
    rows = sorted({rank - 1, order.index(rank - 1)})
    if emission.vec_tile:
        given = tuple(map(min, with_rank(emission.vec_tile, rank), extents))
        tile = _shrunk(given, rows, dtype, free // _LEAST_TILES_IN_UB)
        return Grid(extents, min(blocks(extents, tile, cores), key=prod), tile)
    units = tuple(REPEAT_BYTES // dtype.size if axis in rows else 1 for axis in range(rank))
    cores = min(cores, ceil_div(prod(extents) * dtype.size, _LEAST_TASK_BYTES))
    block = min(blocks(extents, units, cores), key=prod)
    return Grid(extents, block, _shrunk(block, rows, dtype, free // _TILES_IN_UB))


def _shrunk(block: Shape, rows: Sequence[int], dtype: DType, room: int) -> Shape:
    """A tile that takes at most `room` bytes, whichever of the axes `rows` comes last.

    The other axes are halved first, and only then the longer of those.
    """
    tile = list(block)

    def size(last: int) -> int:
        shape = tuple(tile[axis] for axis in swapping(len(tile), last, -1))
        return Shaped(shape, dtype, Space.UB).storage_bytes

    while max(map(size, rows)) > room:
        outer = (axis for axis, length in enumerate(tile) if length > 1 and axis not in rows)
        axis = next(outer, max(rows, key=tile.__getitem__))
        step = dtype.c0 if axis in rows else 1
        tile[axis] = balanced(block[axis], ceil_div(tile[axis], 2 * step) * step, step)
    return tuple(tile)
