"""What each task of a compiled program does, found with no help from the simulator.

Buffers are put at their addresses in arrays of bytes, so NumPy can say which windows meet.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds
from xdsl.dialects import func
from xdsl.interpreter import Interpreter
from xdsl.ir import Operation

from tilec.lowering import npu
from tilec.lowering.npu.interpreter import NpuFunctions
from tilec.tile_dialect.diagnostics import CompileError, OpError
from tilec.tile_dialect.hardware.units import Pipe, Space
from tilec.tile_dialect.interpreter.reference import interpret, interpreter_functions, window_of
from tilec.tile_dialect.ops.call import CallOp
from tilec.tile_dialect.ops.control import GetDataOp
from tilec.tile_dialect.program import entry_function, written_arguments
from tilec.tile_dialect.types.shaped import Shaped


class Touch:
    """A window that is read, written, or updated by the atomic op that `mode` names."""

    def __init__(self, array, offsets, sizes, mode):
        self.array = array[tuple(slice(max(at, 0), at + n) for at, n in zip(offsets, sizes))]
        self.mode, (self.low, self.high) = mode, byte_bounds(self.array)

    def conflicts(self, other):
        commutes = self.mode == other.mode != "write"
        is_near = self.low < other.high and other.low < self.high
        return is_near and not commutes and np.shares_memory(self.array, other.array)


class Event(NamedTuple):
    op: Operation
    unit: npu.Unit | None
    pipe: Pipe | None
    touches: tuple[Touch, ...] = ()
    written_shape: tuple[int, ...] = ()


@dataclass
class Task:
    declared: list[Touch]
    stops_root: bool = False
    """Whether it is a read by the root."""
    events: list[Event] = field(default_factory=list)
    in_gm: list[Touch] = field(default_factory=list)


def unit_of(op):
    while op is not None and not isinstance(op, npu.CoreOp):
        op = op.parent_op()
    return op and op.unit


def memory_of(buffer):
    """Each vector core of a mixed leaf has a ub of its own."""
    space = Shaped.of(buffer.result).space
    is_second = unit_of(buffer) is npu.Unit.AIV1 or buffer.sub_block == 1
    return space, space is Space.UB and is_second


class Tracer(Interpreter.Listener):
    """Runs a module in program order. Has its `outputs` and its `tasks`."""

    def __init__(self, module, inputs):
        self.tasks, self._task = [], None
        self._memories = defaultdict(lambda: np.full(2**20, 0xFF, np.uint8))
        self._decoded = {}
        function = entry_function(module)
        arguments = [x.copy() if isinstance(x, np.ndarray) else x for x in inputs]
        extensions = [NpuFunctions(), interpreter_functions({npu.BufferOp: self._place})()]
        results = interpret(module, function, arguments, extensions, [self])
        self.outputs = results + [arguments[n] for n in written_arguments(module, function)]

    def _place(self, interpreter, op, args):
        shaped = Shaped.of(op.result)
        raw = self._memories[memory_of(op)][op.address :][: shaped.storage_bytes]
        padded = raw.view(shaped.dtype.numpy).reshape(shaped.padded_shape)
        return (padded[tuple(map(slice, shaped.shape))],)

    def will_interpret_op(self, op, args):
        if isinstance(op, npu.SyncOp):
            self._task.events.append(Event(op, unit_of(op), op.pipe))
        elif isinstance(op, func.ReturnOp):
            self._task = None
        elif isinstance(op, npu.Instruction | CallOp | GetDataOp):
            values = dict(zip(op.operands, args))
            kinds = {CallOp: self._call, GetDataOp: self._scalar_read}
            kinds.get(type(op), self._instruction)(op, lambda xs: [values.get(x, x) for x in xs])

    def _call(self, op, resolved):
        arrays = resolved(op.arguments)
        self._task = Task([])
        for number, writes, offsets, sizes in op.windows:
            array, mode = arrays[number], "write" if writes else "read"
            place = resolved(offsets) or [0] * array.ndim, resolved(sizes) or array.shape
            self._task.declared.append(Touch(array, *place, mode))
        self.tasks.append(self._task)

    def _scalar_read(self, op, resolved):
        (array,), offsets = resolved(op.operands[:1]), resolved(op.parts.offsets[0])
        touch = Touch(array, offsets, [1] * array.ndim, "read")
        if self._task is None:
            self.tasks.append(Task([touch], stops_root=True, in_gm=[touch]))
        else:
            self._task.events.append(Event(op, unit_of(op), Pipe.S, (touch,)))
            self._task.in_gm += [touch] * (not Shaped.of(op.operands[0]).on_chip)

    def _instruction(self, op, resolved):
        if op not in self._decoded:
            self._decoded[op] = op.parts, op.pipe, unit_of(op), op.opcode.merge(op.signature)
        (ins, outs, scratch, _), pipe, unit, atomic = self._decoded[op]
        if 0 in (shape := tuple(resolved(outs[0].sizes))):
            return
        for memref, offsets, sizes in scratch:
            try:
                window_of(*resolved([memref]), resolved(offsets), resolved(sizes))
            except OpError as error:
                raise CompileError.at(op, str(error)) from None
        touches = []
        for group, mode in ((ins, "read"), ((*outs, *scratch), "write")):
            for memref, offsets, sizes in group:
                in_gm = not Shaped.of(memref).on_chip
                kind = atomic if atomic and in_gm and mode == "write" else mode
                touches.append(Touch(*resolved([memref]), resolved(offsets), resolved(sizes), kind))
                self._task.in_gm += touches[-1:] * in_gm
        self._task.events.append(Event(op, unit, pipe, tuple(touches), shape))
