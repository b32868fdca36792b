"""Vector clocks over the pipes of a task: what its flags and barriers order, whatever the timing.

A lane is one pipe of one core. A mixed task has three cores, and any other task one.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from xdsl.ir import Operation

from ...lowering.npu import Flag, Unit
from ...tile_dialect.diagnostics import Note
from ...tile_dialect.hardware.units import Pipe
from ...tile_dialect.ops.sync import MOST_OUTSTANDING
from ..state.hazard import HazardKind, HazardLog
from ..state.steps import (
    Barrier,
    CrossFlag,
    SetCrossFlag,
    SetFlag,
    Trace,
    WaitCrossFlag,
    WaitFlag,
    Work,
)

Units = Mapping[Operation, Unit]
"""The core of each op of a mixed leaf. Empty for any other leaf."""
Clock = tuple[int, ...]
"""For each lane, how many of its steps are certain to have finished."""

_PIPE_LANES = {pipe: number for number, pipe in enumerate(Pipe)}
_FIRST_LANES = {None: 0, **{unit: number * len(Pipe) for number, unit in enumerate(Unit)}}


def lane_count(units: Units) -> int:
    return len(Pipe) * (len(Unit) if units else 1)


def lanes_of_core(unit: Unit | None) -> range:
    return range(_FIRST_LANES[unit], _FIRST_LANES[unit] + len(Pipe))


def lane_of(unit: Unit | None, pipe: Pipe) -> int:
    return _FIRST_LANES[unit] + _PIPE_LANES[pipe]


class Stamp(NamedTuple):
    """One execution of an instruction."""

    work: Work
    unit: Unit | None
    lane: int
    number: int
    """Its place on its lane, from 1."""
    clock: Clock
    """What has finished when it starts."""

    def precedes(self, later: Stamp) -> bool:
        lane = self.lane
        return self.number <= later.clock[lane] or (self.work.in_order and later.lane == lane)

    def __str__(self) -> str:
        return f"{self.work.name} on {self.work.pipe}" + (f" of {self.unit}" if self.unit else "")


class _Signal(NamedTuple):
    """One set or wait of a flag between cores. Its clock counts it."""

    op: Operation
    lane: int
    clock: Clock

    def precedes(self, later: _Signal) -> bool:
        return self.clock[self.lane] <= later.clock[self.lane]


class _Counter:
    """The n-th wait takes the n-th set, which holds only if each of the two comes in one order."""

    def __init__(self, log: HazardLog) -> None:
        self._log = log
        self._sets: list[_Signal] = []
        self._waits: list[_Signal] = []

    def add(self, signal: _Signal) -> None:
        self._append(self._sets, signal, "set")
        due = len(self._sets) - MOST_OUTSTANDING
        if due > 0 and (due > len(self._waits) or not self._waits[due - 1].precedes(signal)):
            message = f"this flag may be set more than {MOST_OUTSTANDING} times ahead of its waits"
            note = "a flag in the other direction must hold this core back"
            self._log.add(HazardKind.COUNTER_OVERFLOW, [signal.op], message, note)

    def take(self, signal: _Signal) -> Clock:
        """What had finished at the set that this wait takes."""
        self._append(self._waits, signal, "wait")
        return self._sets[len(self._waits) - 1].clock

    def _append(self, signals: list[_Signal], signal: _Signal, kind: str) -> None:
        if signals and not signals[-1].precedes(signal):
            self._log.add(
                HazardKind.RACE,
                [signal.op, signals[-1].op],
                f"race on a flag between cores: this {kind} may overtake one on another pipe",
                Note.at(signals[-1].op, f"the other {kind} is here"),
                "give each pair of pipes an id of its own",
            )
        signals.append(signal)


def _counting(clock: Clock, lane: int, count: int) -> Clock:
    return (*clock[:lane], count, *clock[lane + 1 :])


def _report_second_set(first: Operation, second: SetFlag, log: HazardLog) -> None:
    """A flag is one bit, so a set that comes before the wait has cleared it is lost."""
    message = f"flag {second.flag} is set twice with no wait in between"
    note = Note.at(first, "it was set here")
    log.add(HazardKind.FLAG_SET_TWICE, [second.op, first], message, note)


def stamps_of(trace: Trace, units: Units, log: HazardLog) -> Iterator[Stamp]:
    """Also reports the flags whose counting depends on timing."""
    issued = [0] * lane_count(units)
    clocks: list[Clock] = [tuple(issued)] * len(issued)
    flags: dict[tuple[Unit | None, Flag], deque[Clock]] = defaultdict(deque)
    last_waits: dict[tuple[Unit | None, Flag], tuple[int, int]] = {}
    counters: dict[CrossFlag, _Counter] = defaultdict(lambda: _Counter(log))
    for step in trace:
        unit = units.get(step.op)
        first = _FIRST_LANES[unit]
        if step.pipe is None:
            core = slice(first, first + len(Pipe))
            known = list(map(max, *clocks[core]))
            known[core] = issued[core]
            clocks[core] = [tuple(known)] * len(Pipe)
            continue
        lane, sent = first + _PIPE_LANES[step.pipe], None
        match step:
            case Work():
                issued[lane] += 1
                yield Stamp(step, unit, lane, issued[lane], clocks[lane])
            case SetFlag():
                raised = flags[unit, step.flag]
                if step.previous is not None:
                    waiting_lane, number = last_waits.get((unit, step.flag), (0, 0))
                    if raised or clocks[lane][waiting_lane] < number:
                        _report_second_set(step.previous, step, log)
                raised.append(_counting(clocks[lane], lane, issued[lane]))
            case WaitFlag():
                issued[lane] += 1
                last_waits[unit, step.flag] = lane, issued[lane]
                sent = flags[unit, step.flag].popleft()
            case Barrier():
                clocks[lane] = _counting(clocks[lane], lane, issued[lane])
            case SetCrossFlag() | WaitCrossFlag():
                issued[lane] += 1
                signal = _Signal(step.op, lane, _counting(clocks[lane], lane, issued[lane]))
                if type(step) is SetCrossFlag:
                    counters[step.flag].add(signal)
                else:
                    sent = counters[step.flag].take(signal)
                    if step.pipe is Pipe.S:  # what is issued next comes after the wait itself
                        sent = _counting(sent, lane, issued[lane])
        if sent is not None:
            # While the scalar unit waits it issues nothing, so its wait holds every pipe.
            for held in range(first, first + len(Pipe)) if step.pipe is Pipe.S else (lane,):
                clocks[held] = tuple(map(max, clocks[held], sent))
