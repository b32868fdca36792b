"""Runs a leaf as one task: computes its values, and checks what happens inside its core."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, cast

from xdsl.dialects import func
from xdsl.ir import Operation

from ...lowering import npu
from ...tile_dialect.diagnostics import CompileError, Note, OpError, format_bytes, value_name
from ...tile_dialect.hardware.units import CORE_PIPES, Core, Pipe, Space
from ...tile_dialect.host.lazy import np
from ...tile_dialect.interpreter.budget import Spending
from ...tile_dialect.ops.control import GetDataOp
from ...tile_dialect.ops.scalar_pipe import ELEMENT_CYCLES
from ...tile_dialect.types.indices import Index
from ...tile_dialect.types.scalars import SCALAR_OPS
from ...tile_dialect.types.shaped import Shaped
from ..hazards.clocks import Stamp, Units
from ..hazards.pipe_races import check_global, check_on_chip
from ..hazards.screen import Screen
from ..state.hazard import HazardKind
from ..state.memory import READ, OutOfBoundsError, Storage, StorageWindow
from ..state.steps import (
    Access,
    Barrier,
    GlobalAccess,
    Segment,
    SetFlag,
    Step,
    Trace,
    WaitFlag,
    Work,
)
from .instruction import Instruction
from .issue import Task
from .listing import GlobalOperand, Listing
from .machine import Machine
from .replay import Addressing, Recording, Replay
from .routine import Action, Registers, Routine, located
from .steering import Outputs


@dataclass(frozen=True, eq=False)
class Course:
    """One way through a leaf, shared by all the tasks that take it."""

    traces: Sequence[Trace]
    """One for each core."""
    work: Mapping[Core, float]
    """The cycles of arithmetic on each kind of core."""
    units: Units

    def by_core(self, accesses: Sequence[GlobalAccess]) -> list[Sequence[GlobalAccess]]:
        """Splits the global accesses of a task that took it."""
        if not (units := self.units):
            return [accesses]
        return [[x for x in accesses if units[x.work.op] is unit] for unit in npu.Unit]


class Leaf(Routine):
    def __init__(
        self, function: func.FuncOp, machine: Machine, outputs: Outputs, units: Units | None = None
    ) -> None:
        self.peak_bytes: Counter[Space] = Counter()
        self._used: Counter[Storage] = Counter()
        self._units = units or {}
        cores, needed = len(npu.Unit) if units else 1, machine.slice(function, outputs)
        only_times = machine.reuses and needed is not None and not needed.instructions
        self._task = Task(cores, machine.chip.queue_depth, machine.log)
        self._listing = Listing(cores) if only_times else None
        self._issue = (self._listing or self._task.issuers[0]).issue
        self._screen = Screen(self._units, machine.log)
        self._instructions: dict[Operation, Instruction] = {}
        self._cores: dict[Core, Operation] = {}
        self._synchronised: list[tuple[Pipe, Operation]] = []
        self._scalar_reads: dict[tuple[Operation, StorageWindow | None], Work] = {}
        self._checked: dict[Trace, tuple[Course, list[Stamp]]] = {}
        self._screened: dict[tuple[Segment, ...], Course] = {}
        self._recordings: dict[Hashable, tuple[Course, Recording, Spending]] = {}
        self._is_in_bounds = True
        super().__init__(function, machine, outputs)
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
        before = machine.budget.spent
        course, accesses = self._run(arguments)
        if not self._is_in_bounds:
            return course, accesses
        recording = Recording(self._addressing, arguments, accesses, course.by_core(accesses))
        self._recordings[key] = course, recording, machine.budget.spent.plus(before, -1)
        return course, recording.replay(arguments) or accesses

    def _run(self, arguments: Sequence[Any]) -> tuple[Course, list[GlobalAccess]]:
        for storage, end in self._used.items():
            self.machine.poison(storage, end)
        self._is_in_bounds = True
        if self._listing is not None:
            self._listing.clear()
        self.call(arguments)
        if self._listing is not None:
            if (clean := self._if_clean(self._listing)) is not None:
                return clean
            self._task.interleave(self._listing.step_by_step())
        trace, accesses = self._task.finish()
        units, log = self._units, self.machine.log
        if (checked := self._checked.get(trace)) is None:
            traces = [tuple(x for x in trace if units[x.op] is u) for u in npu.Unit if units]
            stamps = check_on_chip(trace, units, log)
            checked = self._checked[trace] = self._course(traces or [trace]), stamps
        check_global(accesses, checked[1], log)
        return checked[0], accesses

    def _if_clean(self, listing: Listing) -> tuple[Course, list[GlobalAccess]] | None:
        """The task that was just listed, if the screen passes it."""
        if (program := listing.in_order()) is None:
            return None
        accesses = [access for _, own in program for access in own]
        if not self._screen.passes(program, accesses):
            return None
        segments = tuple(segment for segment, _ in program)
        if (course := self._screened.get(segments)) is None:
            course = self._screened[segments] = self._course(listing.traces())
        return course, accesses

    def _course(self, traces: Sequence[Trace]) -> Course:
        first, *others = (sum(x.arithmetic for x in own if type(x) is Work) for own in traces)
        work = {self.core: first} if self.core else {}
        return Course(traces, {**work, Core.AIV: sum(others)} if others else work, self._units)

    def sequence(self, actions: Sequence[tuple[Operation, Action]]) -> list[Action]:
        """A listing takes a straight run of ops at once, after the scalars among them."""
        if (listing := self._listing) is None:
            return super().sequence(actions)
        ordered: list[Action] = []
        run: dict[Operation, Action] = {}

        def end_run() -> None:
            if run:
                ordered.append(self._straight_run(listing, dict(run)))
                run.clear()

        for op, action in actions:
            issues = op in self._instructions or isinstance(op, npu.SyncOp)
            if isinstance(op, npu.WaitCrossFlagOp) or not (issues or type(op) in SCALAR_OPS):
                end_run()
            if issues:
                run[op] = action
            else:
                ordered.append(action)
        end_run()
        return ordered

    def _straight_run(self, listing: Listing, run: Mapping[Operation, Action]) -> Action:
        key: list[Index] = []
        operands: dict[Operation, GlobalOperand] = {}
        for op in filter(self._instructions.__contains__, run):
            key += (instruction := self._instructions[op]).key
            if (x := instruction.global_operand) is not None:
                operands[op] = GlobalOperand(
                    self.slot(x.memref), self.reader((*x.offsets, *x.sizes))
                )
                key += [x.memref] if instruction.at_pitch else []
        varying = self.reader(x for x in dict.fromkeys(key) if not self.is_preset(x))
        return listing.straight_run(
            list(run.values()), varying, operands, lambda: self._is_in_bounds
        )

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
        instruction = self._instructions[op] = Instruction(op, self.machine, computes=computes)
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
