"""What all parts of one run share: the chip, its memories, and the hazards found so far."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import OpResult

from ...lowering.npu import Unit
from ...tile_dialect.chips import Chip
from ...tile_dialect.diagnostics import OpError, format_bytes, value_name
from ...tile_dialect.dtypes import POISON_BYTE, DType
from ...tile_dialect.hardware.units import Space
from ...tile_dialect.host.lazy import Array, np
from ...tile_dialect.interpreter.budget import Budget, Spending
from ...tile_dialect.program import ring_number
from ...tile_dialect.types.recast import reinterpreted
from ...tile_dialect.types.shaped import Shape, Shaped
from ..state.hazard import HazardLog
from ..state.memory import Storage, View
from .record_size import record_size
from .stand_ins import StandIns
from .steering import Outputs, Slice, Steering


class Machine:
    """Tasks compute one at a time, so one set of on-chip memories serves them all."""

    def __init__(
        self,
        module: ModuleOp,
        chip: Chip,
        values: bool,
        arguments: Sequence[Sequence[Any]] = (),
        *,
        record: bool = False,
    ) -> None:
        self.chip = chip
        self.values = values
        self._steering = None if values else Steering(module)
        self.stand_ins = StandIns()
        self.reuses = not values and not record
        """Whether tasks and kernels that repeat take over the results of earlier ones."""
        record_of = partial(record_size, has_timeline=record)
        self.budget = Budget(arguments, record_of, runs_every_task=not self.reuses)
        self.saved = Spending()
        """What the replayed tasks would have spent."""
        self.log = HazardLog()
        self.allocations: list[Storage] = []
        self._on_chip: dict[tuple[Space, Unit | None], Storage] = {}
        self._bytes: dict[Storage, Array] = {}

    def slice(self, function: func.FuncOp, outputs: Outputs = frozenset()) -> Slice | None:
        """The part of a function that the run computes. None if that is all of it."""
        return self._steering and self._steering.slice(function, outputs)

    def allocate(self, value: OpResult, shape: Shape, *, steers: bool = False) -> View:
        """Unwritten global memory for a memref."""
        shaped = Shaped.of(value)._replace(shape=shape)
        if min(shape, default=0) < 0:
            raise OpError(f"a size is negative: {list(shape)}")
        self.require_room(shaped)
        array = self.budget.unwritten(value.op, shaped.dtype, shape) if self.values else None
        if steers:
            # It may be a small part of a large workspace. No page is real until it is touched.
            array = np.zeros(shape, shaped.dtype.numpy)
        view = View.of_tensor(value_name(value), shaped, array, is_argument=False)
        view.storage.ring = ring_number(value)
        self.allocations.append(view.storage)
        return view

    def require_room(self, shaped: Shaped) -> None:
        if shaped.storage_bytes > (room := self.chip.memories[Space.GM].size):
            raise OpError(f"{shaped} is more than the {format_bytes(room)} of gm on {self.chip}")

    def memory(self, space: Space, unit: Unit | None) -> Storage:
        """`unit` tells apart the two vector cores of a mixed task."""
        if (space, unit) not in self._on_chip:
            name, size = f"{unit}'s {space}" if unit else str(space), self.chip.memories[space].size
            storage = self._on_chip[space, unit] = Storage(name, space, size)
            self._bytes[storage] = np.zeros(size, np.uint8)
        return self._on_chip[space, unit]

    def buffer(self, storage: Storage, address: int, value: OpResult, *, has_values: bool) -> View:
        """A buffer at its address. One that is off the end of its memory gets bytes of its own."""
        shaped, array = Shaped.of(value), None
        if has_values and 0 <= address <= storage.size - shaped.storage_bytes:
            raw = self._bytes[storage][address : address + shaped.storage_bytes]
            array = reinterpreted(raw, DType.U8, shaped.dtype, shaped.padded_shape)
        elif has_values:
            array = self.budget.unwritten(value.op, shaped.dtype, shaped.shape)
        return View.at(storage, address, shaped, array)

    def poison(self, storage: Storage, end: int) -> None:
        if self.values:
            self._bytes[storage][:end] = POISON_BYTE
