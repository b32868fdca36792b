"""The scalar unit of a core: issues the steps of a task, and pairs its sets with its waits.

Steps take effect in program order, except behind a wait whose set has not been issued yet. They are
held back until it is, as they would be in the pipe's queue.
"""

from __future__ import annotations

from collections import defaultdict

from ..lowering.npu import Flag
from ..tile_dialect.diagnostics import Note
from ..tile_dialect.hardware import Pipe
from .hazard import HazardKind, HazardLog
from .memory import Window
from .steps import GlobalAccess, SetFlag, Step, Trace, WaitFlag, Work

_Issued = tuple[Step, Window | None, float | None]


class Issuer:
    def __init__(self, queue_depth: int, log: HazardLog) -> None:
        self._queue_depth = queue_depth
        self._log = log
        self._steps: list[Step] = []
        self._accesses: list[GlobalAccess] = []
        self._raised: dict[Flag, list[SetFlag]] = defaultdict(list)
        self._held: dict[Pipe, tuple[WaitFlag, list[_Issued]]] = {}

    def issue(self, step: Step, window: Window | None = None, scalar: float | None = None) -> None:
        if self._held and self._hold_back(step, window, scalar):
            return
        if type(step) is WaitFlag:
            if raised := self._raised[step.flag]:
                del raised[0]
                self._steps.append(step)
            else:
                self._held[step.pipe] = step, []
            return
        self._steps.append(step)
        if type(step) is SetFlag:
            if raised := self._raised[step.flag]:
                self._report_second_set(raised[-1], step)
            raised.append(step)
            if self._held:
                self._release(step.flag)
        elif type(step) is Work:
            if window is not None and window.region is not None and step.global_mode is not None:
                access = GlobalAccess(window.storage, window.region, step.global_mode, step)
                self._accesses.append(access)
            if step.execute is not None:
                step.execute(window, scalar)

    def finish(self) -> tuple[Trace, list[GlobalAccess]]:
        """Ends the task. Gives its steps, and what each that touches global memory does there."""
        while self._held:
            self._break_deadlock("the task ends before a set can be reached")
        for raised in self._raised.values():
            if raised:
                self._report_left_set(raised[-1])
        done = tuple(self._steps), self._accesses
        self._steps, self._accesses = [], []
        self._raised.clear()
        return done

    def _hold_back(self, step: Step, window: Window | None, scalar: float | None) -> bool:
        pipe = step.pipe
        if Pipe.S in self._held:
            self._break_deadlock("nothing is issued while the scalar unit waits", Pipe.S)
        if pipe is None or pipe is Pipe.S:
            while self._held:
                self._break_deadlock(Note.at(step.op, "issuing stops here, before any set"))
            return False
        while pipe in self._held and len(self._held[pipe][1]) + 1 >= self._queue_depth:
            self._break_deadlock(Note.at(step.op, f"issuing stops here: {pipe}'s queue is full"))
        if pipe in self._held:
            self._held[pipe][1].append((step, window, scalar))
        return pipe in self._held

    def _release(self, flag: Flag) -> None:
        if flag.target in self._held and self._held[flag.target][0].flag == flag:
            wait, behind = self._held.pop(flag.target)
            self.issue(wait)
            for issued in behind:
                self.issue(*issued)

    def _break_deadlock(self, reason: Note | str, pipe: Pipe | None = None) -> None:
        """Reports the oldest wait, and goes on without it."""
        wait, behind = self._held.pop(pipe or next(iter(self._held)))
        others = [
            Note.at(other.op, f"{other.pipe} is held here, waiting for {other.flag}")
            for other, _ in self._held.values()
        ]
        message = f"deadlock: {wait.pipe} waits for flag {wait.flag}, which is never set"
        self._log.add(HazardKind.DEADLOCK, [wait.op], message, reason, *others)
        for issued in behind:
            self.issue(*issued)

    def _report_second_set(self, first: SetFlag, second: SetFlag) -> None:
        self._log.add(
            HazardKind.FLAG_SET_TWICE,
            [second.op, first.op],
            f"flag {second.flag} is set twice with no wait in between",
            Note.at(first.op, "it was set here"),
        )

    def _report_left_set(self, step: SetFlag) -> None:
        message = f"flag {step.flag} is still set when the task ends"
        self._log.add(HazardKind.FLAG_LEFT_SET, [step.op], message, "every set needs a wait")
