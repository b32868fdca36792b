"""Turns an `npu` instruction and the run-time values of its windows into a step."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any, cast

from ...lowering import npu
from ...tile_dialect.diagnostics import OpError, Position
from ...tile_dialect.dtypes import BLOCK_BYTES
from ...tile_dialect.hardware.units import Space
from ...tile_dialect.host.lazy import Array
from ...tile_dialect.ops.broadcast import ExpandOp
from ...tile_dialect.ops.matmul import MatmulOp, result_fractals
from ...tile_dialect.ops.reduce import cycles_by_blocks
from ...tile_dialect.ops.transfer import RING, TransferOp
from ...tile_dialect.ops.vector import VectorOp
from ...tile_dialect.types.indices import Index
from ...tile_dialect.types.recast import Memory, on_arrays
from ...tile_dialect.types.shaped import Shape, Shaped
from ..state.hazard import HazardKind
from ..state.memory import READ, WRITE, Mode, OutOfBoundsError, StorageWindow, View
from ..state.regions import Region
from ..state.steps import Access, Work
from .device_rules import RuleCheck
from .machine import Machine
from .routine import located


class Instruction:
    """What is known of an instruction before it runs. Operands are ins, outs, then scratch."""

    def __init__(self, op: npu.Instruction, machine: Machine, *, computes: bool) -> None:
        self._op, self._machine, self._computes = op, machine, computes
        self._opcode, self._sig = op.opcode, op.signature
        direct = self._sig._replace(options={**self._sig.options, RING.name: False})
        self._opcode.check_chip(direct, machine.chip)
        self.name = self._opcode.opcode
        self.pipe = self._opcode.pipe(self._sig)
        ins, outs, scratch, self.scalars = op.parts
        self._operands = operands = (*ins, *outs, *scratch)
        self._ins = range(len(ins))
        self._outs = range(len(ins), len(ins) + len(outs))
        self._scratch = range(self._outs.stop, len(operands))
        self.spaces = [cast(Space, Shaped.of(operand.memref).space) for operand in operands]
        if self.spaces.count(Space.GM) > 1 or not outs:
            raise OpError("an instruction needs an output, and takes at most one memref in gm")
        self._global = self.spaces.index(Space.GM) if Space.GM in self.spaces else None
        self.global_operand = None if self._global is None else operands[self._global]
        self._rules = RuleCheck(op, machine)
        loads_matrix = isinstance(op, npu.CopyOp) and op.loads_matrix
        self.at_pitch = self._rules.l1_load if loads_matrix else None
        """Gives the step anew once its window in global memory is known, if that matters."""

    @property
    def key(self) -> list[Index]:
        """The values that decide its step: all but where it goes in global memory."""
        return [
            entry
            for number, (memref, offsets, sizes) in enumerate(self._operands)
            for entry in (sizes if number == self._global else (memref, *offsets, *sizes))
        ]

    def step(self, key: Sequence[Any]) -> Work | None:
        """None if it does nothing. Raises `OutOfBoundsError`."""
        entries = iter(key)
        places: list[tuple[View | None, Shape, Shape]] = []
        for number, operand in enumerate(self._operands):
            rank, on_chip = len(operand.sizes), number != self._global
            view = next(entries) if on_chip else None
            offsets = tuple(islice(entries, rank * on_chip))
            places.append((view, offsets, tuple(islice(entries, rank))))
        reads, write = [places[number][2] for number in self._ins], places[self._outs[0]][2]
        if min(write) < 0:
            raise OutOfBoundsError(f"a size is negative: {list(write)}")
        if 0 in write:
            return None
        windows = [view and view.window(offsets + sizes) for view, offsets, sizes in places]
        self._check_overlap(windows)
        work, on_chip = self._work(windows, reads, write), [x for x in windows if x is not None]
        return self._rules.on_chip(work, on_chip, reads[0] if reads else (), write)

    def _work(
        self, windows: Sequence[StorageWindow | None], reads: list[Shape], write: Shape
    ) -> Work:
        opcode, sig, chip = self._opcode, self._sig, self._machine.chip
        merge = opcode.merge(sig)
        read = (*self._ins, *self._outs) if merge else self._ins
        work = Work(
            self._op,
            self.name,
            self.pipe,
            opcode.cycles(sig, chip, reads, write),
            _accesses(windows, read, READ) + _accesses(windows, self._outs, WRITE),
            in_order=self.pipe in chip.ordered_pipes,
            scratch=_accesses(windows, self._scratch, WRITE),
            buffers=tuple(x.view for x in _on_chip(windows, (*read, *self._outs, *self._scratch))),
        )
        if issubclass(opcode, VectorOp | MatmulOp):
            work.arithmetic = opcode.work(sig, chip, reads, write)
        if isinstance(self._op, npu.VectorInstructionOp) and self._op.is_by_blocks:
            work.cycles = cycles_by_blocks(sig.inputs[0], reads[0], chip)
            work.arithmetic = min(work.arithmetic, work.cycles)
        if issubclass(opcode, MatmulOp):
            work.in_order |= result_fractals(write) >= chip.overlapping_matmul_fractals
        if issubclass(opcode, TransferOp) and self._global is not None:
            if self._global in self._ins and 0 in reads[self._global]:
                raise OpError("an empty window cannot fill one that is not empty")
            work.global_mode = READ if self._global in self._ins else merge or WRITE
            work.path = chip.paths[opcode.path(sig)]
        if self._computes:
            work.execute = self._executor(windows)
        return work

    def _executor(
        self, windows: Sequence[StorageWindow | None]
    ) -> Callable[[StorageWindow | None, float | None], None]:
        op, sig, run, place = self._op, self._sig, self._opcode.execute, self._global
        arrays = cast(list[Memory], [window and window.array for window in windows])
        ins, outs = self._ins.stop, self._outs.stop
        makes_up = isinstance(op, npu.CubeOp) and not self._machine.values
        clobbered = [
            (arrays[number], Shaped.of(self._operands[number].memref).dtype.poisoned(()))
            for number in self._scratch
        ]

        def execute(window: StorageWindow | None, scalar: float | None) -> None:
            if place is not None and window is not None:
                arrays[place] = cast(Memory, window.array)
            try:
                used = sig if scalar is None else sig.with_scalar(scalar)
                on_arrays(run, used, arrays[:ins], arrays[ins:outs])
            except OpError as error:
                raise located(op, error) from None
            if makes_up:
                # The factors were never loaded, and are zero.
                product, dtype = cast(Array, arrays[ins]), sig.results[0].dtype
                subject = f"the product at {Position.of(op)}"
                product[...] += self._machine.stand_ins.draw(subject, dtype, product.shape)
            for array, poison in clobbered:
                array[...] = poison

        return execute

    def _check_overlap(self, windows: Sequence[StorageWindow | None]) -> None:
        """The hardware reads and writes piece by piece, so in place only an exact match is safe."""
        opcode = self._opcode
        in_place = opcode.elementwise or issubclass(opcode, TransferOp)
        for later in (*self._outs, *self._scratch):
            for earlier in range(later):
                pair = _accesses(windows, (earlier, later), WRITE)
                if len(pair) < 2 or pair[0].storage is not pair[1].storage:
                    continue
                a, b = pair[0].region, pair[1].region
                allowed = in_place or earlier == opcode.reuses_input
                is_safe = (allowed and a.same_bytes(b)) or (
                    opcode is ExpandOp and _fills_own_blocks(windows[earlier], windows[later])
                )
                if a.overlaps(b) and not (is_safe and earlier in self._ins and later in self._outs):
                    self._machine.log.add(
                        HazardKind.OVERLAP,
                        [self._op],
                        f"the {'output' if later in self._outs else 'scratch'} of {self.name} "
                        f"overlaps its operand {earlier} from byte {max(a.start, b.start)} "
                        f"of {pair[0].storage.name}",
                    )


def _accesses(
    windows: Sequence[StorageWindow | None], numbers: Sequence[int], mode: Mode
) -> tuple[Access, ...]:
    chosen = _on_chip(windows, numbers)
    return tuple(Access(x.storage, cast(Region, x.region), mode) for x in chosen)


def _on_chip(
    windows: Sequence[StorageWindow | None], numbers: Sequence[int]
) -> list[StorageWindow]:
    return [x for number in numbers if (x := windows[number]) and x.region is not None]


def _fills_own_blocks(source: StorageWindow | None, target: StorageWindow | None) -> bool:
    """Whether each row is one block, the same in both. A block is read before it is written."""
    if not (source and source.region and target and target.region):
        return False
    a, b, frame = source.region, target.region, source.view.frame
    is_same = frame == target.view.frame and a.start == b.start and b.end - a.end < BLOCK_BYTES
    return is_same and frame.shape[-1] == BLOCK_BYTES
