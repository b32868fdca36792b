"""The chain of events that decides when a run ends.

It is traced backwards from the last task: whatever began at some time was let go by something that
ended then. The segments have no gaps, so their lengths add up to the time after the launch.
"""

from __future__ import annotations

from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

from ...tile_dialect.hardware.units import Pipe
from ..state.steps import Barrier, SetCrossFlag, SetFlag, Step, Work
from ..timing.core_timing import ISSUE_CYCLES
from ..timing.timeline import CoreId, TaskSpan, Timeline
from .links import Linked, linked_steps, released

_TOLERANCE = 1e-4
"""Cycles. Times that are meant to be equal come from different float sums."""


class Cause(StrEnum):
    WORK = "work"
    LATENCY = "latency"
    """A global copy has left its pipe, and its bytes have yet to arrive."""
    SYNC = "flags and barriers"
    ISSUE = "issue"
    PICKUP = "task pickup"
    SIGNAL = "signal between ranks"


class Segment(NamedTuple):
    cause: Cause
    start: float
    end: float
    task: TaskSpan
    core: CoreId | None = None
    step: Step | None = None


def critical_path(timeline: Timeline) -> list[Segment]:
    """In order of time. The timeline must have been recorded."""
    task = max(timeline, key=lambda task: task.end, default=None)
    tracer = _Tracer(task.end if task else 0.0)
    core = None
    while task is not None:
        tracer.through(task, core)
        task, core = _enabler(task)
    return tracer.segments[::-1]


def folded(path: Sequence[Segment], limit: int) -> list[Segment]:
    """At most `limit` segments. The longest of a run of short ones stands for the run."""
    if len(path) <= limit:
        return list(path)
    least = (path[-1].end - path[0].start) / limit
    runs: list[list[Segment]] = [[]]
    for segment in path:
        if runs[-1] and runs[-1][-1].end - runs[-1][0].start >= least:
            runs.append([])
        runs[-1].append(segment)
    return [
        max(run, key=lambda x: x.end - x.start)._replace(start=run[0].start, end=run[-1].end)
        for run in runs
    ]


def _enabler(task: TaskSpan) -> tuple[TaskSpan | None, CoreId | None]:
    """The task that let this one start, and the core that it gave up if that is how."""
    if task.picked <= task.ready:
        return task.freed_by, None
    earlier = [(part.previous, part.core) for part in task.cores if part.previous is not None]
    return max(earlier, key=lambda pair: released(*pair), default=(task.freed_by, None))


class _Tracer:
    """Each method accounts for some of the time before `_now`, and gives the step to go on with."""

    def __init__(self, end: float) -> None:
        self.segments: list[Segment] = []
        self._now = end
        self._task: TaskSpan

    def through(self, task: TaskSpan, core: CoreId | None) -> None:
        self._task = task
        if not task.cores:
            self._back_to(task.start, Cause.PICKUP if task.node.op else Cause.SIGNAL)
            return
        steps = linked_steps(task)
        own = (x for x in steps if core in (None, x.core))
        linked = max(own, key=lambda x: x.finished, default=None)
        core = core or task.cores[0].core
        for _ in steps:
            if linked is None:
                break
            core, linked = linked.core, self._step(linked)
        self._back_to(task.start, Cause.ISSUE, core)
        self._back_to(task.picked, Cause.PICKUP, core)

    def _step(self, linked: Linked) -> Linked | None:
        span, core, step = linked.span, linked.core, linked.span.step
        if type(step) is Work:
            self._back_to(span.end, Cause.LATENCY, core, step)
            self._back_to(span.start, Cause.WORK, core, step)
            return self._start(linked)
        awaited, time = _awaited(linked)
        if awaited is not None and span.start - _TOLERANCE <= time <= self._now + _TOLERANCE:
            self._back_to(time, Cause.SYNC, core, step)
            return awaited
        self._back_to(span.start, Cause.SYNC, core, step)
        return self._start(linked) if step.pipe else self._issue(linked.issued_before)

    def _start(self, linked: Linked) -> Linked | None:
        """A step starts when its pipe is free and it has been issued."""
        before = linked.before
        if before is not None and before.span.end >= self._now - _TOLERANCE:
            return before
        return self._issue(linked)

    def _issue(self, linked: Linked | None) -> Linked | None:
        """Goes back to where the scalar unit last stopped."""
        while linked is not None:
            if linked.span.step.pipe is None:
                self._back_to(linked.span.end, Cause.ISSUE, linked.core)
                return linked
            earlier, resumed = linked.issued_before, linked.issued - ISSUE_CYCLES
            if earlier is not None and resumed > earlier.issued + _TOLERANCE:
                self._back_to(resumed, Cause.ISSUE, linked.core)
                if earlier.span.step.pipe is Pipe.S and earlier.span.end >= resumed - _TOLERANCE:
                    return earlier
                return _made_room(linked, resumed)
            linked = earlier
        return None

    def _back_to(
        self, time: float, cause: Cause, core: CoreId | None = None, step: Step | None = None
    ) -> None:
        if time < self._now - _TOLERANCE:
            self.segments.append(Segment(cause, time, self._now, self._task, core, step))
            self._now = time


def _awaited(linked: Linked) -> tuple[Linked | None, float]:
    """What a set, a wait or a barrier needs besides its pipe, and when that is there."""
    step = linked.span.step
    if type(step) is Barrier and step.pipe is None:
        last = max(_since_full_barrier(linked), key=lambda x: x.finished, default=None)
        return last, last.finished if last else 0.0
    awaited = linked.result if type(step) in (SetFlag, SetCrossFlag, Barrier) else linked.raised_by
    return awaited, awaited.span.visible if awaited else 0.0


def _since_full_barrier(barrier: Linked) -> list[Linked]:
    steps: list[Linked] = []
    linked = barrier.issued_before
    while linked is not None and linked.span.step.pipe is not None:
        steps.append(linked)
        linked = linked.issued_before
    return steps


def _made_room(linked: Linked, time: float) -> Linked | None:
    """The step that left a full queue at this time."""
    earlier = linked.before
    while earlier is not None and earlier.span.start > time + _TOLERANCE:
        earlier = earlier.before
    return earlier
