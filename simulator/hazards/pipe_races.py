"""Races inside a task: accesses to the same bytes that no flag or barrier orders."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from ...tile_dialect.diagnostics import Note
from ..state.hazard import HazardKind, HazardLog
from ..state.memory import READ, WRITE, Mode, Storage, conflict, describe_bytes, verb
from ..state.region_index import Coverage, RegionIndex
from ..state.regions import Region
from ..state.steps import GlobalAccess, Trace
from .clocks import Stamp, Units, stamps_of
from .overwrites import Owners


class _History:
    """For each region, the last access of each kind by each pipe.

    That is enough because a pipe finishes its work in order, and a write stands for all that it
    covers: what is ordered after it is ordered after them.
    """

    def __init__(self, log: HazardLog) -> None:
        self._log = log
        self._last: dict[Storage, RegionIndex[dict[tuple[int, Mode], Stamp]]]
        self._last = defaultdict(RegionIndex)

    def record(self, storage: Storage, region: Region, mode: Mode, stamp: Stamp) -> None:
        index = self._last[storage]
        for other in index.overlapping(region):
            for (_, done), earlier in index.values[other].items():
                if conflict(done, mode) and earlier is not stamp and not earlier.precedes(stamp):
                    place = describe_bytes(storage, region, other)
                    self._report(place, earlier, done, stamp, mode)
            if mode == WRITE and region.contains(other):
                index.remove(other)
        # The read of an op in place must not hide an earlier one from its write, which follows.
        if mode != READ or (storage, region, WRITE) not in stamp.work.accesses:
            index.setdefault(region, {})[stamp.lane, mode] = stamp

    def _report(self, place: str, first: Stamp, done: Mode, second: Stamp, mode: Mode) -> None:
        self._log.add(
            HazardKind.RACE,
            [second.work.op, first.work.op],
            f"race on {place}: {second} {verb(mode)} them, and {first} may not have finished",
            Note.at(first.work.op, f"{first} {verb(done)} them here"),
            f"missing between the two: {_missing(first, second)}",
        )


def _missing(first: Stamp, second: Stamp) -> str:
    source, target = first.work.pipe, second.work.pipe
    if first.unit and second.unit and first.unit is not second.unit:
        if first.unit.core is second.unit.core:
            return "flags by way of the cube core, as none joins two vector cores"
        flag = f"<{first.unit}, {source}, {second.unit}, {target}, id>"
        return f"npu.set_cross_flag and npu.wait_cross_flag {flag}"
    if source is target:
        return f"npu.barrier <{source}>"
    return f"npu.set_flag and npu.wait_flag <{source}, {target}, id>"


def check_on_chip(trace: Trace, units: Units, log: HazardLog) -> list[Stamp]:
    """Reports races and reads of the wrong bytes. Gives the stamps of the global accesses."""
    history, owners = _History(log), Owners(log)
    written: dict[Storage, Coverage] = defaultdict(Coverage)
    global_stamps: list[Stamp] = []
    for stamp in stamps_of(trace, units, log):
        work = stamp.work
        if work.global_mode is not None:
            global_stamps.append(stamp)
        for access in (*work.accesses, *work.scratch):
            history.record(*access, stamp)
        owners.record(work)
        for storage, region, mode in work.accesses:
            if mode != READ:
                written[storage].add(region)
            elif (address := written[storage].first_unwritten(region)) is not None:
                message = f"{work.name} reads byte {address} of {storage.name}, which is unwritten"
                note = "on-chip memory keeps nothing from one task to the next"
                log.add(HazardKind.UNWRITTEN_READ, [work.op], message, note)
    return global_stamps


def check_global(accesses: Sequence[GlobalAccess], stamps: Sequence[Stamp], log: HazardLog) -> None:
    """Reports races on global memory between the instructions of one task."""
    changed = {access.storage for access in accesses if access.mode != READ}
    history = _History(log)
    for (storage, region, mode, _), stamp in zip(accesses, stamps, strict=True):
        if storage in changed:
            history.record(storage, region, mode, stamp)
