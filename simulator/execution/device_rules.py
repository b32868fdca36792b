"""Holds an instruction to the chip's `DeviceRules`.

A breach is a hazard. A `piecewise` copy breaks no rule, and pays for its pieces in time.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from math import prod

from ...lowering import npu
from ...tile_dialect.diagnostics import format_shape, value_name
from ...tile_dialect.dtypes import BLOCK_BYTES
from ...tile_dialect.hardware.device_rules import in_whole_squares, square
from ...tile_dialect.hardware.units import Space
from ...tile_dialect.ops.reduce import SUM, ReduceOp
from ...tile_dialect.ops.scalar_pipe import ELEMENT_CYCLES
from ...tile_dialect.types.shaped import Shape, Shaped, ceil_div
from ..state.hazard import HazardKind
from ..state.memory import StorageWindow
from ..state.steps import Work
from .machine import Machine

_REMEDY = "with the attribute 'piecewise', the copy is made in pieces that the chip takes"


class RuleCheck:
    def __init__(self, op: npu.Instruction, machine: Machine) -> None:
        self._op, self._name = op, op.opcode.opcode
        self._chip, self._log = machine.chip, machine.log
        self._by_rows: dict[Work, Work] = {}

    def on_chip(
        self, work: Work, windows: Sequence[StorageWindow], read: Shape, write: Shape
    ) -> Work:
        """`windows` are those on chip, and `read` the sizes of the first input's."""
        op = self._op
        misaligned = [
            (x.storage, x.region.start)
            for x in windows
            if x.region and x.region.start % BLOCK_BYTES
            if x.storage.space is Space.UB or not isinstance(op, npu.CopyOp)
        ]
        if misaligned:
            storage, start = misaligned[0]
            message = (
                f"a window of {self._name} starts at byte {start} of {storage.name}, "
                f"which is no multiple of {BLOCK_BYTES}"
            )
            if self._in_pieces(HazardKind.MISALIGNED, message):
                work = replace(work, cycles=work.cycles + prod(write) * ELEMENT_CYCLES)
        if not isinstance(op, npu.CopyOp):
            self._check_row_sum(windows, read)
        elif op.moves_squares:
            self._check_squares()
        elif work.path is not None and windows[0].storage.space is Space.UB:
            rows, most = max(write[:-1], default=1), self._chip.rules.copy_rows
            message = f"{self._name} moves {rows} rows, and {self._chip} takes at most {most}"
            if rows > most and self._in_pieces(HazardKind.BEYOND_LIMIT, message):
                work = self._issued(work, ceil_div(rows, int(most)))
        return work

    def l1_load(self, work: Work, source: StorageWindow) -> Work:
        """The pitch belongs to the tensor, so one step may meet several."""
        region, most = source.region, self._chip.rules.l1_load_pitch
        if region is None or not region.strides:
            return work
        if (pitch := region.strides[0][1] * 8 // source.view.dtype.bits) <= most:
            return work
        if work not in self._by_rows:
            message = (
                f"{self._name} loads rows that lie {pitch} elements apart into l1, "
                f"and {self._chip} takes at most {most}"
            )
            in_pieces = self._in_pieces(HazardKind.BEYOND_LIMIT, message)
            self._by_rows[work] = self._issued(work, region.rows) if in_pieces else work
        return self._by_rows[work]

    def _in_pieces(self, kind: HazardKind, breach: str) -> bool:
        """Whether the op may be cut into pieces that obey the rule. If not, reports the breach."""
        is_copy = isinstance(op := self._op, npu.CopyOp)
        if is_copy and op.is_piecewise:
            return True
        self._log.add(kind, [op], breach, *[_REMEDY] * is_copy)
        return False

    def _issued(self, work: Work, copies: int) -> Work:
        return replace(work, cycles=max(work.cycles, copies * self._chip.gm_issue))

    def _check_squares(self) -> None:
        ins, outs, _, _ = self._op.parts
        for buffer in (ins[0].memref, outs[0].memref):
            shaped = Shaped.of(buffer)
            if (due := in_whole_squares(shaped)) != shaped:
                side = square(shaped.dtype)
                self._log.add(
                    HazardKind.PARTIAL_SQUARE,
                    [self._op],
                    f"{self._name} transposes {shaped.dtype} in squares of {side}x{side}, and "
                    f"{value_name(buffer)} has room for {format_shape(shaped.padded_shape)}",
                    f"make that buffer {format_shape(due.shape)}; its windows can stay",
                )

    def _check_row_sum(self, windows: Sequence[StorageWindow], read: Shape) -> None:
        opcode, sig = self._op.opcode, self._op.signature
        is_sum = issubclass(opcode, ReduceOp) and opcode.reduction is SUM and opcode.along_rows(sig)
        if not (is_sum and self._op.parts.scratch and (scratch := windows[-1].region)):
            return
        row = self._chip.rules.row_sum_scratch(sig.inputs[0].dtype, read[-1])
        if (due := prod(read[:-1]) * row) > scratch.size:
            message = f"{self._name} needs {due} bytes of scratch, and has {scratch.size}"
            self._log.add(HazardKind.BEYOND_LIMIT, [self._op], message)
