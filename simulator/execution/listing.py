"""Lists the steps of a task that computes no values, a straight run of ops at a time.

A run of ops takes the same steps whenever its sizes and its places on chip are the same. So an
iteration of a loop costs a few look-ups, and one more for each of its copies in gm.
"""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple, cast

from xdsl.ir import Operation

from ..state.memory import Mode, OutOfBoundsError, StorageWindow
from ..state.regions import Region
from ..state.steps import CrossFlag, GlobalAccess, Occurrence, Segment, Step, Trace, Work
from .issue import Issued
from .routine import Action, Reader, Registers


class GlobalOperand(NamedTuple):
    """Where the registers have the window of an instruction in gm."""

    tensor: int
    place: Reader


class _Known(NamedTuple):
    segment: Segment
    copies: Sequence[tuple[Work, GlobalOperand]]


class Listing:
    def __init__(self, cores: int) -> None:
        self._programs: list[list[Occurrence]] = [[] for _ in range(cores)]
        self._current = self._programs[0]
        self._segments: dict[Trace, Segment] = {}
        self._accesses: dict[tuple[Work, StorageWindow], GlobalAccess] = {}
        """Those of the running task. Equal ones are one object."""

    def clear(self) -> None:
        for program in self._programs:
            program.clear()
        self._accesses.clear()

    def switch_to(self, core: int) -> None:
        self._current = self._programs[core]

    def issue(
        self, step: Step, window: StorageWindow | None = None, scalar: float | None = None
    ) -> None:
        is_global = type(step) is Work and step.global_mode and window and window.region
        accesses = (self._access(cast(Work, step), window),) if window and is_global else ()
        self._current.append((self._segment((step,)), accesses))

    def straight_run(
        self,
        actions: Sequence[Action],
        read_key: Reader,
        operands: Mapping[Operation, GlobalOperand],
        is_in_bounds: Callable[[], bool],
    ) -> Action:
        """One action for several that only issue steps, and the same steps for the same key."""
        known: dict[tuple[Any, ...], _Known] = {}
        access = self._access

        def learn(registers: Registers) -> None:
            start = len(program := self._current)
            for action in actions:
                action(registers)
            segment = self._segment(tuple(x.steps[0] for x, _ in program[start:]))
            accesses = tuple(access for _, own in program[start:] for access in own)
            program[start:] = [(segment, accesses)]
            if is_in_bounds() and len(accesses) == sum(x.op in operands for x in segment.steps):
                copies = [(x.work, operands[x.work.op]) for x in accesses]
                known[read_key(registers)] = _Known(segment, copies)

        def run(registers: Registers) -> None:
            if (found := known.get(read_key(registers))) is None:
                learn(registers)
                return
            segment, copies = found
            accesses: tuple[GlobalAccess, ...] = ()
            try:
                for work, (tensor, place) in copies:
                    accesses += (access(work, registers[tensor].window(place(registers))),)
            except OutOfBoundsError:
                learn(registers)
            else:
                self._current.append((segment, accesses))

        return run

    def in_order(self) -> list[Occurrence] | None:
        """Of all cores, with every wait after its set. None if there is no such order."""
        if len(self._programs) == 1:
            return self._current
        programs = [deque(program) for program in self._programs]
        merged: list[Occurrence] = []
        raised: Counter[CrossFlag] = Counter()
        while any(programs):
            before = len(merged)
            for program in programs:
                while program:
                    segment = program[0][0]
                    if segment.awaited is not None:
                        if not raised[segment.awaited]:
                            break
                        raised[segment.awaited] -= 1
                    for flag in segment.raised:
                        raised[flag] += 1
                    merged.append(program.popleft())
            if len(merged) == before:
                return None
        return merged

    def traces(self) -> list[Trace]:
        return [tuple(chain.from_iterable([x.steps for x, _ in own])) for own in self._programs]

    def step_by_step(self) -> list[deque[Issued]]:
        windows = {id(access): window for (_, window), access in self._accesses.items()}
        programs = [deque[Issued]() for _ in self._programs]
        for issued, program in zip(programs, self._programs):
            for segment, accesses in program:
                own = {access.work: windows[id(access)] for access in accesses}
                issued += ((step, own.get(cast(Work, step)), None) for step in segment.steps)
        return programs

    def _segment(self, steps: Trace) -> Segment:
        if steps not in self._segments:
            self._segments[steps] = Segment(steps)
        return self._segments[steps]

    def _access(self, work: Work, window: StorageWindow) -> GlobalAccess:
        if (access := self._accesses.get((work, window))) is None:
            region, mode = cast(Region, window.region), cast(Mode, work.global_mode)
            access = GlobalAccess(window.storage, region, mode, work)
            self._accesses[work, window] = access
        return access
