"""The time that one core takes over one task: a scalar unit that issues into in-order pipes.

Each pipe is worked out as far ahead as it can be. It stops at a global copy, whose end depends on
the other cores, and whatever waits for that pipe stops with it.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from ..lowering.npu import Flag
from ..tile_dialect.chips import Path
from ..tile_dialect.hardware import Pipe
from .steps import (
    CrossFlag,
    GlobalAccess,
    SetCrossFlag,
    SetFlag,
    Step,
    Trace,
    WaitCrossFlag,
    WaitFlag,
    Work,
)
from .timeline import StepSpan

ISSUE_CYCLES = 1
FLAG_CYCLES = 1


@dataclass(eq=False, slots=True)
class _Queue:
    ready: float
    """When the pipe can start its next step."""
    visible: float
    """When all that it has started has taken effect."""
    places: deque[float]
    """Since when each empty place in the queue has been empty."""
    waiting: deque[tuple[Step, float]] = field(default_factory=deque[tuple[Step, float]])
    """The steps that have not started, each with the time of its issue."""
    copies: deque[GlobalAccess] = field(default_factory=deque[GlobalAccess])
    copying: bool = False
    busy: float = 0.0

    @property
    def idle(self) -> bool:
        return not self.waiting and not self.copying


@dataclass(eq=False, slots=True)
class Copy:
    """A global copy that a core has reached."""

    task: TaskTiming
    access: GlobalAccess
    path: Path
    issued: float
    start: float
    latency: float


class CrossFlags:
    """The flags between the cores of one task."""

    def __init__(self, delay: float) -> None:
        self.delay = delay
        self.raised: dict[CrossFlag, deque[float]] = defaultdict(deque)


class TaskTiming:
    def __init__(
        self,
        trace: Trace,
        accesses: Sequence[GlobalAccess],
        start: float,
        queue_depth: int,
        begin_copy: Callable[[Copy], None],
        cross: CrossFlags,
        log: list[StepSpan] | None,
    ) -> None:
        self._cross, self._log = cross, log
        self._trace, self._position = trace, 0
        self._clock = start
        self._begin_copy = begin_copy
        self._queues: dict[Pipe, _Queue] = defaultdict(
            lambda: _Queue(start, start, deque([start] * queue_depth))
        )
        self._scalar = self._queues[Pipe.S]
        self._flags: dict[Flag, deque[float]] = defaultdict(deque)
        for access in accesses:
            self._queues[access.work.pipe].copies.append(access)

    def advance(self) -> bool:
        """Works out all that is known. Says whether that was anything."""
        rounds, moved = 0, True
        while moved:
            moved = self._issue()
            for queue in self._queues.values():
                if queue.waiting and not queue.copying:
                    moved |= self._run(queue)
            rounds += 1
        return rounds > 1

    def end(self) -> float | None:
        """None until it is known."""
        return self._drained() if self._position == len(self._trace) else None

    def end_copy(self, copy: Copy, now: float) -> None:
        queue = self._queues[copy.access.work.pipe]
        queue.copying, queue.ready = False, now
        queue.visible = max(queue.visible, now + copy.latency)
        queue.busy += now - copy.start
        if self._log is not None:
            times = copy.issued, copy.start, now, now + copy.latency
            self._log.append(StepSpan(copy.access.work, *times, copy.access))

    def busy(self) -> Iterator[tuple[Pipe, float]]:
        yield Pipe.S, len(self._trace) * ISSUE_CYCLES
        yield from ((pipe, queue.busy) for pipe, queue in self._queues.items())

    def _drained(self) -> float | None:
        queues = self._queues.values()
        if not all(queue.idle for queue in queues):
            return None
        return max(self._clock, *(max(queue.ready, queue.visible) for queue in queues))

    def _issue(self) -> bool:
        """Issues until a queue is full or the scalar unit itself has a step to finish."""
        scalar, trace, queues = self._scalar, self._trace, self._queues
        if scalar.waiting:
            return False
        first = position = self._position
        clock = max(self._clock, scalar.ready)
        while position < len(trace):
            step = trace[position]
            if step.pipe is None:
                if (drained := self._drained()) is None:
                    break
                reached, clock, position = clock, max(clock, drained) + ISSUE_CYCLES, position + 1
                if self._log is not None:
                    self._log.append(StepSpan(step, reached, reached, clock, clock))
                continue
            queue = queues[step.pipe]
            if not queue.places:
                break
            if (emptied := queue.places.popleft()) > clock:
                clock = emptied
            clock += ISSUE_CYCLES
            position += 1
            queue.waiting.append((step, clock))
            if queue is scalar:
                break
        self._position, self._clock = position, clock
        return position > first

    def _run(self, queue: _Queue) -> bool:
        """Starts steps until one waits for what is not known yet. Says whether it started any."""
        waiting, flags, ready, moved = queue.waiting, self._flags, queue.ready, False
        cross, log = self._cross.raised, self._log
        while waiting and not queue.copying:
            step, issued = waiting[0]
            reached = start = issued if issued > ready else ready
            if type(step) is WaitFlag or type(step) is WaitCrossFlag:
                flag = step.flag
                if not (raised := cross[flag] if isinstance(flag, CrossFlag) else flags[flag]):
                    break
                if (fired := raised.popleft()) > start:
                    start = fired
                visible = ready = start + FLAG_CYCLES
            elif type(step) is SetFlag:
                ready = start + FLAG_CYCLES
                flags[step.flag].append(visible := max(start, queue.visible) + FLAG_CYCLES)
            elif type(step) is SetCrossFlag:
                ready = start + FLAG_CYCLES
                visible = max(start, queue.visible) + FLAG_CYCLES + self._cross.delay
                cross[step.flag].append(visible)
            elif type(step) is not Work:
                visible = ready = max(start, queue.visible)
            elif step.path is None:
                visible = ready = start + step.cycles
                queue.busy += step.cycles
                if ready > queue.visible:
                    queue.visible = ready
            else:
                queue.copying, visible, path = True, start, step.path
                access = queue.copies.popleft()
                self._begin_copy(Copy(self, access, path, issued, start, path.latency))
            if log is not None and not queue.copying:
                log.append(StepSpan(step, issued, reached, ready, visible))
            waiting.popleft()
            queue.places.append(start)
            moved = True
        queue.ready = ready
        return moved
