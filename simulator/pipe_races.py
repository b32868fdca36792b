"""Races inside a task, by vector clocks: what flags and barriers order, whatever the timing."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ..lowering.npu import Flag
from ..tile_dialect.diagnostics import Note
from ..tile_dialect.hardware import Pipe, Space
from .hazard import HazardKind, HazardLog
from .memory import READ, WRITE, Mode, Storage, conflict, verb
from .region_index import Coverage, RegionIndex
from .regions import Region
from .steps import Barrier, GlobalAccess, SetFlag, Trace, WaitFlag, Work

Clock = Mapping[Pipe, int]
"""For each pipe, how many of its instructions are certain to have finished."""


class Stamp(NamedTuple):
    """One execution of an instruction."""

    work: Work
    number: int
    """Its place on its pipe, from 1."""
    clock: Clock
    """What has finished when it starts."""

    def precedes(self, later: Stamp) -> bool:
        pipe = self.work.pipe
        return self.number <= later.clock[pipe] or (self.work.in_order and later.work.pipe is pipe)


def _joined(a: Clock, b: Clock) -> Clock:
    return {pipe: max(count, b[pipe]) for pipe, count in a.items()}


def _stamps(trace: Trace) -> Iterator[Stamp]:
    issued = dict.fromkeys(Pipe, 0)
    clocks: dict[Pipe, Clock] = {each: dict(issued) for each in Pipe}
    flags: dict[Flag, deque[Clock]] = defaultdict(deque)
    for step in trace:
        match step:
            case Work(pipe=pipe):
                issued[pipe] += 1
                yield Stamp(step, issued[pipe], clocks[pipe])
            case SetFlag(pipe=pipe):
                flags[step.flag].append({**clocks[pipe], pipe: issued[pipe]})
            case WaitFlag(pipe=pipe):
                sent = flags[step.flag].popleft()
                # While the scalar unit waits it issues nothing, so its wait holds every pipe.
                for held in Pipe if pipe is Pipe.S else (pipe,):
                    clocks[held] = _joined(clocks[held], sent)
            case Barrier(pipe=pipe):
                if pipe is None:
                    clocks = {each: dict(issued) for each in Pipe}
                else:
                    clocks[pipe] = {**clocks[pipe], pipe: issued[pipe]}


def describe_bytes(storage: Storage, a: Region, b: Region) -> str:
    """The span in which two regions meet."""
    place = storage.name if storage.space is not Space.GM else f"{storage.name} in gm"
    return f"bytes {max(a.start, b.start)} to {min(a.end, b.end)} of {place}"


class _History:
    """For each region, the last access of each kind by each pipe.

    That is enough because a pipe finishes its work in order, and a write stands for all that it
    covers: what is ordered after it is ordered after them.
    """

    def __init__(self, log: HazardLog) -> None:
        self._log = log
        self._last: dict[Storage, RegionIndex[dict[tuple[Pipe, Mode], Stamp]]]
        self._last = defaultdict(RegionIndex)

    def record(self, storage: Storage, region: Region, mode: Mode, stamp: Stamp) -> None:
        index = self._last[storage]
        for other in index.overlapping(region):
            for (_, done), earlier in index.values[other].items():
                if conflict(done, mode) and earlier is not stamp and not earlier.precedes(stamp):
                    place = describe_bytes(storage, region, other)
                    self._report(place, earlier.work, done, stamp.work, mode)
            if mode == WRITE and region.contains(other):
                index.remove(other)
        index.setdefault(region, {})[stamp.work.pipe, mode] = stamp

    def _report(self, place: str, first: Work, done: Mode, second: Work, mode: Mode) -> None:
        if first.pipe is second.pipe:
            missing = f"npu.barrier <{first.pipe}>"
        else:
            missing = f"npu.set_flag and npu.wait_flag <{first.pipe}, {second.pipe}, id>"
        self._log.add(
            HazardKind.RACE,
            [second.op, first.op],
            f"race on {place}: {second.name} on {second.pipe} {verb(mode)} them, "
            f"and {first.name} on {first.pipe} may not have finished",
            Note.at(first.op, f"{first.name} on {first.pipe} {verb(done)} them here"),
            f"missing between the two: {missing}",
        )


def check_on_chip(trace: Trace, log: HazardLog) -> list[Stamp]:
    """Reports races and reads of unwritten bytes. Gives the stamps of the global accesses."""
    history = _History(log)
    written: dict[Storage, Coverage] = defaultdict(Coverage)
    global_stamps: list[Stamp] = []
    for stamp in _stamps(trace):
        work = stamp.work
        if work.global_mode is not None:
            global_stamps.append(stamp)
        for access in (*work.accesses, *work.scratch):
            history.record(*access, stamp)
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
