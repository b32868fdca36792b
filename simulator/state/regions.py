"""Exact sets of bytes: boxes of a row-major array that lies somewhere in a memory.

Two boxes of one frame are compared axis by axis. Across frames, which is what a reshape or a reused
address gives, they are compared run by run.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from functools import lru_cache
from math import prod
from operator import add, le, lt, mul, sub
from typing import NamedTuple

from ...tile_dialect.host.lazy import Array, np
from ...tile_dialect.types.shaped import Shape

Strides = tuple[tuple[int, int], ...]
"""(count, bytes from one to the next), innermost first."""


class Frame(NamedTuple):
    """A row-major array of bytes at an address. Its last axis counts bytes, not elements."""

    origin: int
    shape: Shape

    @property
    def pitches(self) -> Shape:
        return _layout(self.shape, self.shape)[0]


class Region(NamedTuple):
    """A box of a frame that is not empty, and the same bytes as evenly spaced runs."""

    frame: Frame
    low: Shape
    high: Shape
    start: int
    end: int
    run: int
    strides: Strides
    size: int

    @staticmethod
    def box(frame: Frame, low: Shape, sizes: Shape) -> Region:
        pitches, span, run, strides, size = _layout(frame.shape, sizes)
        start = frame.origin + sum(map(mul, low, pitches))
        high = tuple(map(add, low, sizes))
        return Region(frame, low, high, start, start + span, run, strides, size)

    @property
    def rows(self) -> int:
        """How many runs there are."""
        return self.size // self.run

    def same_bytes(self, other: Region) -> bool:
        return (self.start, self.run, self.strides) == (other.start, other.run, other.strides)

    def overlaps(self, other: Region) -> bool:
        if self.start >= other.end or other.start >= self.end:
            return False
        if self.frame == other.frame:
            return all(map(lt, self.low, other.high)) and all(map(lt, other.low, self.high))
        if not self.strides and not other.strides:
            return True
        shift = other.start - self.start
        return _runs_meet(self.run, self.strides, shift, other.run, other.strides)

    def contains(self, other: Region) -> bool:
        if other.start < self.start or other.end > self.end or other.size > self.size:
            return False
        if not self.strides:
            return True
        if self.frame == other.frame:
            return all(map(le, self.low, other.low)) and all(map(le, other.high, self.high))
        shift = other.start - self.start
        return _runs_cover(self.run, self.strides, shift, other.run, other.strides)


# The layers of a model reuse one workspace in the same ways, so these questions recur.
@lru_cache(maxsize=2**16)
def _runs_meet(run: int, strides: Strides, shift: int, other_run: int, others: Strides) -> bool:
    mine, theirs = run_offsets(strides), shift + run_offsets(others)
    ended = (theirs + other_run).searchsorted(mine, "right")
    return bool((theirs.searchsorted(mine + run, "left") > ended).any())


@lru_cache(maxsize=2**14)
def _runs_cover(run: int, strides: Strides, shift: int, other_run: int, others: Strides) -> bool:
    """The other runs start at or after the first of these."""
    mine, theirs = run_offsets(strides), shift + run_offsets(others)
    gaps = mine[1:] > mine[:-1] + run
    starts, ends = mine[np.append(True, gaps)], mine[np.append(gaps, True)] + run
    return bool((theirs + other_run <= ends[starts.searchsorted(theirs, "right") - 1]).all())


@lru_cache(maxsize=1024)
def _layout(shape: Shape, sizes: Shape) -> tuple[Shape, int, int, Strides, int]:
    """The pitch of each axis of a frame, and the span, run, strides and size of a box in it."""
    pitches = tuple(prod(shape[axis + 1 :]) for axis in range(len(shape)))
    run, strides = 1, list[tuple[int, int]]()
    for size, pitch in zip(sizes[::-1], pitches[::-1]):
        if not strides and run == pitch:
            run *= size
        elif strides and prod(strides[-1]) == pitch:
            strides[-1] = strides[-1][0] * size, strides[-1][1]
        elif size > 1:
            strides.append((size, pitch))
    span = run + sum((count - 1) * pitch for count, pitch in strides)
    return pitches, span, run, tuple(strides), prod(sizes)


@lru_cache(maxsize=256)
def run_offsets(strides: Strides) -> Array:
    """Where each run starts, from the first, in rising order."""
    offsets = np.zeros(1, np.int64)
    for count, stride in strides:
        offsets = (np.arange(count, dtype=np.int64)[:, None] * stride + offsets).ravel()
    return offsets


def _union(regions: Iterable[Region]) -> tuple[Array, Array]:
    """The starts and ends of the longest runs that the regions cover together."""
    alike: dict[tuple[int, Strides], list[int]] = {}
    for region in regions:
        alike.setdefault((region.run, region.strides), []).append(region.start)
    if not alike:
        return np.zeros(0, np.int64), np.zeros(0, np.int64)
    groups = [
        (np.add.outer(np.array(firsts, np.int64), run_offsets(strides)).ravel(), run)
        for (run, strides), firsts in alike.items()
    ]
    starts = np.sort(np.concatenate([group for group, _ in groups]))
    ends = np.sort(np.concatenate([group + run for group, run in groups]))
    gaps = starts[1:] > ends[:-1]
    return np.append(starts[:1], starts[1:][gaps]), np.append(ends[:-1][gaps], ends[-1:])


def hull_of(regions: Collection[Region]) -> Region:
    """The smallest box around some boxes of one frame."""
    low = tuple(map(min, zip(*(region.low for region in regions))))
    high = map(max, zip(*(region.high for region in regions)))
    return Region.box(next(iter(regions)).frame, low, tuple(map(sub, high, low)))


def union_size(regions: Iterable[Region]) -> int:
    starts, ends = _union(regions)
    return int((ends - starts).sum())


def first_outside(region: Region, others: Iterable[Region]) -> int | None:
    """The address of the first byte of `region` that none of the others has."""
    starts, ends = _union(others)
    runs = region.start + run_offsets(region.strides)
    covered_to = np.maximum(np.append(-1, ends)[np.searchsorted(starts, runs, "right")], runs)
    short = covered_to[covered_to < runs + region.run]
    return int(short[0]) if short.size else None
