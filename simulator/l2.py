"""The L2 cache: least recently used, write-back, and cold at launch.

Each tensor is tracked in granules of at most a line, as fine as its windows need, so that a first
read is a miss and a later one a hit. The granules that one copy touched last leave together.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache
from math import gcd

from ..tile_dialect.chips import Chip
from ..tile_dialect.dtypes import BLOCK_BYTES
from ..tile_dialect.lazy import Array, np
from ..tile_dialect.shaped import ceil_div
from .memory import READ, Storage
from .regions import Strides, run_offsets
from .steps import GlobalAccess

_MAX_GRANULES = 1 << 22
"""For one tensor. A larger one gets larger granules, up to a line."""


class L2Cache:
    """Each granule holds the number of its group: the clean or the dirty part of one copy.

    Groups are numbered as they are made, dirty ones odd, so those below `_oldest` have left.
    """

    def __init__(self, chip: Chip, accesses: Iterable[GlobalAccess]) -> None:
        self._room = chip.l2_size
        self._group_bytes = [0, 0]
        self._oldest = 2
        granules: dict[Storage, int] = {}
        for storage, region, _, _ in accesses:
            steps = [stride for _, stride in region.strides]
            run = region.run if steps or region.end < storage.size else 0
            granules[storage] = gcd(granules.get(storage, chip.l2_line), region.start, run, *steps)
        self._tables: dict[Storage, tuple[int, Array]] = {}
        for storage, granule in granules.items():
            while granule < min(max(BLOCK_BYTES, storage.size // _MAX_GRANULES), chip.l2_line):
                granule *= 2
            self._tables[storage] = granule, np.zeros(ceil_div(storage.size, granule), np.int32)

    def touch(self, access: GlobalAccess) -> tuple[int, int]:
        """The bytes that hit, and the bytes that go to or come from HBM."""
        storage, region, mode, _ = access
        granule, table = self._tables[storage]
        first, phase = divmod(region.start, granule)
        if region.strides:
            where = first + _granules(granule, phase, region.run, region.strides)
        else:
            where = slice(first, ceil_div(region.end, granule))
        old = table[where]
        total, absent, dirty = old.size * granule, 0, 0
        for group, count in _tally(old):
            if group < self._oldest:
                absent += count * granule
            else:
                self._group_bytes[group] -= count * granule
                dirty += count * granule * (group & 1)
        if mode != READ:
            dirty = total
        clean_group = len(self._group_bytes)
        self._group_bytes += total - dirty, dirty
        if 0 < dirty < total:
            table[where] = clean_group + (old & 1) * (old >= self._oldest)
        else:
            table[where] = clean_group + bool(dirty)
        self._room -= absent
        fetched = absent if mode == READ else 0
        return max(region.size - fetched, 0), fetched + self._evict()

    def _evict(self) -> int:
        written_back = 0
        while self._room < 0:
            size = self._group_bytes[self._oldest]
            self._room += size
            written_back += size * (self._oldest & 1)
            self._oldest += 1
        return written_back


def _tally(groups: Array) -> Iterable[tuple[int, int]]:
    # Comparing bytes is several times faster than NumPy's own test, on arrays this small.
    raw = groups.tobytes()
    if raw == raw[: groups.itemsize] * groups.size:
        return [(int(groups[0]), groups.size)]
    found, counts = np.unique(groups, return_counts=True)
    return zip(found.tolist(), counts.tolist())


@lru_cache(maxsize=1024)
def _granules(granule: int, phase: int, run: int, strides: Strides) -> Array:
    """The granules under some runs, the first of which starts `phase` bytes into granule 0."""
    samples = np.append(np.arange(0, run, granule), run - 1)
    return np.unique(np.add.outer(phase + run_offsets(strides), samples) // granule)
