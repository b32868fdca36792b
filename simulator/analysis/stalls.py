"""Where the time of each pipe went. Every cycle after the launch has exactly one state."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from xdsl.ir import Operation

from ...tile_dialect.hardware.units import Core, Pipe
from ..state.steps import Step, WaitCrossFlag, WaitFlag, Work
from ..timing.timeline import CoreSpan, TaskSpan, Timeline
from .links import released


class State(StrEnum):
    BUSY = "busy"
    OTHER_CORE = "waits for another core"
    SYNC = "sets and barriers"
    EMPTY = "nothing issued"
    """Its queue is empty, and the task has more for it."""
    DONE = "done with its task"
    """The task has nothing more for it, and runs on."""
    PICKUP = "task pickup"
    NO_TASK = "no task"


Reason = State | Pipe
"""A pipe stands for waiting on a flag from that pipe."""


class Stall(NamedTuple):
    core: Core
    held: Step
    """The instruction behind the wait, or the wait itself if there is none."""
    reason: Reason
    call: Operation | None
    """That of the task. Calls that share a leaf share its steps."""


@dataclass(frozen=True)
class Stalls:
    """Cycles are means over the cores of one kind that ran a task."""

    pipes: dict[tuple[Core, Pipe], dict[Reason, float]]
    """For the pipes that had a step."""
    waits: dict[Stall, float]
    busy: dict[CoreSpan, dict[Pipe, float]]
    """Not a mean: the cycles of work in each task."""


def stalls(timeline: Timeline) -> Stalls:
    tally = _Tally()
    parts = [(task, part) for task in timeline for part in task.cores]
    busy = {part: tally.add(task, part) for task, part in parts}
    cores = Counter(core.kind for core in {part.core for _, part in parts})
    end = max((task.end for task in timeline), default=0.0)
    pipes: dict[tuple[Core, Pipe], dict[Reason, float]] = {}
    for (kind, pipe), cycles in tally.pipes.items():
        running, pickup = tally.running[kind], tally.pickup[kind]
        cycles[State.DONE] = running - sum(cycles.values())
        cycles[State.PICKUP] = pickup
        cycles[State.NO_TASK] = end * cores[kind] - running - pickup
        pipes[kind, pipe] = {x: total / cores[kind] for x, total in cycles.items() if total > 1e-4}
    waits = {stall: cycles / cores[stall.core] for stall, cycles in tally.waits.items()}
    return Stalls(pipes, waits, busy)


class _Tally:
    """Sums over cores."""

    def __init__(self) -> None:
        self.pipes: dict[tuple[Core, Pipe], dict[Reason, float]]
        self.pipes = defaultdict(lambda: defaultdict(float))
        self.waits: dict[Stall, float] = defaultdict(float)
        self.running: dict[Core, float] = defaultdict(float)
        self.pickup: dict[Core, float] = defaultdict(float)

    def add(self, task: TaskSpan, part: CoreSpan) -> dict[Pipe, float]:
        """Gives the cycles of work on each pipe."""
        kind = part.core.kind
        by_pipe: dict[Pipe | None, list[tuple[Step, float, float]]] = defaultdict(list)
        for span in part.steps:
            by_pipe[span.step.pipe].append((span.step, span.start, span.end))
        self.pickup[kind] += task.start - task.picked
        self.running[kind] += released(task, part.core) - task.start
        return {
            pipe: self._add_pipe(kind, pipe, task, steps)
            for pipe, steps in by_pipe.items()
            if pipe is not None
        }

    def _add_pipe(
        self, kind: Core, pipe: Pipe, task: TaskSpan, steps: list[tuple[Step, float, float]]
    ) -> float:
        cycles, busy, empty = self.pipes[kind, pipe], 0.0, 0.0
        now, call = task.start, task.node.op
        pending: list[tuple[Step, Reason, float]] = []
        for step, start, end in steps:
            if start > now:
                empty, now = empty + start - now, start
            length, now = max(end - now, 0.0), max(now, end)
            if type(step) is Work:
                busy += length
                for _, reason, waited in pending:
                    self.waits[Stall(kind, step, reason, call)] += waited
                pending.clear()
            elif type(step) is WaitFlag or type(step) is WaitCrossFlag:
                reason = step.flag.source if type(step) is WaitFlag else State.OTHER_CORE
                cycles[reason] += length
                pending.append((step, reason, length))
            else:
                cycles[State.SYNC] += length
        for step, reason, waited in pending:
            self.waits[Stall(kind, step, reason, call)] += waited
        cycles[State.BUSY] += busy
        cycles[State.EMPTY] += empty
        return busy
