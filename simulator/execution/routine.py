"""Decodes a function once into closures over a list of registers.

This is what roots and leaves have in common: scalars, control flow, and memrefs in global memory.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from operator import itemgetter
from typing import Any, cast

from xdsl.dialects import cf, func, memref, scf
from xdsl.ir import Block, Operation, Region, SSAValue

from ...tile_dialect.diagnostics import CompileError, OpError, Position
from ...tile_dialect.host.lazy import np
from ...tile_dialect.ops.base import TileOp
from ...tile_dialect.ops.control import GetDataOp, NopOp
from ...tile_dialect.ops.opcode import Opcode, Placement
from ...tile_dialect.ops.shmem import ShmemGetOp
from ...tile_dialect.ops.view import ReinterpretOp
from ...tile_dialect.types.indices import Index, IndexMath
from ...tile_dialect.types.scalars import SCALAR_OPS, scalar_function
from ...tile_dialect.types.shaped import Shape, Shaped, is_memref, is_tensor
from ..state.hazard import HazardKind
from ..state.memory import OutOfBoundsError, StorageWindow, View
from .machine import Machine
from .stand_ins import MOST_ITERATIONS
from .steering import Outputs

Registers = list[Any]
Action = Callable[[Registers], None]
Reader = Callable[[Registers], tuple[Any, ...]]

_SCALAR_OPS = frozenset(SCALAR_OPS)
_UNKNOWN = 1
"""For a scalar that steers nothing, in a run without values. Any arithmetic takes it."""


def located(op: Operation, error: Exception) -> CompileError:
    # A peer's alias has the line of the transfer that it came from, which may be no get at all.
    is_peer = isinstance(op, ShmemGetOp) and op.is_alias
    return CompileError.at(op, str(error) if is_peer else f"{op.name}: {error}")


class Routine:
    """A decoded function. Subclasses add the ops of a root or of a leaf."""

    def __init__(
        self, function: func.FuncOp, machine: Machine, outputs: Outputs = frozenset()
    ) -> None:
        self.machine = machine
        self.slice = machine.slice(function, outputs)
        self.function = function
        self._slots: dict[Index, int] = {}
        self._initial: Registers = []
        if any(map(is_tensor, function.args)):
            raise CompileError.at(function, "a function on tensors must be compiled before it runs")
        self._body = self._decode_block(function.body.block)

    def call(self, arguments: Sequence[Any]) -> tuple[Any, ...]:
        self.machine.budget.enter(self.function)
        return self._body(self._initial.copy(), arguments)

    # What subclasses decide

    def decode(self, op: Operation) -> Action | None:
        """What an op does each time that it runs. None if that is nothing."""
        match op:
            case scf.ForOp():
                return self._decode_for(op)
            case scf.IfOp():
                return self._decode_if(op)
            case scf.WhileOp():
                return self._decode_while(op)
            case memref.AllocOp():
                return self._decode_alloc(op)
            case memref.DeallocOp():
                return None
            case cf.AssertOp():
                return self._decode_assert(op)
            case memref.DimOp():
                return self.assign(op.result, op.operands, _dimension)
            case memref.CastOp():
                return self.assign(op.dest, op.operands, _unchanged)
            case GetDataOp() if is_memref(op.operands[0]):
                return self._decode_get_data(op)
            case NopOp():
                return None
            case ShmemGetOp() if op.is_alias:
                rank = op.scalar or op.runtime_value(op.signature)
                return self.assign(op.result, [op.operands[0], rank], View.on_rank)
            case Opcode() if op.is_alias:
                return self._decode_alias(op)
            case _ if type(op) in _SCALAR_OPS:
                return self.assign(op.results[0], op.operands, scalar_function(op))
            case TileOp():
                raise OpError("this op must be compiled to npu instructions before it runs")
            case _:
                raise OpError("the simulator cannot run this op here")

    def read_element(self, op: GetDataOp, window: StorageWindow) -> None:
        """Accounts for a read of one element, which is about to happen."""
        raise NotImplementedError

    def sequence(self, actions: Sequence[tuple[Operation, Action]]) -> list[Action]:
        """What runs for the ops of a block."""
        return [action for _, action in actions]

    # Registers

    def slot(self, value: Index) -> int:
        if value not in self._slots:
            self._slots[value] = len(self._initial)
            self._initial.append(value if isinstance(value, int) else None)
        return self._slots[value]

    def preset(self, value: SSAValue, contents: Any) -> None:
        self._initial[self.slot(value)] = contents

    def is_preset(self, value: Index) -> bool:
        return self._initial[self.slot(value)] is not None

    def reader(self, values: Iterable[Index]) -> Reader:
        slots = [self.slot(value) for value in values]
        if len(slots) > 1:
            return itemgetter(*slots)
        if slots:
            (only,) = slots
            return lambda registers: (registers[only],)
        return lambda registers: ()

    def writer(self, values: Iterable[SSAValue]) -> Callable[[Registers, Iterable[Any]], None]:
        slots = [self.slot(value) for value in values]

        def write(registers: Registers, contents: Iterable[Any]) -> None:
            for slot, content in zip(slots, contents):
                registers[slot] = content

        return write

    def assign(
        self, result: SSAValue, operands: Sequence[Index], function: Callable[..., Any]
    ) -> Action:
        """`result = function(*operands)`, with any `OpError` placed at the result's op."""
        target, read, op = self.slot(result), self.reader(operands), cast(Operation, result.owner)

        def run(registers: Registers) -> None:
            try:
                registers[target] = function(*read(registers))
            except OpError as error:
                raise located(op, error) from None

        if len(operands) != 2:
            return run
        # Most of what a loop runs is index arithmetic, and this halves its cost.
        left, right = map(self.slot, operands)

        def run_binary(registers: Registers) -> None:
            try:
                registers[target] = function(registers[left], registers[right])
            except OpError as error:
                raise located(op, error) from None

        return run_binary

    # Control flow

    def _decode_actions(self, block: Block) -> list[Action]:
        actions: list[tuple[Operation, Action]] = []
        for op in list(block.ops)[:-1]:
            try:
                if type(op) in _SCALAR_OPS and not op.operands:
                    self.preset(op.results[0], scalar_function(op)())
                elif self.slice is not None and op in self.slice.skipped:
                    for result in op.results:
                        self.preset(result, _UNKNOWN)
                elif (action := self.decode(op)) is not None:
                    actions.append((op, action))
            except OpError as error:
                raise located(op, error) from None
        return self.sequence(actions)

    def _decode_block(self, block: Block) -> Callable[[Registers, Sequence[Any]], tuple[Any, ...]]:
        """A function from the arguments of a block to the operands of its terminator."""
        bind, actions = self.writer(block.args), self._decode_actions(block)
        yielded = self.reader(block.last_op.operands if block.last_op else ())

        def run(registers: Registers, arguments: Sequence[Any]) -> tuple[Any, ...]:
            if arguments:
                bind(registers, arguments)
            for action in actions:
                action(registers)
            return yielded(registers)

        return run

    def _decode_for(self, op: scf.ForOp) -> Action:
        read, write = self.reader(op.operands), self.writer(op.results)
        block, indices = op.body.block, self.machine.budget.iterations
        counter, bind = self.slot(block.args[0]), self.writer(block.args[1:])
        actions = self._decode_actions(block)
        yielded = self.reader(block.last_op.operands if block.last_op else ())

        def run(registers: Registers) -> None:
            start, end, step, *carried = read(registers)
            if step <= 0:
                raise CompileError.at(op, f"scf.for: the step must be positive, not {step}")
            for registers[counter] in indices(op, start, end, step):
                if carried:
                    bind(registers, carried)
                for action in actions:
                    action(registers)
                if carried:
                    carried = yielded(registers)
            if carried:
                write(registers, carried)

        return run

    def _decode_if(self, op: scf.IfOp) -> Action:
        def arm(region: Region) -> list[Action]:
            if not region.blocks:
                return []
            actions, last = self._decode_actions(region.block), region.block.last_op
            if op.results and last is not None:
                read, write = self.reader(last.operands), self.writer(op.results)
                actions.append(lambda registers: write(registers, read(registers)))
            return actions

        condition, taken, other = self.slot(op.cond), arm(op.true_region), arm(op.false_region)

        def run(registers: Registers) -> None:
            for action in taken if registers[condition] else other:
                action(registers)

        return run

    def _decode_assert(self, op: cf.AssertOp) -> Action:
        condition = self.slot(op.arg)

        def run(registers: Registers) -> None:
            if not registers[condition]:
                raise CompileError.at(op, op.msg.data)

        return run

    def _decode_while(self, op: scf.WhileOp) -> Action:
        read, write = self.reader(op.operands), self.writer(op.results)
        test, body = (self._decode_block(region.block) for region in op.regions)
        follows_data = self.slice is not None and op in self.slice.data_loops
        made_up = self.machine.stand_ins.subjects

        def run(registers: Registers) -> None:
            carried = read(registers)
            for done in self.machine.budget.open_iterations(op):
                goes_on, *carried = test(registers, carried)
                if not goes_on:
                    break
                if follows_data and made_up and done >= MOST_ITERATIONS:
                    made_up[
                        f"the end of the loop at {Position.of(op)}, after {done} iterations"
                    ] = None
                    break
                carried = body(registers, carried)
            write(registers, carried)

        return run

    # Memrefs

    def report_out_of_bounds(self, op: Operation, name: str, error: OutOfBoundsError) -> None:
        self.machine.log.add(HazardKind.OUT_OF_BOUNDS, [op], f"{name}: {error}")

    def _decode_alloc(self, op: memref.AllocOp) -> Action:
        shaped = Shaped.of(op.memref)
        if shaped.on_chip:
            raise OpError(f"room in {shaped.space} comes from npu.buffer")
        given = iter(op.operands)
        sizes = [size if size >= 0 else next(given) for size in shaped.shape]
        steers = self.slice is not None and op.memref in self.slice.storages

        def allocate(*shape: int) -> View:
            return self.machine.allocate(op.memref, shape, steers=steers)

        return self.assign(op.memref, sizes, allocate)

    def _decode_alias(self, op: Opcode) -> Action:
        sig, (inputs, (offsets, *_), valid, _) = op.signature, op.parts
        result = sig.results[0]

        @cache
        def alias(source: View, *indices: int) -> View:
            at = Placement((source.shape,), (indices[: len(offsets)],), indices[len(offsets) :])
            footprint = op.footprint(sig, at, IndexMath())
            shape = cast(Shape, footprint.write.sizes)
            if isinstance(op, ReinterpretOp):
                return source.reinterpreted(shape, result.dtype)
            try:
                return source.part(*cast(tuple[Shape, Shape], footprint.reads[0]), result.rank)
            except OutOfBoundsError as error:
                self.report_out_of_bounds(op, op.opcode, error)
                return self.machine.allocate(op.result, tuple(max(size, 0) for size in shape))

        return self.assign(op.result, [inputs[0], *offsets, *valid], alias)

    def _decode_get_data(self, op: GetDataOp) -> Action:
        source, offsets = op.operands[0], op.parts.offsets[0]
        number = float if Shaped.of(source).dtype.is_float else int
        is_unread = self.slice is not None and op in self.slice.unread

        def element(view: View, *place: int) -> float:
            try:
                window = view.window(place)
            except OutOfBoundsError as error:
                self.report_out_of_bounds(op, "get_data", error)
                return number()
            self.read_element(op, window)
            if is_unread or window.array is None:
                return number(_UNKNOWN)
            return number(np.asarray(window.array).reshape(()))

        return self.assign(op.result, [source, *offsets, *[1] * len(offsets)], element)


def _unchanged(view: View) -> View:
    return view


def _dimension(view: View, axis: int) -> int:
    if not 0 <= axis < len(view.shape):
        raise OpError(f"there is no axis {axis}")
    return view.shape[axis]
