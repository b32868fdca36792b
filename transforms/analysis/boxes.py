"""Which of a sequence of boxes overlap, on plain data and without comparing all pairs.

The boxes are cut along one axis after another, at the faces of those that are written. In each
cell that remains every box meets every written one, so one scan in order finds the pairs.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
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
    pairs: set[tuple[int, int]] = set()
    for cell in _cells(touches):
        writer: int | None = None
        readers: list[int] = []
        for owner, writes, _, _ in cell:
            if writer is not None:
                pairs.add((writer, owner))
            if writes:
                pairs.update((reader, owner) for reader in readers)
                writer, readers = owner, []
            else:
                readers.append(owner)
    return {pair for pair in pairs if pair[0] != pair[1]}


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
