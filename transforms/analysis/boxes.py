"""Which of a sequence of boxes overlap, on plain data and without comparing all pairs.

The boxes are cut along one axis after another, at the faces of those that are written. In each
cell that remains every box meets every written one, so one scan in order finds the pairs.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

Box = tuple[tuple[float, float], ...]
"""The start and the end on each axis. An unknown one is infinite."""


class BoxAccess(NamedTuple):
    owner: int
    writes: bool
    box: Box
    is_certain: bool = False
    """Whether all of the box is touched by this point of the sequence."""


def conflicts(touches: Sequence[BoxAccess]) -> set[tuple[int, int]]:
    """Pairs (earlier, later) of owners that imply the order of every two that overlap and write."""
    return {pair for cell in _cells(touches) for pair in ordered_pairs(x[:2] for x in cell)}


def ordered_pairs(uses: Iterable[tuple[int, bool]]) -> Iterator[tuple[int, int]]:
    """The true, anti and output dependences among the uses of one place, as pairs of owners.

    Each use is an owner, and whether it writes. Pairs that others imply are mostly left out.
    """
    writer: int | None = None
    readers: list[int] = []
    for owner, writes in uses:
        if writer is not None and writer != owner:
            yield writer, owner
        if writes:
            yield from ((reader, owner) for reader in readers if reader != owner)
            writer, readers = owner, []
        else:
            readers.append(owner)


def overlapping_pairs(boxes: Sequence[Box]) -> Iterator[tuple[int, int]]:
    """The positions of every two boxes that meet. A box that is not empty also meets itself."""
    axes = sorted(zip(*boxes), key=lambda spans: -len({start for start, _ in spans}))
    ordered = sorted(enumerate(zip(*axes)), key=lambda entry: entry[1][0][0])
    for at, (n, ours) in enumerate(ordered):
        for m, theirs in (ordered[later] for later in range(at, len(ordered))):
            if theirs[0][0] >= ours[0][1]:
                break
            if all(x[0] < y[1] and y[0] < x[1] for x, y in zip(ours, theirs)):
                yield n, m


def flows(touches: Sequence[BoxAccess]) -> set[tuple[int, int]]:
    """Pairs (writer, reader) of owners, where the reader may see what an earlier writer wrote."""
    pairs: set[tuple[int, int]] = set()
    for cell in _cells(touches):
        visible: list[int] = []
        for owner, writes, _, is_certain in cell:
            if not writes:
                pairs.update((writer, owner) for writer in visible)
            elif is_certain:
                visible = [owner]
            else:
                visible.append(owner)
    return pairs


def _cells(touches: Sequence[BoxAccess]) -> Iterator[list[BoxAccess]]:
    filled = [touch for touch in touches if all(start < end for start, end in touch.box)]
    pending = [(filled, 0)]
    while pending:
        members, axis = pending.pop()
        if len(members) < 2 or not any(touch.writes for touch in members):
            continue
        if axis == len(members[0].box):
            yield members
            continue
        cuts = sorted({face for touch in members if touch.writes for face in touch.box[axis]})
        slabs: list[list[BoxAccess]] = [[] for _ in cuts[1:]]
        for touch in members:
            start, end = touch.box[axis]
            for slab in slabs[max(bisect_right(cuts, start) - 1, 0) : bisect_left(cuts, end)]:
                slab.append(touch)
        pending += [(slab, axis + 1) for slab in slabs]
