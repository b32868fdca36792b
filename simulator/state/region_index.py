"""Finds the regions of one memory that overlap another, without looking at all of them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import product
from math import prod
from typing import Generic, TypeVar

from ...tile_dialect.types.shaped import Shape
from .regions import Frame, Region, first_outside

T = TypeVar("T")

_SCANNED = 12
"""Up to this many regions, looking at each is faster than keeping grids."""

_MAX_FRAMES = 4
"""Every question visits every grid, so further frames share the grids of `_ALL_ADDRESSES`."""

_ALL_ADDRESSES = Frame(-(2**64), (2**65,))


class _Grid:
    """Boxes of one frame, none larger than a cell, each filed under the cell of its low corner."""

    def __init__(self, frame: Frame, shifts: Shape) -> None:
        self._frame = frame
        self._end = frame.origin + prod(frame.shape)
        self._shifts = shifts
        self.cells: dict[Shape, list[Region]] = {}

    def add(self, region: Region) -> None:
        self.cells.setdefault(self._cell_of(region), []).append(region)

    def remove(self, region: Region) -> None:
        cell = self._cell_of(region)
        self.cells[cell].remove(region)
        if not self.cells[cell]:
            del self.cells[cell]

    def _cell_of(self, region: Region) -> Shape:
        corner, _ = _hull(region, self._frame)
        return tuple([low >> shift for low, shift in zip(corner, self._shifts)])

    def near(self, region: Region) -> Iterable[Region]:
        if region.start >= self._end or region.end <= self._frame.origin:
            return ()
        spans = [
            range(max((low + 1 >> shift) - 1, 0), (high - 1 >> shift) + 1)
            for low, high, shift in zip(*_hull(region, self._frame), self._shifts)
        ]
        cells = self.cells
        wanted = cells if prod(map(len, spans)) > len(cells) else product(*spans)
        return [found for cell in wanted for found in cells.get(cell, ())]


def _hull(region: Region, frame: Frame) -> tuple[Sequence[int], Sequence[int]]:
    """The corners of a box of `frame` that holds all of `region` that the frame does."""
    if region.frame == frame:
        return region.low, region.high
    origin, shape = frame
    first, last = max(region.start - origin, 0), min(region.end - origin, prod(shape)) - 1
    low, high = [0] * len(shape), list(shape)
    for axis in range(len(shape)):
        inner = prod(shape[axis + 1 :])
        (low[axis], first), (top, last) = divmod(first, inner), divmod(last, inner)
        high[axis] = top + 1
        if top != low[axis]:
            break
    width = shape[-1]
    column = (region.start - origin) % width
    if column + region.run <= width and all(step % width == 0 for _, step in region.strides):
        low[-1], high[-1] = column, column + region.run
    return low, high


class RegionIndex(Generic[T]):
    """A value for each of some regions."""

    def __init__(self) -> None:
        self.values: dict[Region, T] = {}
        self._grids: dict[tuple[Frame, Shape], _Grid] = {}
        self._frames: set[Frame] = set()
        self._unfiled: dict[Region, None] = {}

    def setdefault(self, region: Region, value: T) -> T:
        if region not in self.values:
            self._unfiled[region] = None
        return self.values.setdefault(region, value)

    def remove(self, region: Region) -> None:
        del self.values[region]
        if region in self._unfiled:
            del self._unfiled[region]
        else:
            key = self._grid_key(region)
            self._grids[key].remove(region)
            if not self._grids[key].cells:
                del self._grids[key]

    def overlapping(self, region: Region) -> list[Region]:
        if len(self.values) <= _SCANNED:
            return list(filter(region.overlaps, self.values))
        # Filing waits for a question, as most tensors are only read or only written.
        grids = self._grids
        for new in self._unfiled:
            if (key := self._grid_key(new)) not in grids:
                grids[key] = _Grid(*key)
            grids[key].add(new)
        self._unfiled.clear()
        return [x for grid in grids.values() for x in grid.near(region) if region.overlaps(x)]

    def _grid_key(self, region: Region) -> tuple[Frame, Shape]:
        if len(self._frames) < _MAX_FRAMES:
            self._frames.add(region.frame)
        frame = region.frame if region.frame in self._frames else _ALL_ADDRESSES
        sides = zip(*_hull(region, frame))
        return frame, tuple([(high - low - 1).bit_length() for low, high in sides])


class Coverage:
    """The bytes of one memory that have been written."""

    def __init__(self) -> None:
        self._written = RegionIndex[None]()
        self._covered: set[Region] = set()

    @property
    def regions(self) -> Iterable[Region]:
        return self._written.values

    def add(self, region: Region) -> None:
        if region not in self._covered:
            self._covered.add(region)
            self._written.setdefault(region, None)

    def touches(self, region: Region) -> bool:
        return region in self._covered or bool(self._written.overlapping(region))

    def first_unwritten(self, region: Region) -> int | None:
        """The address of the first byte of `region` that has not been written."""
        if region in self._covered:
            return None
        near = self._written.overlapping(region)
        missing = None if any(x.contains(region) for x in near) else first_outside(region, near)
        if missing is None:
            self._covered.add(region)
        return missing
