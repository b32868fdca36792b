"""The time that the cores of a task take: each has a scalar unit that issues into in-order pipes.

The scalar unit and each pipe is a generator that works as far ahead as it can. A pipe stops at a
global copy, whose end depends on the other cores, and whatever waits for that pipe stops with it.
Only what can go on is resumed, and nothing is kept of a step once it is done.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

from ...tile_dialect.chips import Chip, Path
from ...tile_dialect.hardware.units import Pipe
from ..state.steps import (
    Barrier,
    GlobalAccess,
    SetCrossFlag,
    SetFlag,
    Step,
    Trace,
    WaitCrossFlag,
    WaitFlag,
    Work,
)
from .timeline import CoreSpan, StepSpan

ISSUE_CYCLES = 1
FLAG_CYCLES = 1

_WAIT, _SET, _WORK, _BARRIER, _COPY, _WAIT_UNIT, _WAIT_CROSS, _SET_CROSS = range(8)
_FLAG_KINDS: dict[type[Step], int] = {
    WaitFlag: _WAIT,
    SetFlag: _SET,
    WaitCrossFlag: _WAIT_CROSS,
    SetCrossFlag: _SET_CROSS,
}
_PIPES = [*Pipe]
_SCALAR, _ALL_PIPES = _PIPES.index(Pipe.S), len(_PIPES)

_Decoded = tuple[int, int, Any, Step]
"""The number of a step's pipe, its kind, and its cycles, its path or the number of its flag."""
_Unit = Iterator[None]
"""Yields whenever it cannot go on, once it has left word with what it waits for."""


class Decoder(dict[Step, _Decoded]):
    """Steps in the form that is quickest to time. One serves all tasks."""

    def __init__(self) -> None:
        self._flags: dict[Hashable, int] = {}

    def __missing__(self, step: Step) -> _Decoded:
        match step:
            case Work():
                kind, detail = (_WORK, step.cycles) if step.path is None else (_COPY, step.path)
            case Barrier():
                kind, detail = _BARRIER, None
            case _:
                is_unit = type(step) is WaitFlag and step.unit_flag
                kind = _WAIT_UNIT if is_unit else _FLAG_KINDS[type(step)]
                detail = self._flags.setdefault(step.flag, len(self._flags))
        pipe = _ALL_PIPES if step.pipe is None else _PIPES.index(step.pipe)
        self[step] = pipe, kind, detail, step
        return self[step]


class _Flag:
    __slots__ = ("sets", "waiting")

    def __init__(self) -> None:
        self.sets = deque[tuple[float, float]]()
        """When each arrives, and when the instruction just before it started."""
        self.waiting: list[PipeTiming] = []


class PipeTiming:
    """One pipe of one core. It has at most one global copy in flight, and stands for that."""

    __slots__ = (
        *("access", "end", "latency", "path", "task"),
        *("busy", "holds", "is_idle", "queue", "ready", "rooms", "unit", "visible"),
    )
    access: GlobalAccess
    path: Path
    latency: float
    end: float
    """Of the copy. The chip sets it, and then has the task resume this pipe."""
    unit: _Unit

    def __init__(self, task: TaskTiming, start: float, queue_depth: int) -> None:
        self.task = task
        self.queue = deque[tuple[_Decoded, float]]()
        """The steps that it has yet to start, and when each was issued."""
        self.rooms = deque([start] * queue_depth)
        """When each place in the queue came free."""
        self.holds: _Unit | None = None
        """The scalar unit, if that waits for this pipe."""
        self.is_idle = True
        self.ready = start
        """While it is idle: when it can start a step."""
        self.visible = start
        """Likewise, when all that it has done has taken effect."""
        self.busy = 0.0


class TaskTiming:
    def __init__(
        self,
        chip: Chip,
        decoder: Decoder,
        begin_copy: Callable[[float, PipeTiming], None],
        end_core: Callable[[float, CoreSpan], None],
        *,
        record: bool,
    ) -> None:
        """The two callbacks get a time that may lie ahead."""
        self._chip, self._decoder, self._record = chip, decoder, record
        self._begin_copy, self._end_core = begin_copy, end_core
        self._cross: dict[int, _Flag] = defaultdict(_Flag)
        self._woken: list[PipeTiming] = []
        self._issuers: list[_Unit] = []

    def start(
        self, time: float, core: CoreSpan, trace: Trace, accesses: Sequence[GlobalAccess]
    ) -> None:
        this: list[_Unit] = []
        this.append(self._issue(this, time, core, trace, accesses))
        self._issuers += this
        self.resume()

    def resume(self, *pipes: PipeTiming) -> None:
        """Works out all that is known."""
        woken, issuers = self._woken, self._issuers
        woken += pipes
        while True:
            for pipe in woken:
                next(pipe.unit)
                if pipe.holds is not None:
                    issuers.append(pipe.holds)
                    pipe.holds = None
            woken.clear()
            if not issuers:
                return
            next(issuers.pop(), None)

    def _issue(
        self,
        this: Sequence[_Unit],
        start: float,
        core: CoreSpan,
        trace: Trace,
        accesses: Sequence[GlobalAccess],
    ) -> _Unit:
        """`this` holds the generator itself."""
        copies: dict[Pipe, list[GlobalAccess]] = defaultdict(list)
        for access in accesses:
            copies[access.work.pipe].append(access)
        flags: dict[int, _Flag] = defaultdict(_Flag)
        log, wake, clock = core.steps if self._record else None, self._woken.append, start
        pipes: dict[int, PipeTiming] = {}
        queued: list[PipeTiming | None] = [None] * (_ALL_PIPES + 1)

        def open_pipe(number: int) -> PipeTiming:
            if number not in pipes:
                pipe = pipes[number] = PipeTiming(self, start, self._chip.queue_depth)
                pipe.unit = self._run(pipe, iter(copies[_PIPES[number]]), flags, log)
            return pipes[number]

        def drain(some: Sequence[PipeTiming]) -> _Unit:
            for pipe in some:
                while not pipe.is_idle:
                    pipe.holds = this[0]
                    yield

        for decoded in map(self._decoder.__getitem__, trace):
            if (pipe := queued[decoded[0]]) is None:
                if (number := decoded[0]) == _ALL_PIPES:
                    yield from drain([*pipes.values()])
                    reached, clock = clock, _drained(clock, pipes) + ISSUE_CYCLES
                    if log is not None:
                        log.append(StepSpan(decoded[3], reached, reached, clock, clock))
                    continue
                pipe = open_pipe(number)
                if number == _SCALAR:
                    pipe.queue.append((decoded, clock + ISSUE_CYCLES))
                    pipe.rooms.pop()
                    pipe.is_idle = False
                    wake(pipe)
                    yield from drain([pipe])
                    clock = pipe.ready
                    continue
                queued[number] = pipe
            rooms = pipe.rooms
            while not rooms:
                pipe.holds = this[0]
                yield
            room = rooms.popleft()
            clock = (room if room > clock else clock) + ISSUE_CYCLES
            pipe.queue.append((decoded, clock))
            if pipe.is_idle:
                pipe.is_idle = False
                wake(pipe)
        yield from drain([*pipes.values()])
        core.busy = {_PIPES[number]: pipe.busy for number, pipe in pipes.items()}
        core.busy[Pipe.S] = core.busy.get(Pipe.S, 0.0) + len(trace) * ISSUE_CYCLES
        self._end_core(_drained(clock, pipes), core)
        for pipe in pipes.values():
            del pipe.unit  # which refers to the pipe, and would wait for the collector

    def _run(
        self,
        pipe: PipeTiming,
        copies: Iterator[GlobalAccess],
        flags: dict[int, _Flag],
        log: list[StepSpan] | None,
    ) -> _Unit:
        queue, make_room, woken = pipe.queue, pipe.rooms.append, self._woken
        cross, begin_copy = self._cross, self._begin_copy
        ready = visible = behind = pipe.ready
        leader: float | None = None
        busy = 0.0
        while True:
            while queue:
                (_, kind, detail, step), issued = queue.popleft()
                reached = start = issued if issued > ready else ready
                if kind == _WAIT:
                    flag = flags[detail]
                    while not flag.sets:
                        flag.waiting.append(pipe)
                        yield
                    fired = flag.sets.popleft()[0]
                    if fired > start:
                        start = fired
                    effect = ready = start + FLAG_CYCLES
                    leader = None
                elif kind == _SET:
                    ready = start + FLAG_CYCLES
                    effect = (start if start > visible else visible) + FLAG_CYCLES
                    flag = flags[detail]
                    flag.sets.append((effect, start if leader is None else leader))
                    if flag.waiting:
                        woken.append(flag.waiting.pop())
                elif kind == _WORK:
                    leader, busy = start, busy + detail
                    ready = start + detail
                    effect = ready = behind if behind > ready else ready
                    if effect > visible:
                        visible = effect
                elif kind == _BARRIER:
                    effect = ready = start if start > visible else visible
                    leader = None
                elif kind == _COPY:
                    make_room(leader := start)
                    pipe.access, pipe.path, pipe.latency = next(copies), detail, detail.latency
                    begin_copy(start, pipe)
                    yield
                    ready = pipe.end
                    effect, busy = ready + pipe.latency, busy + (ready - start)
                    if behind > ready:
                        effect, ready = effect + behind - ready, behind
                    if effect > visible:
                        visible = effect
                    if log is not None:
                        log.append(StepSpan(step, issued, reached, ready, effect, pipe.access))
                    continue
                elif kind == _SET_CROSS:
                    ready, leader = start + FLAG_CYCLES, None
                    effect = max(start, visible) + FLAG_CYCLES + self._chip.cross_core_delay
                    flag = cross[detail]
                    flag.sets.append((effect, effect))
                    woken += flag.waiting
                    flag.waiting.clear()
                else:
                    flag = (cross if kind == _WAIT_CROSS else flags)[detail]
                    while not flag.sets:
                        flag.waiting.append(pipe)
                        yield
                    fired, begun = flag.sets.popleft()
                    if kind == _WAIT_UNIT:
                        behind, visible = fired, max(visible, fired)
                    start, leader = max(start, begun), None
                    effect = ready = start + FLAG_CYCLES
                make_room(start)
                if log is not None:
                    log.append(StepSpan(step, issued, reached, ready, effect))
            pipe.ready, pipe.visible, pipe.busy, pipe.is_idle = ready, visible, busy, True
            yield


def _drained(clock: float, pipes: dict[int, PipeTiming]) -> float:
    """When all that has been issued has taken effect. The pipes are idle."""
    return max([clock, *(max(pipe.ready, pipe.visible) for pipe in pipes.values())])
