"""The little that a run without values still computes: what steers its addresses and its control.

This is a backward slice. It starts at each `tile.get_data` whose result reaches an offset, a size,
a bound or a condition, and goes through the instructions and tasks that write what is read. It
ends at the arguments, and at the factors of matmuls, whose products are made up.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple, cast

from xdsl.dialects import cf, func, scf
from xdsl.dialects.builtin import IndexType, IntegerType, ModuleOp
from xdsl.ir import BlockArgument, Operation, SSAValue, Use

from ...lowering import npu
from ...tile_dialect.dtypes import DType
from ...tile_dialect.hardware.units import Space
from ...tile_dialect.ops.call import CallOp
from ...tile_dialect.ops.control import GetDataOp
from ...tile_dialect.ops.opcode import Opcode
from ...tile_dialect.ops.shmem import BindTensorOp
from ...tile_dialect.program import Effects, called_names, functions, storage_of
from ...tile_dialect.types.scalars import SCALAR_OPS
from ...tile_dialect.types.shaped import Shaped, is_memref
from ...tile_dialect.xdsl_compat.walking import nested_ops

Outputs = frozenset[int]
"""The memref arguments of a function whose new contents its caller needs."""

_SCALAR_OPS = frozenset(SCALAR_OPS)


class Steering:
    """The slices of a module's functions."""

    def __init__(self, module: ModuleOp) -> None:
        self.functions, self.called = functions(module), called_names(module)
        self.effects = Effects(self.functions)
        self._slices: dict[tuple[func.FuncOp, Outputs], Slice] = {}

    def slice(self, function: func.FuncOp, outputs: Outputs = frozenset()) -> Slice:
        if (function, outputs) not in self._slices:
            self._slices[function, outputs] = Slice(self, function)
            self._slices[function, outputs].grow(outputs)
        return self._slices[function, outputs]


class _Access(NamedTuple):
    op: Operation
    memref: SSAValue
    writes: bool


class Slice:
    """What one function computes."""

    def __init__(self, steering: Steering, function: func.FuncOp) -> None:
        self.storages: set[SSAValue] = set()
        """The arguments, allocations and buffers whose contents are needed."""
        self.instructions: set[Operation] = set()
        self.outputs: dict[Operation, Outputs] = defaultdict(frozenset)
        """For each call, what it must compute."""
        self.unread: set[Operation] = set()
        """Each `tile.get_data` whose result steers nothing."""
        self.skipped: set[Operation] = set()
        """The arithmetic and the assertions on those results."""
        self.data_loops: set[Operation] = set()
        """Each `scf.while` that ends when its data say so."""
        self._steering, self._function = steering, function
        self._ops = nested_ops(function)
        self._read: set[SSAValue] = set()
        self._needs: list[tuple[SSAValue, Operation | None]] = []
        self._traced: set[tuple[SSAValue, Operation | None]] = set()

    def grow(self, outputs: Outputs) -> None:
        function = self._function
        self._needs += ((function.args[number], None) for number in outputs)
        if function.sym_name.data in self._steering.called:
            # One root serves all its callers, so it computes all that any of them can see.
            seen = (*function.args, *cast(Operation, function.body.block.last_op).operands)
            self._needs += ((value, None) for value in seen if is_memref(value))
        for op in self._ops:
            if isinstance(op, CallOp):
                self._need_inputs(op)
            elif isinstance(op, func.CallOp):
                self._needs += ((value, op) for value in op.operands if is_memref(value))
        self.unread = {op for op in self._ops if isinstance(op, GetDataOp)}
        while True:
            while self._needs:
                self._trace(*self._needs.pop())
            if not (reads := [op for op in self.unread if self._steers(op.results[0])]):
                break
            self.unread.difference_update(reads)
            self._needs += ((op.operands[0], op) for op in reads)
        for op in (op for op in self._ops if isinstance(op, GetDataOp)):
            users = [use.operation for use in _reached(op.result)]
            if op in self.unread:
                self.skipped.update(x for x in users if type(x) in (*_SCALAR_OPS, cf.AssertOp))
            self.data_loops.update(_loop_of(x) for x in users if isinstance(x, scf.ConditionOp))

    def _callee(self, call: CallOp) -> Slice | None:
        leaf = self._steering.functions.get(call.callee)
        return leaf and self._steering.slice(leaf, self.outputs[call])

    def _need_inputs(self, call: CallOp) -> None:
        if (callee := self._callee(call)) is not None and callee._read:
            pairs = zip(callee._function.args, call.operands)
            self._needs += ((given, call) for formal, given in pairs if formal in callee._read)

    def _steers(self, scalar: SSAValue) -> bool:
        return any(map(self._is_steering, _reached(scalar)))

    def _is_steering(self, use: Use) -> bool:
        match op := use.operation:
            case cf.AssertOp():
                return False
            case func.ReturnOp():
                return self._function.sym_name.data in self._steering.called
            case npu.Instruction() if use.index in _scalar_numbers(op):
                return op in self.instructions
            case CallOp() if use.index < len(op.arguments) and (callee := self._callee(op)):
                # A leaf cannot skip what it does with an argument, which may be a real one.
                uses = _reached(callee._function.args[use.index])
                return any(callee._is_steering(x) or _may_fail(x.operation) for x in uses)
            case scf.ConditionOp() if use.index == 0:
                return True
            case _:
                return not _successors(use)

    def _trace(self, memref: SSAValue, reader: Operation | None) -> None:
        """Takes in what writes the contents that `reader` sees, or that the function ends with."""
        for storage in self._storages_of(memref):
            if reader is not None:
                self._read.add(storage)
            if (storage, reader) in self._traced:
                continue
            self._traced.add((storage, reader))
            self.storages.add(storage)
            for op, target, _ in self._writers(storage, reader):
                if isinstance(op, npu.Instruction):
                    self._need_instruction(op)
                elif isinstance(op, CallOp):
                    self.outputs[op] |= {n for n, x in enumerate(op.arguments) if x is target}
                    self._need_inputs(op)

    def _need_instruction(self, op: npu.Instruction) -> None:
        """A matmul needs its bias, which may be a mask. It need not add further products."""
        ins, (out, *_), _, _ = op.parts
        if isinstance(op, npu.CubeOp):
            ins = [x for x in ins if Shaped.of(x.memref).space in (Space.L0C, Space.BIAS)]
            if out in ins:
                return
        if op not in self.instructions:
            self.instructions.add(op)
            self._needs += ((operand.memref, op) for operand in ins)

    def _writers(self, storage: SSAValue, reader: Operation | None) -> Iterator[_Access]:
        """All that write a storage, less the floats of the other tensors that share a workspace.

        Those have a view of their own, and were last read before this tensor was first written.
        """
        accesses = self._accesses[storage]
        at = next((n for n, x in enumerate(accesses) if x.op is reader), None)
        if at is None or not isinstance(reader, CallOp | GetDataOp) or not _is_private(storage):
            yield from (x for x in accesses if x.writes)
            return
        around = self._function.body.block.find_ancestor_op_in_block(reader)
        yield from (x for x in accesses[at:] if x.writes and around and around.is_ancestor(x.op))
        writing = {x.op for x in accesses if x.writes}
        tensors, is_earlier = set[SSAValue](), False
        for op, memref, writes in reversed(accesses[:at]):
            is_earlier |= bool(tensors) and op not in writing
            if writes and not is_earlier:
                tensors.add(_tensor_of(memref))
            if writes and (_tensor_of(memref) in tensors or not Shaped.of(memref).dtype.is_float):
                yield _Access(op, memref, writes)

    @cached_property
    def _accesses(self) -> dict[SSAValue, list[_Access]]:
        """By storage, in program order."""
        accesses: dict[SSAValue, list[_Access]] = defaultdict(list)
        for op in self._ops:
            for memref, writes in self._steering.effects.of_op(op):
                for storage in self._storages_of(memref):
                    accesses[storage].append(_Access(op, memref, writes))
        return accesses

    def _storages_of(self, memref: SSAValue) -> list[SSAValue]:
        """One, unless a loop or a branch yields the memref."""
        found = [storage_of(memref)]
        for value in found:
            sources = map(storage_of, self._yielded_to.get(value, ()))
            found += (x for x in dict.fromkeys(sources) if x not in found)
        return [value for value in found if value not in self._yielded_to]

    @cached_property
    def _yielded_to(self) -> dict[SSAValue, list[SSAValue]]:
        sources: dict[SSAValue, list[SSAValue]] = defaultdict(list)
        for op in (op for op in self._ops if not isinstance(op, Opcode | CallOp | npu.Instruction)):
            for number, value in enumerate(op.operands):
                for target in _successors(Use(op, number)) if is_memref(value) else ():
                    sources[target].append(value)
        return dict(sources)


def _is_private(storage: SSAValue) -> bool:
    """Whether it is an allocation in gm that no other rank reaches."""
    is_shared = isinstance(storage, BlockArgument) or isinstance(storage.owner, BindTensorOp)
    return not is_shared and not Shaped.of(storage).on_chip


def _tensor_of(memref: SSAValue) -> SSAValue:
    """Its storage, or if that is a workspace of bytes, the view that gives them a type."""
    while memref is not storage_of(memref):
        if Shaped.of(source := cast(Operation, memref.owner).operands[0]).dtype is DType.U8:
            break
        memref = source
    return memref


def _may_fail(op: Operation) -> bool:
    """Whether it may refuse a made-up operand. Arithmetic on floats takes any."""
    is_scalar = type(op) in _SCALAR_OPS
    return isinstance(op, cf.AssertOp) or (
        is_scalar and isinstance(op.results[0].type, IntegerType | IndexType)
    )


def _scalar_numbers(op: npu.Instruction) -> range:
    *windows, scalars = op.parts
    first = sum(map(len, windows))
    return range(first, first + len(scalars))


def _loop_of(terminator: Operation) -> Operation:
    return cast(Operation, terminator.parent_op())


def _reached(scalar: SSAValue) -> list[Use]:
    """Its uses, and those of all that is worked out from it."""
    values, seen = [scalar], {scalar}
    for value in values:
        new = {x for use in value.uses for x in _successors(use)} - seen
        seen |= new
        values += new
    return [use for value in values for use in value.uses]


def _successors(use: Use) -> list[SSAValue]:
    """The values that an operand flows into unchanged, or by scalar arithmetic."""
    op, number = use.operation, use.index
    match op, op.parent_op():
        case scf.ForOp(), _ if number >= 3:
            return [op.body.block.args[number - 2], op.results[number - 3]]
        case scf.WhileOp(), _:
            return [op.before_region.block.args[number]]
        case scf.ConditionOp(), scf.WhileOp() as loop if number:
            return [loop.after_region.block.args[number - 1], loop.results[number - 1]]
        case scf.YieldOp(), scf.ForOp() as loop:
            return [loop.body.block.args[number + 1], loop.results[number]]
        case scf.YieldOp(), scf.WhileOp() as loop:
            return [loop.before_region.block.args[number]]
        case scf.YieldOp(), scf.IfOp() as branch:
            return [branch.results[number]]
        case _:
            return list(op.results) if type(op) in _SCALAR_OPS else []
