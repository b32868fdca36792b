"""The L2 cache: least recently used, write-back, and cold at launch.

Each tensor is tracked in granules of at most a line, as fine as its windows need, so that a first
read is a miss and a later one a hit. The granules that one copy touched last leave together.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from math import gcd
from operator import sub
from types import EllipsisType

from ...tile_dialect.chips import Chip
from ...tile_dialect.dtypes import BLOCK_BYTES
from ...tile_dialect.hardware.units import Core
from ...tile_dialect.host.lazy import Array, np
from ...tile_dialect.types.shaped import Shape, ceil_div
from ..state.memory import READ, Storage
from ..state.regions import Region, Strides, run_offsets
from ..state.steps import GlobalAccess

_MAX_GRANULES = 1 << 22
"""For one tensor. A larger one gets larger granules, up to a line."""

_NUMBER, _NUMBER_BYTES = "i4", 4
"""The type of a group's number."""

_Runs = tuple[int, int, Strides]
"""The start, run and strides of a region."""
_Place = Storage | int
"""A tensor, or the number of a ring."""


@dataclass(eq=False, slots=True)
class _Group:
    """The clean or the dirty granules of one copy, less those that others have touched since."""

    size: int
    dirty: bool
    is_whole: bool
    """Whether it is still all of that copy. The same copy can then skip the granules."""


@dataclass(frozen=True, slots=True)
class _Tensor:
    granule: int
    groups: Array
    """The number of each granule's group."""
    copies: dict[_Runs, _Group]


class L2Cache:
    def __init__(self, chip: Chip, accesses: Iterable[GlobalAccess]) -> None:
        self._room = chip.l2_size
        self._groups = [_Group(0, dirty=False, is_whole=False)]
        """By number. Granules that nothing has touched are in the first."""
        self._present: OrderedDict[_Group, None] = OrderedDict()
        """The least recently used first."""
        granules: dict[_Place, int] = {}
        sizes: dict[_Place, int] = {}
        layouts: set[tuple[_Place, Strides]] = set()
        for storage, region, _, _ in accesses:
            run = region.run if region.strides or region.end < storage.size else 0
            place = storage if storage.ring is None else storage.ring
            granules[place] = gcd(granules.get(place, chip.l2_line), region.start, run)
            sizes[place] = max(sizes.get(place, 0), storage.size)
            layouts.add((place, region.strides))
        for place, strides in layouts:
            granules[place] = gcd(granules[place], *(stride for _, stride in strides))
        self._tensors: dict[Storage | tuple[int, int], _Tensor] = {}
        for place, granule in granules.items():
            while granule < min(max(BLOCK_BYTES, sizes[place] // _MAX_GRANULES), chip.l2_line):
                granule *= 2
            cubes = range(chip.cores[Core.AIC])
            for key in [(place, cube) for cube in cubes] if isinstance(place, int) else [place]:
                groups = np.zeros(ceil_div(sizes[place], granule), _NUMBER)
                self._tensors[key] = _Tensor(granule, groups, {})

    def touch(self, access: GlobalAccess, cube: int = 0) -> tuple[int, int, int]:
        """The bytes that hit, that come from HBM, and that are written back to make room.

        A ring is that of the task's `cube` core.
        """
        storage, region, mode, _ = access
        tensor = self._tensors[storage if storage.ring is None else (storage.ring, cube)]
        present, writes = self._present, mode != READ
        group = tensor.copies.get((region.start, region.run, region.strides))
        if group is None or not group.is_whole:
            absent = self._regroup(tensor, region, writes)
        elif group in present:
            present.move_to_end(group)
            group.dirty |= writes
            return region.size, 0, 0
        else:
            present[group] = None
            absent, group.dirty = group.size, writes
        self._room -= absent
        fetched, evicted = 0 if writes else absent, 0
        while self._room < 0:
            oldest, _ = present.popitem(last=False)
            self._room += oldest.size
            evicted += oldest.size * oldest.dirty
        return max(region.size - fetched, 0), fetched, evicted

    def _regroup(self, tensor: _Tensor, region: Region, writes: bool) -> int:
        """Moves the granules under a region into new groups. Gives the bytes that were absent."""
        granule, table = tensor.granule, tensor.groups
        first, phase = divmod(region.start, granule)
        where: Array | EllipsisType = ...
        if not region.strides:
            table = table[first : ceil_div(region.end, granule)]
        elif not phase and (grid := _grid(granule, region.run, region.strides)):
            table = np.ndarray(grid[0], _NUMBER, table, first * _NUMBER_BYTES, grid[1])
        else:
            where = first + _granules(granule, phase, region.run, region.strides)
        old = table[where]
        total, absent, dirty = old.size * granule, 0, 0
        dirty_groups: list[int] = []
        for number, count in _tally(old):
            group = self._groups[number]
            group.size -= count * granule
            group.is_whole = False
            if group not in self._present:
                absent += count * granule
            elif group.dirty:
                dirty += count * granule
                dirty_groups.append(number)
        number = len(self._groups)
        if writes or dirty in (0, total):
            table[where] = number
            group = _Group(total, writes or dirty > 0, is_whole=True)
            tensor.copies[region.start, region.run, region.strides] = self._add(group)
        else:
            table[where] = number + _is_among(old, dirty_groups)
            self._add(_Group(total - dirty, dirty=False, is_whole=False))
            self._add(_Group(dirty, dirty=True, is_whole=False))
        return absent

    def _add(self, group: _Group) -> _Group:
        self._groups.append(group)
        self._present[group] = None
        return group


# On arrays this small, NumPy's own `all`, `unique` and `isin` take several times as long as these.


def _tally(groups: Array) -> Iterable[tuple[int, int]]:
    raw = groups.tobytes()
    if raw == raw[:_NUMBER_BYTES] * groups.size:
        return [(groups.item(0), groups.size)]
    ordered = groups.flatten()
    ordered.sort()
    lasts = (ordered[1:] != ordered[:-1]).nonzero()[0].tolist()
    lasts.append(groups.size - 1)
    return zip(ordered[lasts].tolist(), map(sub, lasts, (-1, *lasts)))


def _is_among(groups: Array, rising: list[int]) -> Array:
    numbers = np.array(rising)
    return numbers.take(numbers.searchsorted(groups), mode="clip") == groups


@lru_cache(maxsize=1024)
def _grid(granule: int, run: int, strides: Strides) -> tuple[Shape, Shape] | None:
    """The shape and strides of a view of the table on some runs, if they are whole granules."""
    if run % granule or any(stride % granule for _, stride in strides):
        return None
    axes = (*reversed(strides), (run // granule, granule))
    return tuple(n for n, _ in axes), tuple(step // granule * _NUMBER_BYTES for _, step in axes)


@lru_cache(maxsize=1024)
def _granules(granule: int, phase: int, run: int, strides: Strides) -> Array:
    """The granules under some runs, the first of which starts `phase` bytes into granule 0."""
    samples = np.append(np.arange(0, run, granule), run - 1)
    return np.unique(np.add.outer(phase + run_offsets(strides), samples) // granule)
