"""The scalar unit of a core: issues the steps of a task, and pairs its sets with its waits.

Steps take effect in program order, except behind a wait whose set has not been issued yet. They are
held back until it is, as they would be in the pipe's queue.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from xdsl.ir import Operation

from ...lowering import npu
from ...tile_dialect.diagnostics import Note
from ...tile_dialect.hardware.units import Pipe
from ..state.hazard import HazardKind, HazardLog
from ..state.memory import StorageWindow
from ..state.steps import (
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

Issued = tuple[Step, StorageWindow | None, float | None]
"""A step, its window in global memory, and its run-time scalar."""

_Set = SetFlag | SetCrossFlag
_Wait = WaitFlag | WaitCrossFlag


class Task:
    """What the cores of a task have done so far, in the order in which it took effect."""

    def __init__(self, cores: int, queue_depth: int, log: HazardLog) -> None:
        self.steps: list[Step] = []
        self.accesses: list[GlobalAccess] = []
        self.issuers = [Issuer(self, queue_depth, log) for _ in range(cores)]

    def interleave(self, programs: Sequence[deque[Issued]]) -> None:
        """Uses up the steps of each core. One that has to wait gives way to the others."""
        cores = list(zip(self.issuers, programs, strict=True))
        while left := sum(map(len, programs)):
            for issuer, program in cores:
                while program and not issuer.waits_at(program[0][0]):
                    issuer.issue(*program.popleft())
            if left == sum(map(len, programs)):
                # A wait holds only its own pipe. If none can issue, going on reports the deadlock.
                ranked = (core for core in cores if core[1])
                issuer, program = min(ranked, key=lambda core: core[0].stops_at(core[1][0][0]))
                issuer.issue(*program.popleft())

    def finish(self) -> tuple[Trace, list[GlobalAccess]]:
        """Ends the task. Gives its steps, and what each that touches global memory does there."""
        while held := [issuer for issuer in self.issuers if issuer.is_held]:
            held[0].break_deadlock("the task ends before a set can be reached")
        for issuer in self.issuers:
            issuer.lower_flags()
        done = tuple(self.steps), self.accesses.copy()
        self.steps.clear()
        self.accesses.clear()
        return done


class Issuer:
    def __init__(self, task: Task, queue_depth: int, log: HazardLog) -> None:
        self._task, self._steps, self._accesses = task, task.steps, task.accesses
        self._queue_depth = queue_depth
        self._log = log
        self._raised: dict[npu.Flag | CrossFlag, list[_Set]] = defaultdict(list)
        """The sets that this core has yet to wait for."""
        self._held: dict[Pipe, tuple[_Wait, list[Issued]]] = {}
        self._last_set: dict[npu.Flag, Operation] = {}
        """For each flag that has had no wait since, in program order."""

    @property
    def is_held(self) -> bool:
        return bool(self._held)

    def waits_at(self, step: Step) -> bool:
        is_early = type(step) is WaitCrossFlag and not self._raised[step.flag]
        return is_early or self.stops_at(step)

    def stops_at(self, step: Step) -> bool:
        """Whether only another core can let this step be issued."""
        held, pipe = self._held, step.pipe
        if not held or pipe is None or pipe is Pipe.S or Pipe.S in held:
            return bool(held)
        return self._is_full(pipe)

    def issue(
        self, step: Step, window: StorageWindow | None = None, scalar: float | None = None
    ) -> None:
        if type(step) is WaitFlag:
            self._last_set.pop(step.flag, None)
        elif type(step) is SetFlag:
            if step.flag in self._last_set:
                step = replace(step, previous=self._last_set[step.flag])
            self._last_set[step.flag] = step.op
        if not (self._held and self._hold_back(step, window, scalar)):
            self._start(step, window, scalar)

    def _start(self, step: Step, window: StorageWindow | None, scalar: float | None) -> None:
        if type(step) is WaitFlag or type(step) is WaitCrossFlag:
            if raised := self._raised[step.flag]:
                del raised[0]
                self._steps.append(step)
            else:
                self._held[step.pipe] = step, []
            return
        self._steps.append(step)
        if type(step) is Work:
            if window is not None and window.region is not None and step.global_mode is not None:
                access = GlobalAccess(window.storage, window.region, step.global_mode, step)
                self._accesses.append(access)
            if step.execute is not None:
                step.execute(window, scalar)
        elif type(step) is SetFlag:
            self._raised[step.flag].append(step)
            if self._held:
                self._release(step.flag)
        elif type(step) is SetCrossFlag:
            target = self._task.issuers[step.flag.target]
            target._raised[step.flag].append(step)
            target._release(step.flag)

    def lower_flags(self) -> None:
        for raised in self._raised.values():
            if raised:
                message = f"flag {_name(raised[-1])} is still set when the task ends"
                note = "every set needs a wait"
                self._log.add(HazardKind.FLAG_LEFT_SET, [raised[-1].op], message, note)
        self._raised.clear()
        self._last_set.clear()

    def _is_full(self, pipe: Pipe) -> bool:
        return pipe in self._held and len(self._held[pipe][1]) + 1 >= self._queue_depth

    def _hold_back(self, step: Step, window: StorageWindow | None, scalar: float | None) -> bool:
        pipe = step.pipe
        if Pipe.S in self._held:
            self.break_deadlock("nothing is issued while the scalar unit waits", Pipe.S)
        if pipe is None or pipe is Pipe.S:
            while self._held:
                self.break_deadlock(Note.at(step.op, "issuing stops here, before any set"))
            return False
        while self._is_full(pipe):
            self.break_deadlock(Note.at(step.op, f"issuing stops here: {pipe}'s queue is full"))
        if pipe in self._held:
            self._held[pipe][1].append((step, window, scalar))
        return pipe in self._held

    def _release(self, flag: npu.Flag | CrossFlag) -> None:
        pipe = next((pipe for pipe, (wait, _) in self._held.items() if wait.flag == flag), None)
        if pipe is not None:
            wait, behind = self._held.pop(pipe)
            self._start(wait, None, None)
            self._resume(pipe, behind)

    def _resume(self, pipe: Pipe, queue: Sequence[Issued]) -> None:
        """These were issued already, so only their own pipe can hold them again."""
        for number, (step, window, scalar) in enumerate(queue):
            if pipe in self._held:
                self._held[pipe][1].extend(queue[number:])
                return
            self._start(step, window, scalar)

    def break_deadlock(self, reason: Note | str, pipe: Pipe | None = None) -> None:
        """Reports the oldest wait, and goes on without it."""
        wait, behind = self._held.pop(pipe or next(iter(self._held)))
        others = [
            Note.at(other.op, f"{other.pipe} is held here, waiting for {_name(other)}")
            for issuer in self._task.issuers
            for other, _ in issuer._held.values()
        ]
        message = f"deadlock: {wait.pipe} waits for flag {_name(wait)}, which is never set"
        self._log.add(HazardKind.DEADLOCK, [wait.op], message, reason, *others)
        self._resume(wait.pipe, behind)


def _name(step: _Set | _Wait) -> str:
    return str(cast(npu.FlagOp | npu.CrossFlagOp, step.op).flag)
