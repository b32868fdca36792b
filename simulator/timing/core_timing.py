"""The time that one core takes over one task: a scalar unit that issues into in-order pipes.

The scalar unit and each pipe is a generator that works as far ahead as it can. A pipe stops at a
global copy, whose end depends on the other cores, and whatever waits for that pipe stops with it.
Which step waits for which does not depend on time, so it is worked out once for each trace.
"""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, repeat
from math import inf

from ...lowering.npu import Flag
from ...tile_dialect.chips import Path
from ...tile_dialect.hardware.units import Pipe
from ..state.steps import (
    CrossFlag,
    GlobalAccess,
    SetCrossFlag,
    SetFlag,
    Trace,
    WaitCrossFlag,
    WaitFlag,
    Work,
)
from .timeline import StepSpan

ISSUE_CYCLES = 1
FLAG_CYCLES = 1

_UNKNOWN = -1.0
"""A time that has not been worked out yet."""

_Progress = Iterator[int]
"""Yields whenever it cannot go on, a number that has grown if it got anywhere."""


class Dependences:
    """What each step of a trace waits for. Steps go by their positions in it."""

    def __init__(self, trace: Trace, queue_depth: int) -> None:
        self.trace = trace
        self.positions: dict[Pipe, list[int]] = defaultdict(list)
        self.gates: list[int | None] = []
        """The step whose start makes room in the queue. None for a step that stops the issue."""
        self.sets: dict[int, int] = {}
        """For each wait, the set that it takes."""
        self.leaders: dict[int, int] = {}
        """For each wait with the unit flag, the last instruction before its set."""
        self.turns: dict[int, int] = {}
        """For each use of a flag between cores, how many this core has made of it before."""
        raised: dict[Flag, deque[int]] = defaultdict(deque)
        uses: Counter[CrossFlag] = Counter()
        for position, step in enumerate(trace):
            gate = None
            if step.pipe is not None:
                queue = self.positions[step.pipe]
                if step.pipe is not Pipe.S:
                    gate = queue[-queue_depth] if len(queue) >= queue_depth else len(trace)
                queue.append(position)
            self.gates.append(gate)
            if type(step) is SetFlag:
                raised[step.flag].append(position)
            elif type(step) is WaitFlag:
                source = self.sets[position] = raised[step.flag].popleft()
                if step.unit_flag:
                    self.leaders[position] = self._leader(source, step.flag.source)
            elif type(step) is SetCrossFlag or type(step) is WaitCrossFlag:
                self.turns[position] = uses[step.flag]
                uses[step.flag] += 1

    def _leader(self, source: int, pipe: Pipe) -> int:
        """The set itself, unless only other sets lie between it and an instruction."""
        earlier = (position for position in reversed(self.positions[pipe]) if position < source)
        last = next((n for n in earlier if type(self.trace[n]) is not SetFlag), source)
        return last if type(self.trace[last]) is Work else source


@dataclass(eq=False, slots=True)
class _PipeState:
    """How a pipe stood when it last ran out of steps."""

    next: float
    """The position of the step that it then waited to be given."""
    ready: float
    """When it can start that step."""
    visible: float
    """When all that it has done has taken effect."""
    busy: float = 0.0


@dataclass(eq=False, slots=True)
class Copy:
    """A global copy that a core has reached. The chip says when it ends."""

    task: TaskTiming
    access: GlobalAccess
    path: Path
    start: float
    latency: float
    end: float = _UNKNOWN


class CrossFlags:
    """The flags between the cores of one task."""

    def __init__(self, delay: float) -> None:
        self.delay = delay
        self.raised: dict[tuple[CrossFlag, int], float] = {}
        """When the n-th set of each arrives."""


class TaskTiming:
    def __init__(
        self,
        dependences: Dependences,
        accesses: Sequence[GlobalAccess],
        start: float,
        begin_copy: Callable[[Copy], None],
        cross: CrossFlags,
        log: list[StepSpan] | None,
    ) -> None:
        self.end: float | None = None
        """None until it is known."""
        self._dependences, self._begin_copy = dependences, begin_copy
        self._cross, self._log = cross, log
        count = len(dependences.trace)
        self._issued: list[float] = []
        # The last entry is the gate of the steps that find an empty place.
        self._starts = [*[_UNKNOWN] * count, start]
        self._raised = [_UNKNOWN] * count
        self._pipes = {
            pipe: _PipeState(positions[0], start, start)
            for pipe, positions in dependences.positions.items()
        }
        copies: dict[Pipe, list[GlobalAccess]] = {pipe: [] for pipe in self._pipes}
        for access in accesses:
            copies[access.work.pipe].append(access)
        units = self._issue(start), *(self._run(pipe, iter(copies[pipe])) for pipe in copies)
        self._units = [chain(unit, repeat(2 * count + 1)) for unit in units]
        self._progress = -1

    def advance(self) -> bool:
        """Works out all that is known. Says whether that was anything."""
        units = self._units
        before = progress = self._progress
        while (reached := sum(map(next, units))) != progress:
            progress = reached
        self._progress = progress
        return progress != before

    def busy(self) -> Iterator[tuple[Pipe, float]]:
        yield Pipe.S, len(self._issued) * ISSUE_CYCLES
        yield from ((pipe, state.busy) for pipe, state in self._pipes.items())

    def _issue(self, clock: float) -> _Progress:
        trace, starts, issued = self._dependences.trace, self._starts, self._issued
        for gate in self._dependences.gates:
            if gate is not None:
                while (room := starts[gate]) < 0:
                    yield len(issued)
                clock = (room if room > clock else clock) + ISSUE_CYCLES
                issued.append(clock)
            elif (step := trace[len(issued)]).pipe is Pipe.S:
                issued.append(clock + ISSUE_CYCLES)
                scalar = self._pipes[Pipe.S]
                while scalar.next < len(issued):
                    yield len(issued)
                clock = scalar.ready
            else:
                while (drained := self._drained(clock)) is None:
                    yield len(issued)
                reached, clock = clock, drained + ISSUE_CYCLES
                issued.append(clock)
                if self._log is not None:
                    self._log.append(StepSpan(step, reached, reached, clock, clock))
        while (drained := self._drained(clock)) is None:
            yield len(issued)
        self.end = drained

    def _drained(self, clock: float) -> float | None:
        """When all that has been issued has taken effect, if that is known."""
        for state in self._pipes.values():
            if state.next < len(self._issued):
                return None
            clock = max(clock, state.ready, state.visible)
        return clock

    def _run(self, pipe: Pipe, copies: Iterator[GlobalAccess]) -> _Progress:
        trace, sets, state = self._dependences.trace, self._dependences.sets, self._pipes[pipe]
        issued, starts, raised, log = self._issued, self._starts, self._raised, self._log
        cross, turns, leaders = self._cross, self._dependences.turns, self._dependences.leaders
        ready = visible = behind = state.ready
        busy = 0.0
        for position in self._dependences.positions[pipe]:
            if position >= len(issued):
                state.next, state.ready, state.visible = position, ready, visible
                while position >= len(issued):
                    yield 2 * position
            step, start, access = trace[position], issued[position], None
            reached = start = start if start > ready else ready
            if type(step) is WaitFlag:
                source = sets[position]
                while (fired := raised[source]) < 0:
                    yield 2 * position
                if step.unit_flag:
                    behind, visible = fired, max(visible, fired)
                    fired = starts[leaders[position]]
                if fired > start:
                    start = fired
                effect = ready = start + FLAG_CYCLES
            elif type(step) is SetFlag:
                ready = start + FLAG_CYCLES
                effect = raised[position] = (start if start > visible else visible) + FLAG_CYCLES
            elif type(step) is Work:
                if (path := step.path) is None:
                    effect = ready = start + step.cycles
                    busy += step.cycles
                else:
                    starts[position], access = start, next(copies)
                    self._begin_copy(copy := Copy(self, access, path, start, path.latency))
                    while (ready := copy.end) < 0:
                        yield 2 * position + 1
                    effect = ready + copy.latency
                    busy += ready - start
                if behind > ready:
                    effect, ready = effect + behind - ready, behind
                if effect > visible:
                    visible = effect
            elif type(step) is WaitCrossFlag:
                while (turn := (step.flag, turns[position])) not in cross.raised:
                    yield 2 * position
                start = max(start, cross.raised.pop(turn))
                effect = ready = start + FLAG_CYCLES
            elif type(step) is SetCrossFlag:
                ready = start + FLAG_CYCLES
                effect = max(start, visible) + FLAG_CYCLES + cross.delay
                cross.raised[step.flag, turns[position]] = effect
            else:
                effect = ready = max(start, visible)
            starts[position] = start
            if log is not None:
                log.append(StepSpan(step, issued[position], reached, ready, effect, access))
        state.next, state.ready, state.visible, state.busy = inf, ready, visible, busy
