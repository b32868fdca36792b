"""Runs a mixed leaf as one task on a cube core and its two vector cores.

Each core's program first lists its steps. Those then take effect as the flags allow, which is when
values are computed. So no program's course may depend on what the task computes.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from typing import Any

from xdsl.dialects import func
from xdsl.ir import Operation

from ...lowering import npu
from ...lowering.npu import Unit
from ...tile_dialect.chips import Chip
from ...tile_dialect.diagnostics import CompileError, Note, OpError, value_name
from ...tile_dialect.hardware.units import CORE_PIPES, Core, Pipe, Space
from ...tile_dialect.ops.sync import sub_blocks_of
from ...tile_dialect.types.shaped import Shaped
from ..state.hazard import HazardKind
from ..state.memory import READ, Storage, StorageWindow
from ..state.steps import CrossFlag, GlobalAccess, SetCrossFlag, Step, WaitCrossFlag
from .issue import Issued
from .leaf import Course, Leaf
from .machine import Machine
from .routine import Action, Registers
from .steering import Outputs

_NUMBERS = {unit: number for number, unit in enumerate(Unit)}


class MixedLeaf(Leaf):
    def __init__(self, function: func.FuncOp, machine: Machine, outputs: Outputs) -> None:
        programs = npu.programs_of(function)
        if not machine.chip.joins_cores:
            _require_paired_flags(programs, machine.chip)
        units = {op: program.unit for program in programs for op in program.walk()}
        self._programs = {unit: deque[Issued]() for unit in Unit}
        super().__init__(function, machine, outputs, units)

    def call(self, arguments: Sequence[Any]) -> tuple[Any, ...]:
        results = super().call(arguments)
        self._task.interleave(list(self._programs.values()))
        return results

    def _run(self, arguments: Sequence[Any]) -> tuple[Course, list[GlobalAccess]]:
        course, accesses = super()._run(arguments)
        _require_settled_scalars(accesses)
        return course, accesses

    def decode(self, op: Operation) -> Action | None:
        match op:
            case npu.CoreOp():
                return self._decode_program(op)
            case npu.CrossFlagOp():
                return self._decode_cross_flag(op)
            case npu.Instruction():
                self._check_buffers(op)
                return super().decode(op)
            case _:
                return super().decode(op)

    def read_element(self, op: Operation, window: StorageWindow) -> None:
        if window.storage.space is not Space.GM:
            raise OpError("the scalar units of a mixed leaf cannot read a tile")
        super().read_element(op, window)

    def _decode_program(self, op: npu.CoreOp) -> Action:
        if (listing := self._listing) is not None:
            listed, core = self._decode_block(op.body), _NUMBERS[op.unit]

            def run_listed(registers: Registers) -> None:
                listing.switch_to(core)
                listed(registers, ())

            return run_listed
        append = self._programs[op.unit].append

        def issue(
            step: Step, window: StorageWindow | None = None, scalar: float | None = None
        ) -> None:
            append((step, window, scalar))

        self._issue = issue
        body = self._decode_block(op.body)

        def run(registers: Registers) -> None:
            self._issue = issue
            body(registers, ())

        return run

    def _decode_cross_flag(self, op: npu.CrossFlagOp) -> Action:
        flag, (unit, pipe) = op.flag, op.place
        if unit is not self._units[op]:
            raise OpError(f"belongs in the program of {unit}, not of {self._units[op]}")
        kind = SetCrossFlag if isinstance(op, npu.SetCrossFlagOp) else WaitCrossFlag
        counter = CrossFlag(_NUMBERS[flag.source], _NUMBERS[flag.target], flag.event)
        return self._decode_sync(kind(op, pipe, counter), [])

    def _vector_core(self, buffer: npu.BufferOp) -> Unit:
        unit = self._units.get(buffer, Unit.AIC)
        return Unit.vector(buffer.sub_block) if unit is Unit.AIC else unit

    def _memory_of(self, op: npu.BufferOp, space: Space) -> Storage:
        return self.machine.memory(space, self._vector_core(op) if space.core is Core.AIV else None)

    def _check_buffers(self, op: npu.Instruction) -> None:
        unit, (ins, outs, scratch, _) = self._units[op], op.parts
        if op.core not in (None, unit.core):
            raise OpError(f"needs an {op.core}, and stands in the program of {unit}")
        buffers = [
            buffer
            for memref, _, _ in (*ins, *outs, *scratch)
            if isinstance(buffer := memref.owner, npu.BufferOp)
            and (space := Shaped.of(memref).space)
            and space.core is Core.AIV
        ]
        if unit is Unit.AIC:
            due = list(map(Unit.vector, sub_blocks_of(op.signature)))
            if len({buffer.address for buffer in buffers}) > 1:
                raise OpError("its two halves must have one address, each in its own core's ub")
        else:
            due = [unit] * len(buffers)
        for buffer, owner in zip(buffers, due):
            if (found := self._vector_core(buffer)) is not owner:
                raise OpError(f"{value_name(buffer.result)} is on {found}, and must be on {owner}")

    def _claim_cores(self, op: Operation, spaces: Sequence[Space]) -> None:
        """The task has all three."""

    def _choose_core(self) -> Core:
        for pipe, op in self._synchronised:
            if pipe not in CORE_PIPES[self._units[op].core]:
                message = f"this runs on {self._units[op]}, which has no pipe {pipe}"
                self.machine.log.add(HazardKind.MISSING_PIPE, [op], message)
        return Core.AIC


def _require_paired_flags(programs: Sequence[npu.CoreOp], chip: Chip) -> None:
    """The rules of 2201, whose cube core has one instruction for both of its vector cores."""
    for program in programs:
        flags = (op for op in program.walk() if isinstance(op, npu.CrossFlagOp))
        for op in flags:
            if op.flag.target_pipe is not Pipe.S:
                message = f"on {chip} a wait for another core holds the scalar unit"
                raise CompileError.at(op, f"{op.name}: {message}", "make S its target pipe")
            if program.unit is Unit.AIC and not npu.are_pair(op, next(flags, None)):
                message = f"on {chip} a cube core cannot address one vector core alone"
                advice = "write it for AIV0, and straight after that for AIV1"
                raise CompileError.at(op, f"{op.name}: {message}", advice)


def _require_settled_scalars(accesses: Sequence[GlobalAccess]) -> None:
    reads = [access for access in accesses if access.work.pipe is Pipe.S]
    writes = [access for access in accesses if reads and access.mode != READ]
    for storage, region, _, work in reads:
        for write in writes:
            if write.storage is storage and write.region.overlaps(region):
                message = "the scalar units of a mixed leaf cannot read what their task writes"
                raise CompileError.at(
                    work.op, message, Note.at(write.work.op, "it is written here")
                )
