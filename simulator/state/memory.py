"""Memories, the memrefs that name parts of them, and the windows that instructions touch."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from operator import add, gt
from typing import TypeVar

from ...tile_dialect.diagnostics import OpError, format_shape
from ...tile_dialect.dtypes import DType
from ...tile_dialect.hardware.units import Space
from ...tile_dialect.host.lazy import Array, np
from ...tile_dialect.ranks.windows import NOT_SHARED, Windows
from ...tile_dialect.types.recast import INSIDE_A_BYTE, NOT_CONTIGUOUS, Memory, reinterpreted
from ...tile_dialect.types.shaped import Shape, Shaped
from .regions import Frame, Region

K = TypeVar("K")

Mode = str
"""How bytes are touched: `READ`, `WRITE`, or for an atomic store the name of its ufunc."""

READ: Mode = "read"
WRITE: Mode = "write"


def conflict(a: Mode, b: Mode) -> bool:
    """Whether the order of two accesses to the same bytes matters."""
    return a != b or a == WRITE


def common_modes(stores: Iterable[tuple[K, Mode]]) -> dict[K, Mode]:
    """For each target, the mode of its stores if they all have one, else `WRITE`."""
    modes: dict[K, Mode] = {}
    for target, mode in stores:
        if modes.setdefault(target, mode) != mode:
            modes[target] = WRITE
    return modes


def verb(mode: Mode) -> str:
    return {READ: "reads", WRITE: "writes"}.get(mode, "atomically updates")


class OutOfBoundsError(Exception):
    """A window reaches outside its memref."""


@dataclass(eq=False)
class Storage:
    """An on-chip memory, or one argument or allocation in global memory."""

    name: str
    space: Space
    size: int
    is_argument: bool = False
    rank: int | None = None
    """The chip that holds it, if other chips can reach it."""
    copies: Copies | None = None
    ring: int | None = None
    """If it is a ring: which of those of the cores that run its task. Later tasks use it again."""


def ring_sizes(storages: Iterable[Storage]) -> dict[int, int]:
    """The bytes that a cube core and its vector cores need for each of their rings."""
    sizes: dict[int, int] = {}
    for storage in storages:
        if storage.ring is not None:
            sizes[storage.ring] = max(sizes.get(storage.ring, 0), storage.size)
    return sizes


def describe_bytes(storage: Storage, a: Region, b: Region) -> str:
    """The span in which two regions meet."""
    place = storage.name if storage.space is not Space.GM else f"{storage.name} in gm"
    return f"bytes {max(a.start, b.start)} to {min(a.end, b.end)} of {place}"


@dataclass(frozen=True, eq=False)
class Copies:
    """The storages of one shared tensor, by rank."""

    windows: Windows
    storages: list[Storage]


@dataclass(eq=False, slots=True)
class StorageWindow:
    storage: Storage
    region: Region | None
    """None if it is empty."""
    array: Memory | None
    view: View
    """What it is a window of."""


@dataclass(eq=False)
class View:
    """What a memref is at run time."""

    storage: Storage
    frame: Frame
    corner: Shape
    """Its place in the frame, in elements. The frame may have more axes than it has."""
    shape: Shape
    dtype: DType
    array: Memory | None
    _windows: dict[Shape, StorageWindow] = field(default_factory=dict[Shape, StorageWindow])
    _peers: dict[int, View] = field(default_factory=dict[int, "View"])

    @staticmethod
    def at(storage: Storage, address: int, shaped: Shaped, array: Memory | None) -> View:
        """All of a row-major array, padded as its space demands."""
        *outer, columns = shaped.padded_shape or (1,)
        frame = Frame(address, (*outer, shaped.dtype.bytes_of(columns)))
        return View(storage, frame, (0,) * len(frame.shape), shaped.shape, shaped.dtype, array)

    @staticmethod
    def of_tensor(name: str, shaped: Shaped, array: Array | None, *, is_argument: bool) -> View:
        """A tensor with a storage of its own in global memory."""
        storage = Storage(name, Space.GM, shaped.storage_bytes, is_argument)
        return View.at(storage, 0, shaped, array)

    @cached_property
    def region(self) -> Region | None:
        """None if it is empty."""
        return self.clipped().region

    def window(self, place: Shape) -> StorageWindow:
        """The window with these offsets and then sizes. An empty one is never out of bounds."""
        if (window := self._windows.get(place)) is None:
            rank = len(self.shape)
            window = self._windows[place] = self._cut(place[:rank], place[rank:])
        return window

    def clipped(self, offsets: Shape = (), sizes: Shape = ()) -> StorageWindow:
        """The part of a window that lies inside. Without sizes it runs to the end."""
        offsets = offsets or (0,) * len(self.shape)
        ends = map(min, map(add, offsets, sizes), self.shape) if sizes else self.shape
        starts = [max(at, 0) for at in offsets]
        return self.window((*starts, *[max(end - at, 0) for at, end in zip(starts, ends)]))

    def part(self, offsets: Shape, sizes: Shape, rank: int) -> View:
        """A window as a memref of its own, less leading axes of size 1."""
        array = self.window(offsets + sizes).array
        shape = sizes[len(sizes) - rank :]
        if array is not None:
            array = array[(*(0,) * (len(sizes) - rank), ...)] if prod(sizes) else self._empty(shape)
        return View(self.storage, self.frame, self._corner_of(offsets), shape, self.dtype, array)

    def reinterpreted(self, shape: Shape, dtype: DType) -> View:
        """The same bytes under another shape or type."""
        if (region := self.region) is not None and region.strides:
            raise OpError(NOT_CONTIGUOUS)
        if self.corner[-1] % self.dtype.packing:
            raise OpError(INSIDE_A_BYTE)
        old, new = Shaped(self.shape, self.dtype), Shaped(shape, dtype)
        if old.storage_bytes != new.storage_bytes:
            raise OpError(f"{old} cannot become {new}")
        array = None if self.array is None else reinterpreted(self.array, self.dtype, dtype, shape)
        return View.at(self.storage, region.start if region else 0, new, array)

    def on_rank(self, rank: int) -> View:
        """The same part of a shared tensor, in the copy of `rank`."""
        if (copies := self.storage.copies) is None:
            raise OpError(NOT_SHARED)
        copies.windows.require_rank(rank)
        if rank not in self._peers:
            array = None if self.array is None else copies.windows.on_rank(self.array, rank)
            place = self.frame, self.corner, self.shape
            self._peers[rank] = View(copies.storages[rank], *place, self.dtype, array)
        return self._peers[rank]

    def _corner_of(self, offsets: Shape) -> Shape:
        return tuple(map(add, self.corner, self._in_frame(offsets, 0)))

    def _in_frame(self, entries: Shape, leading: int) -> Shape:
        return (leading,) * (len(self.corner) - len(entries)) + entries

    def _region(self, offsets: Shape, sizes: Shape) -> Region:
        """A byte counts as touched if either of its 4-bit elements is."""
        (*low, column), (*counts, columns) = self._corner_of(offsets), self._in_frame(sizes, 1)
        first = column * self.dtype.bits // 8
        length = self.dtype.bytes_of(column + columns) - first
        return Region.box(self.frame, (*low, first), (*counts, length))

    def _empty(self, shape: Shape) -> Array | None:
        return None if self.array is None else np.empty(shape, self.array.dtype)

    def _cut(self, offsets: Shape, sizes: Shape) -> StorageWindow:
        if min(sizes, default=0) < 0:
            raise OutOfBoundsError(f"a size is negative: {list(sizes)}")
        array = self.array
        if 0 in sizes:
            return StorageWindow(self.storage, None, self._empty(sizes), self)
        ends = tuple(map(add, offsets, sizes))
        if min(offsets, default=0) < 0 or any(map(gt, ends, self.shape)):
            raise OutOfBoundsError(
                f"the {format_shape(sizes)} elements at {list(offsets)} are out of bounds "
                f"for {format_shape(self.shape)}"
            )
        if array is not None:
            array = array[(*map(slice, offsets, ends), ...)]
        return StorageWindow(self.storage, self._region(offsets, sizes), array, self)
