"""Runs a leaf as one task: computes its values, and checks what happens inside its core."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar, cast

from xdsl.dialects import func, scf
from xdsl.ir import Operation

from ...lowering import npu
from ...tile_dialect.diagnostics import CompileError, Note, OpError, format_bytes, value_name
from ...tile_dialect.hardware.units import CORE_PIPES, Core, Pipe, Space
from ...tile_dialect.host.lazy import np
from ...tile_dialect.interpreter.budget import Spending
from ...tile_dialect.ops.control import GetDataOp
from ...tile_dialect.ops.scalar_pipe import ELEMENT_CYCLES
from ...tile_dialect.types.shaped import Shaped
from ..hazards.clocks import Stamp
from ..hazards.pipe_races import KEPT_ITERATIONS, check_global, check_on_chip
from ..state.hazard import HazardKind
from ..state.memory import READ, OutOfBoundsError, Storage, StorageWindow
from ..state.steps import Access, Barrier, GlobalAccess, SetFlag, Step, Trace, WaitFlag, Work
from .instruction import Instruction
from .issue import Task
from .machine import Machine
from .replay import Addressing, Recording, Replay
from .routine import Action, Registers, Routine, located
from .steering import Outputs

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Course:
    """One way through a leaf, shared by all the tasks that take it."""

    traces: Sequence[Trace]
    """One for each core."""
    global_stamps: Sequence[Stamp]
    work: Mapping[Core, float]
    """The cycles of arithmetic on each kind of core."""

    def by_core(self, accesses: Sequence[T]) -> list[Sequence[T]]:
        """Splits the global accesses of a task that took it."""
        if len(self.traces) == 1:
            return [accesses]
        stamped = list(zip(accesses, self.global_stamps))
        return [[x for x, stamp in stamped if stamp.unit is unit] for unit in npu.Unit]


class Leaf(Routine):
    def __init__(
        self, function: func.FuncOp, machine: Machine, outputs: Outputs, cores: int = 1
    ) -> None:
        self.peak_bytes: Counter[Space] = Counter()
        self._used: Counter[Storage] = Counter()
        self._task = Task(cores, machine.chip.queue_depth, machine.log)
        self._issue = self._task.issuers[0].issue
        self._cores: dict[Core, Operation] = {}
        self._synchronised: list[tuple[Pipe, Operation]] = []
        self._scalar_reads: dict[tuple[Operation, StorageWindow | None], Work] = {}
        self._courses: dict[Trace, Course] = {}
        self._repeats: list[slice] = []
        """The iterations of the running task that are just like those around them."""
        self._recordings: dict[Hashable, tuple[Course, Recording, Spending]] = {}
        self._is_in_bounds = True
        super().__init__(function, machine, outputs)
        only_times = machine.reuses and self.slice is not None and not self.slice.instructions
        self._addressing = Addressing.of(function) if only_times else None
        self.core = self._choose_core()
        """None for a leaf that has nothing for a core to do."""

    def run(self, arguments: Sequence[Any]) -> tuple[Course, list[GlobalAccess] | Replay]:
        if self._addressing is None:
            return self._run(arguments)
        machine, key = self.machine, self._addressing.key(arguments)
        if key in self._recordings:
            course, recording, cost = self._recordings[key]
            if (replay := recording.replay(arguments)) is None:
                return self._run(arguments)
            machine.saved = machine.saved.plus(cost)
            return course, replay
        self._is_in_bounds, before = True, machine.budget.spent
        course, accesses = self._run(arguments)
        if not self._is_in_bounds:
            return course, accesses
        recording = Recording(self._addressing, arguments, accesses, course.by_core)
        self._recordings[key] = course, recording, machine.budget.spent.plus(before, -1)
        return course, recording.replay(arguments) or accesses

    def _run(self, arguments: Sequence[Any]) -> tuple[Course, list[GlobalAccess]]:
        for storage, end in self._used.items():
            self.machine.poison(storage, end)
        self._repeats.clear()
        self.call(arguments)
        trace, accesses = self._task.finish()
        if (course := self._courses.get(trace)) is None:
            course = self._courses[trace] = self._course(trace)
        check_global(accesses, course.global_stamps, self.machine.log)
        return course, accesses

    def _course(self, trace: Trace) -> Course:
        work = {self.core: arithmetic_of(trace)} if self.core else {}
        return Course([trace], check_on_chip(trace, {}, self.machine.log, self._repeats), work)

    def iterations(self, loop: scf.ForOp, start: int, end: int, step: int) -> Iterable[int]:
        indices = super().iterations(loop, start, end, step)
        is_long = end - start > KEPT_ITERATIONS * step
        return self._noting_repeats(indices) if is_long and self._addressing else indices

    def _noting_repeats(self, indices: Iterable[int]) -> Iterator[int]:
        steps, previous, alike = self._task.steps, list[Step](), 0
        for index in indices:
            start = len(steps)
            yield index
            body = steps[start:]
            previous, alike = body, alike + 1 if body == previous else 1
            if alike > KEPT_ITERATIONS:
                self._repeats.append(slice(start - len(body), start))

    def report_out_of_bounds(self, op: Operation, name: str, error: OutOfBoundsError) -> None:
        self._is_in_bounds = False
        super().report_out_of_bounds(op, name, error)

    def decode(self, op: Operation) -> Action | None:
        match op:
            case npu.BufferOp():
                return self._place_buffer(op)
            case npu.PrintOp():
                return self._decode_print(op)
            case npu.Instruction():
                return self._decode_instruction(op)
            case npu.SetFlagOp():
                flag = op.flag
                return self._decode_sync(SetFlag(op, flag.source, flag), flag[:2])
            case npu.WaitFlagOp():
                flag = op.flag
                return self._decode_sync(WaitFlag(op, flag.target, flag, op.unit_flag), flag[:2])
            case npu.BarrierOp():
                pipe = op.pipe
                return self._decode_sync(Barrier(op, pipe), [pipe] if pipe else [])
            case npu.CrossFlagOp():
                raise OpError("stands only in an npu.core")
            case GetDataOp():
                self._claim_cores(op, [Shaped.of(op.operands[0]).space or Space.GM])
                return super().decode(op)
            case _:
                return super().decode(op)

    def read_element(self, op: Operation, window: StorageWindow) -> None:
        is_global = window.storage.space is Space.GM
        key = op, None if is_global else window
        if key not in self._scalar_reads:
            work = Work(op, op.name.partition(".")[2], Pipe.S, ELEMENT_CYCLES, (), in_order=True)
            if is_global:
                work.global_mode = READ
                work.cycles = self.machine.chip.paths[Space.GM, Space.UB].latency
            elif window.region is not None:
                work.accesses = (Access(window.storage, window.region, READ),)
                work.buffers = (window.view,)
            self._scalar_reads[key] = work
        self._issue(self._scalar_reads[key], window)

    def _place_buffer(self, op: npu.BufferOp) -> None:
        shaped, address, chip = Shaped.of(op.result), op.address, self.machine.chip
        space, name = cast(Space, shaped.space), value_name(op.result)
        if address is None:
            raise OpError("has no address; npu-plan-memory gives it one")
        if space not in chip.memories:
            raise OpError(f"{chip} has no {space}")
        memory, end = chip.memories[space], address + shaped.storage_bytes
        if address < 0 or end > memory.addressable:
            message = (
                f"{name} takes bytes {address} to {end} of {space}, "
                f"and {chip} has {format_bytes(memory.addressable)}"
            )
            self.machine.log.add(HazardKind.OUT_OF_BOUNDS, [op], message)
        if address % memory.alignment:
            message = f"{name} is at {address}, and {space} needs a multiple of {memory.alignment}"
            self.machine.log.add(HazardKind.MISALIGNED, [op], message)
        self.peak_bytes[space] = max(self.peak_bytes[space], end)
        storage = self._memory_of(op, space)
        self._used[storage] = max(self._used[storage], end)
        has_values = self.slice is None or bool(self.slice.instructions)
        view = self.machine.buffer(storage, address, op.results[0], has_values=has_values)
        self.preset(op.result, view)

    def _memory_of(self, op: npu.BufferOp, space: Space) -> Storage:
        return self.machine.memory(space, None)

    def _decode_sync(self, step: Step, pipes: Sequence[Pipe]) -> Action:
        self._synchronised += [(pipe, step.op) for pipe in pipes]
        issue = self._issue
        return lambda registers: issue(step)

    def _decode_instruction(self, op: npu.Instruction) -> Action:
        computes = self.slice is None or op in self.slice.instructions
        instruction = Instruction(op, self.machine, computes=computes)
        self._claim_cores(op, instruction.spaces)
        step_for, key = cache(instruction.step), self.reader(instruction.key)
        issue = self._issue
        scalar = self.slot(instruction.scalars[0]) if instruction.scalars else None
        operand = instruction.global_operand
        tensor = operand and self.slot(operand.memref)
        place = self.reader((*operand.offsets, *operand.sizes) if operand else ())

        def run(registers: Registers) -> None:
            try:
                if (step := step_for(key(registers))) is None:
                    return
                window = None if tensor is None else registers[tensor].window(place(registers))
                if instruction.at_pitch and window is not None:
                    step = instruction.at_pitch(step, window)
            except OutOfBoundsError as error:
                self.report_out_of_bounds(op, instruction.name, error)
            except OpError as error:
                raise located(op, error) from None
            else:
                issue(step, window, None if scalar is None else registers[scalar])

        return run

    def _decode_print(self, op: npu.PrintOp) -> Action:
        sig, (ins, _, _, scalars) = op.signature, op.parts
        self._claim_cores(op, [x.space or Space.GM for x in sig.inputs])
        self._synchronised.append((Pipe.S, op))
        places = [(self.slot(x.memref), self.reader((*x.offsets, *x.sizes))) for x in ins]
        condition = self.reader(scalars)

        def run(registers: Registers) -> None:
            try:
                windows = [registers[view].window(place(registers)) for view, place in places]
                for window in windows:
                    self.read_element(op, window)
                if self.machine.values:
                    used = sig.with_scalar(*condition(registers)) if scalars else sig
                    op.opcode.execute(used, [np.asarray(window.array) for window in windows], [])
            except OutOfBoundsError as error:
                self.report_out_of_bounds(op, "print", error)
            except OpError as error:
                raise located(op, error) from None

        return run

    def _claim_cores(self, op: Operation, spaces: Sequence[Space]) -> None:
        for core in filter(None, (space.core for space in spaces)):
            self._cores.setdefault(core, op)
        if len(self._cores) > 1:
            raise CompileError.at(
                op,
                "a leaf runs on one core, and this one needs both kinds",
                *(Note.at(first, f"this needs an {core}") for core, first in self._cores.items()),
            )

    def _choose_core(self) -> Core | None:
        core = next(iter(self._cores), None)
        if core is None and self._synchronised:
            fits = all(pipe in CORE_PIPES[Core.AIV] for pipe, _ in self._synchronised)
            core = Core.AIV if fits else Core.AIC
        for pipe, op in self._synchronised:
            if core is not None and pipe not in CORE_PIPES[core]:
                message = f"this leaf runs on an {core}, which has no pipe {pipe}"
                self.machine.log.add(HazardKind.MISSING_PIPE, [op], message)
        return core


def arithmetic_of(trace: Trace) -> float:
    return sum(step.arithmetic for step in trace if type(step) is Work)
