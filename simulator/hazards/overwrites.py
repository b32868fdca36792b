"""Finds reads of a buffer whose bytes another buffer has since been written over.

Flags may order the two perfectly, so this is no race, yet the reader gets the wrong values.
"""

from __future__ import annotations

from collections import defaultdict
from itertools import takewhile
from typing import NamedTuple

from ...tile_dialect.diagnostics import Note
from ..state.hazard import HazardKind, HazardLog
from ..state.memory import READ, Storage, View
from ..state.region_index import RegionIndex
from ..state.regions import Region, first_outside, union_size
from ..state.steps import Work


class _Write(NamedTuple):
    time: int
    region: Region
    buffer: View
    work: Work


class Owners:
    """The buffer through which each byte on chip was last written."""

    def __init__(self, log: HazardLog) -> None:
        self._log, self._time = log, 0
        self._writes: dict[Storage, RegionIndex[_Write]] = defaultdict(RegionIndex)

    def record(self, work: Work) -> None:
        self._time += 1
        for (storage, region, mode), buffer in zip((*work.accesses, *work.scratch), work.buffers):
            index = self._writes[storage]
            near = index.overlapping(region)
            if mode != READ:
                for other in filter(region.contains, near):
                    index.remove(other)
                index.setdefault(region, _Write(self._time, region, buffer, work))
            elif any(index.values[other].buffer is not buffer for other in near):
                writes = sorted((index.values[other] for other in near), key=lambda x: -x.time)
                if culprit := _showing_through(region, buffer, writes):
                    self._report(storage, work, culprit.work)

    def _report(self, storage: Storage, reader: Work, writer: Work) -> None:
        self._log.add(
            HazardKind.OVERWRITTEN,
            [reader.op, writer.op],
            f"{reader.name} reads bytes of {storage.name} that another buffer has overwritten",
            Note.at(writer.op, f"{writer.name} writes them here"),
            "buffers that are live at the same time need different addresses",
        )


def _showing_through(region: Region, buffer: View, writes: list[_Write]) -> _Write | None:
    """The latest write to another buffer of which some byte is still there in `region`."""
    own = [write.region for write in takewhile(lambda write: write.buffer is buffer, writes)]
    if any(part.contains(region) for part in own) or first_outside(region, own) is None:
        return None
    later: list[Region] = []
    for write in writes:
        if write.buffer is not buffer:
            # It shows if it leaves fewer of the region's bytes uncovered than the later ones do.
            with_it = [*later, write.region]
            if _uncovered(region, with_it) < _uncovered(region, later):
                return write
        later.append(write.region)
    return None


def _uncovered(region: Region, others: list[Region]) -> int:
    return union_size([region, *others]) - union_size(others)
