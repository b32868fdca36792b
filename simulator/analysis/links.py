"""Links each step of a task to the steps that it may have waited for."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from ...tile_dialect.hardware.units import Pipe
from ..state.steps import Barrier, SetCrossFlag, SetFlag, WaitCrossFlag, WaitFlag, Work
from ..timing.core_timing import FLAG_CYCLES
from ..timing.timeline import CoreId, CoreSpan, StepSpan, TaskSpan


@dataclass(eq=False, slots=True)
class Linked:
    span: StepSpan
    core: CoreId
    before: Linked | None
    """The step before it on its pipe."""
    result: Linked | None
    """Of the instructions before it on its pipe, the one whose result comes last."""
    issued_before: Linked | None = None
    raised_by: Linked | None = None
    """The set that a wait takes."""

    @property
    def issued(self) -> float:
        """When the scalar unit is done with it. A barrier on all pipes never enters a queue."""
        return self.span.end if self.span.step.pipe is None else self.span.issued

    @property
    def finished(self) -> float:
        """When it no longer keeps its task from ending."""
        return _finished(self.span)


class Executed(NamedTuple):
    """An instruction, with the waits and barriers that held it up."""

    core: CoreId
    work: Work
    span: StepSpan
    stalled: float
    producer: Linked | None
    """The instruction whose result it waited for last."""


def linked_steps(task: TaskSpan) -> list[Linked]:
    """The steps of all the task's cores, each core's in the order of issue."""
    steps: list[Linked] = []
    sets: dict[object, list[Linked]] = defaultdict(list)
    waits: dict[object, list[Linked]] = defaultdict(list)
    for part in task.cores:
        own = _linked_by_pipe(part)
        for linked in own:
            step = linked.span.step
            if type(step) is SetFlag or type(step) is WaitFlag:
                (sets if type(step) is SetFlag else waits)[part.core, step.flag].append(linked)
            elif type(step) is SetCrossFlag or type(step) is WaitCrossFlag:
                (sets if type(step) is SetCrossFlag else waits)[step.flag].append(linked)
        own.sort(key=lambda linked: linked.issued)
        for earlier, later in pairwise(own):
            later.issued_before = earlier
        steps += own
    for flag, takers in waits.items():
        for wait, raiser in zip(takers, sets[flag]):
            wait.raised_by = raiser
    return steps


def instructions(task: TaskSpan) -> list[Executed]:
    """In the order in which they start."""
    found: list[Executed] = []
    for linked in linked_steps(task):
        if type(work := linked.span.step) is Work:
            found.append(Executed(linked.core, work, linked.span, *_stall_before(linked)))
    return sorted(found, key=lambda executed: executed.span.start)


def released(task: TaskSpan, core: CoreId) -> float:
    """When a task gave up a core. A mixed task gives up each as soon as it is done with it."""
    if len(task.cores) == 1:
        return task.end
    spans = (span for part in task.cores if part.core == core for span in part.steps)
    return max(map(_finished, spans), default=task.start)


def _finished(span: StepSpan) -> float:
    return max(span.end, span.visible) if type(span.step) is Work else span.end


def _linked_by_pipe(part: CoreSpan) -> list[Linked]:
    steps: list[Linked] = []
    last: dict[Pipe | None, Linked] = {}
    results: dict[Pipe | None, Linked] = {}
    for span in part.steps:
        pipe = span.step.pipe
        result = results.get(pipe)
        linked = last[pipe] = Linked(span, part.core, last.get(pipe), result)
        if type(span.step) is Work and (result is None or span.visible >= result.span.visible):
            results[pipe] = linked
        steps.append(linked)
    return steps


def _stall_before(instruction: Linked) -> tuple[float, Linked | None]:
    stalled, producer, linked = 0.0, None, instruction.before
    while linked is not None and type(linked.span.step) is not Work:
        is_barrier = type(linked.span.step) is Barrier
        held = linked.span.end - linked.span.start - (0 if is_barrier else FLAG_CYCLES)
        if held > 1e-6:
            stalled += held
            producer = producer or (linked.raised_by or linked).result
        linked = linked.before
    return stalled, producer
