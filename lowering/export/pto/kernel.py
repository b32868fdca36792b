"""A leaf as a C++ function: its parameters, scalars, loops, branches and flags."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from enum import StrEnum
from functools import cached_property, reduce
from math import prod
from typing import Any, NamedTuple

from xdsl.dialects import arith, memref, scf
from xdsl.ir import Block, Operation, SSAValue

from ....tile_dialect.hardware.units import EVENT_IDS, Core, Pipe, Space
from ....tile_dialect.ops.control import GetDataOp
from ....tile_dialect.ops.view import ReinterpretOp, ViewOp
from ....tile_dialect.types.indices import fold
from ....tile_dialect.types.scalars import SCALAR_OPS, scalar_function
from ....tile_dialect.types.shaped import Shaped, is_memref
from ... import npu
from ...leaves import Leaf
from ..refusals import Refusals, UnsupportedError
from ..uses import Subview
from ..writer import LeafWriter, Rule
from .expressions import Term, element_type, expression, literal, product, scalar_type, total

_IDS_PER_VECTOR_CORE = 16
"""A cube core numbers the flags of its second vector core after those of its first."""
_FFTS_SIGNAL = 0x21
"""The message that sets flag 0 between a cube core and its vector cores, on 2201."""
_FFTS_ID_SHIFT = 8


class Role(StrEnum):
    """What a parameter of a kernel tells of an argument of its leaf."""

    POINTER = "pointer"
    STRIDE = "stride"
    SIZE = "size"
    SCALAR = "scalar"
    FFTS = "ffts"
    """Of no argument: the address at which the runtime has 2201's flags between cores."""


class Parameter(NamedTuple):
    name: str
    type: str
    role: Role
    argument: int
    axis: int = 0


class GlobalTensor(NamedTuple):
    """A memref in global memory. Strides count elements, and the last is always 1."""

    pointer: Term
    strides: tuple[Term, ...]
    sizes: tuple[Term | None, ...]


class KernelWriter(LeafWriter):
    packed_axes = LeafWriter.packed_axes | {Space.L0A: (0, 1), Space.L0B: (1,)}

    def __init__(self, leaf: Leaf, rules: Mapping[str, Rule[Any]], refusals: Refusals) -> None:
        super().__init__(leaf, rules, refusals)
        self.parameters: list[Parameter] = []
        self._scalars: dict[SSAValue, str] = {}
        self._tensors: dict[SSAValue, GlobalTensor] = {}
        self._conditions: list[str] = []

    @cached_property
    def buffers(self) -> list[Subview]:
        ops = (op for op in self.leaf.function.walk() if isinstance(op, npu.BufferOp))
        return [Subview.of(npu.Operand.whole(op.result)) for op in ops]

    @cached_property
    def leaves_reserved_free(self) -> bool:
        ends = (x.address + x.shaped.storage_bytes for x in self.buffers if x.space is Space.UB)
        return max(ends, default=0) <= self.leaf.chip.memories[Space.UB].free

    def write_function(self) -> None:
        for argument in self.leaf.function.args:
            with self.refusing(self.leaf.function):
                self.parameters += self._parameters(argument, argument.index)
        if npu.programs_of(self.leaf.function) and not self.leaf.chip.joins_cores:
            name = self.names.of_value("ffts", "address")
            self.parameters.append(Parameter(name, "uint64_t", Role.FFTS, -1))
            self.call("set_ffts_base_addr", name)
        self.write_block(self.leaf.function.body.block)
        # The end of a task orders everything, and the end of a kernel does not.
        self.write_barrier(None)

    # What rules use

    def scalar(self, value: SSAValue | float, window: Subview) -> str:
        """A scalar operand, in the element type of `window`."""
        if not isinstance(value, SSAValue):
            return literal(value, window.dtype.mlir)
        if value.type == window.dtype.mlir:
            return self._name(value)
        return f"{element_type(window.dtype)}({self._name(value)})"

    def tensor(self, value: SSAValue) -> GlobalTensor:
        if value not in self._tensors:  # its maker was refused, and the text will be dropped
            return GlobalTensor("", (0,) * Shaped.of(value).rank, (0,) * Shaped.of(value).rank)
        return self._tensors[value]

    def call(self, function: str, *arguments: Term) -> None:
        guard = f"if ({' && '.join(self._conditions)}) " if self._conditions else ""
        self.line(f"{guard}{function}({', '.join(map(str, arguments))});")

    def write_barrier(self, pipe: Pipe | None) -> None:
        self.line(f"pipe_barrier(PIPE_{pipe or 'ALL'});")

    def wait_for_vector_unit(self) -> None:
        """Holds the scalar unit until V has finished, by the library's own flag."""
        for function in ("set_flag", "wait_flag"):
            self.line(f"{function}(PIPE_V, PIPE_S, EVENT_ID0);")

    def write_if_positive(self, sizes: Sequence[SSAValue], write: Callable[[], None]) -> None:
        # Only the calls are guarded, so that the tiles around them stay in scope for the next.
        outer = self._conditions
        self._conditions = [*dict.fromkeys([*outer, *(f"{self._name(n)} > 0" for n in sizes)])]
        try:
            write()
        finally:
            self._conditions = outer

    # Ops

    def write_op(self, op: Operation) -> None:
        match op:
            case npu.BufferOp():
                pass  # each use declares a tile with its own valid shape
            case npu.FlagOp():
                function = "set_flag" if isinstance(op, npu.SetFlagOp) else "wait_flag"
                source, target, _ = op.flag
                event = f"EVENT_ID{self._event_id(op.flag)}"
                self.call(function, f"PIPE_{source}", f"PIPE_{target}", event)
            case npu.CrossFlagOp():
                self._write_cross_flag(op)
            case npu.CoreOp():
                self._write_program(op)
            case arith.ConstantOp():
                self._scalars[op.result] = literal(scalar_function(op)(), op.result.type)
            case _ if isinstance(op, SCALAR_OPS):
                self._define(op.results[0], expression(op, [*map(self._name, op.operands)]))
            case scf.ForOp():
                self._write_for(op)
            case scf.IfOp():
                self._write_if(op)
            case scf.WhileOp():
                self._write_while(op)
            case memref.DimOp():
                self._define(op.result, self._size(op))
            case memref.CastOp():
                self._tensors[op.dest] = self.tensor(op.source)
            case GetDataOp():
                self._write_get_data(op)
            case ViewOp() | ReinterpretOp():
                self._tensors[op.result] = self._alias(op)
            case _:
                raise UnsupportedError

    def _event_id(self, flag: npu.Flag) -> int:
        """Between V and S the library's routines use id 0, so ours takes one that is free."""
        if flag.event != 0 or {flag.source, flag.target} != {Pipe.V, Pipe.S}:
            return flag.event
        flags = (op.flag for op in self.leaf.function.walk() if isinstance(op, npu.FlagOp))
        if free := set(range(EVENT_IDS)) - {x.event for x in flags if x[:2] == flag[:2]}:
            return max(free)
        raise UnsupportedError("the library needs one event id between V and S for itself")

    def _name(self, value: SSAValue) -> str:
        if value not in self._scalars:
            self._scalars[value] = self.names.of_value(value.name_hint)
        return self._scalars[value]

    def _define(self, value: SSAValue, text: Term) -> None:
        self.line(f"const {scalar_type(value.type)} {self._name(value)} = {text};")

    def _parameters(self, value: SSAValue, number: int) -> Iterator[Parameter]:
        if not is_memref(value):
            yield Parameter(self._name(value), scalar_type(value.type), Role.SCALAR, number)
            return
        shaped = Shaped.of(value)

        def named(role: Role, axis: int) -> Parameter:
            name = self.names.of_value(value.name_hint, f"{role}{axis}")
            return Parameter(name, "int64_t", role, number, axis)

        pointer = self.names.of_value(value.name_hint, "ptr")
        strides = [named(Role.STRIDE, axis) for axis in range(shaped.rank - 1)]
        measured = any(
            isinstance(use.operation, memref.DimOp | memref.CastOp) for use in value.uses
        )
        sizes = {n: named(Role.SIZE, n) for n, size in enumerate(shaped.shape) if size < 0}
        yield Parameter(pointer, f"__gm__ {element_type(shaped.dtype)} *", Role.POINTER, number)
        yield from (*strides, *sizes.values()) if measured else strides
        self._tensors[value] = GlobalTensor(
            pointer,
            (*(stride.name for stride in strides), 1),
            tuple(sizes[n].name if n in sizes else size for n, size in enumerate(shaped.shape)),
        )

    def _size(self, op: memref.DimOp) -> Term:
        axis, shaped = fold(op.index), Shaped.of(op.source)
        if not isinstance(axis, int) or not 0 <= axis < shaped.rank:
            raise UnsupportedError("it needs a constant axis")
        size = shaped.shape[axis] if shaped.on_chip else self.tensor(op.source).sizes[axis]
        if size is None:
            raise UnsupportedError("the size of this view is not stated")
        return size

    def _alias(self, op: ViewOp | ReinterpretOp) -> GlobalTensor:
        (source,), (offsets,), valid, _ = op.parts
        whole, shape = self.tensor(source), Shaped.of(op.result).shape
        sizes = (*map(self.term, valid),) or tuple(n if n >= 0 else None for n in shape)
        if isinstance(op, ViewOp):
            start = map(product, map(self.term, offsets), whole.strides)
            return GlobalTensor(total(whole.pointer, *start), whole.strides[-len(shape) :], sizes)
        inner = [size for size in sizes[1:] if size is not None]
        if len(inner) < len(sizes) - 1:
            raise UnsupportedError("the size of this view is not stated")
        pointer = whole.pointer
        if (dtype := Shaped.of(op.result).dtype) is not Shaped.of(source).dtype:
            pointer = self.names.of_value(op.result.name_hint, "ptr")
            kind = f"__gm__ {element_type(dtype)} *"
            self.line(f"{kind}{pointer} = reinterpret_cast<{kind}>({whole.pointer});")
        return GlobalTensor(
            pointer, tuple(reduce(product, inner[n:], 1) for n in range(len(sizes))), sizes
        )

    def _write_get_data(self, op: GetDataOp) -> None:
        source, offsets = op.operands[0], op.parts.offsets[0]
        window = Subview.of(npu.Operand(source, offsets, (1,) * len(offsets)))
        if window.space is Space.GM:
            tensor = self.tensor(source)
            place = map(product, map(self.term, offsets), tensor.strides)
            return self._define(op.result, f"*({total(tensor.pointer, *place)})")
        if window.space is not Space.UB:
            raise UnsupportedError(f"it cannot read {window.space}")
        shape, tile = window.shaped.padded_shape, self.names.of_value(source.name_hint, "ub")
        place = (product(self.term(at), prod(shape[n + 1 :])) for n, at in enumerate(offsets))
        self.line(f"UbTile<{element_type(window.dtype)}, 1, {prod(shape)}> {tile};")
        self.call("TASSIGN", tile, window.address)
        return self._define(op.result, f"{tile}.GetValue({total(*place)})")

    # Mixed leaves

    def _write_program(self, op: npu.CoreOp) -> None:
        """The device compiler reads a kernel twice, once for each kind of core."""
        is_cube = op.unit.core is Core.AIC
        self.lines.append(f"#if defined({'__DAV_CUBE__' if is_cube else '__DAV_VEC__'})")
        with self.braces("" if is_cube else f"if (get_subblockid() == {op.unit.sub_block})"):
            self.write_block(op.body)
        self.lines.append("#endif")

    def _write_cross_flag(self, op: npu.CrossFlagOp) -> None:
        flag, (unit, pipe) = op.flag, op.place
        if not self.leaf.chip.joins_cores:
            return self._write_paired_flag(op)
        beyond = unit is npu.Unit.AIC and npu.Unit.AIV1 in (flag.source, flag.target)
        function = "set_intra_block" if isinstance(op, npu.SetCrossFlagOp) else "wait_intra_block"
        return self.call(function, f"PIPE_{pipe}", flag.event + _IDS_PER_VECTOR_CORE * beyond)

    def _write_paired_flag(self, op: npu.CrossFlagOp) -> None:
        """On the cube core one call stands for the ops of both vector cores."""
        flag, (unit, pipe) = op.flag, op.place
        if unit is npu.Unit.AIC and not npu.are_pair(op, op.next_op):
            if npu.are_pair(op.prev_op, op):
                return
            raise UnsupportedError("a cube core of 2201 cannot address one vector core alone")
        if isinstance(op, npu.SetCrossFlagOp):
            message = _FFTS_SIGNAL | flag.event << _FFTS_ID_SHIFT
            self.call("ffts_cross_core_sync", f"PIPE_{pipe}", hex(message))
        else:
            self.call("wait_flag_dev", flag.event)

    # Control flow

    def _declare(self, values: Sequence[SSAValue], initial: Sequence[SSAValue] = ()) -> None:
        for number, value in enumerate(values):
            start = f" = {self._name(initial[number])}" if initial else ""
            self.line(f"{scalar_type(value.type)} {self._name(value)}{start};")

    def _share_names(self, values: Sequence[SSAValue], with_: Sequence[SSAValue]) -> None:
        self._scalars.update(zip(values, map(self._name, with_)))

    def _assign(self, targets: Sequence[SSAValue], values: Sequence[SSAValue]) -> None:
        """All at once: a value that is itself a target is set aside first."""
        changed = {
            self._name(target): value
            for target, value in zip(targets, values)
            if self._name(target) != self._name(value)
        }
        texts: list[str] = []
        for value in changed.values():
            texts.append(self._name(value))
            if texts[-1] in changed:
                texts[-1] = self.names.of_value("old")
                self.line(f"const {scalar_type(value.type)} {texts[-1]} = {self._name(value)};")
        for target, text in zip(changed, texts):
            self.line(f"{target} = {text};")

    def _write_body(self, block: Block, targets: Sequence[SSAValue]) -> None:
        self._assign(targets, self.write_block(block))

    def _write_for(self, op: scf.ForOp) -> None:
        index, *carried = op.body.block.args
        self._declare(op.results, op.iter_args)
        self._share_names(carried, op.results)
        i, start, end, step = map(self._name, (index, op.lb, op.ub, op.step))
        kind = scalar_type(index.type)
        with self.braces(f"for ({kind} {i} = {start}; {i} < {end}; {i} += {step})"):
            self._write_body(op.body.block, op.results)

    def _write_if(self, op: scf.IfOp) -> None:
        self._declare(op.results)
        self.line(f"if ({self._name(op.cond)}) {{")
        with self.indented():
            self._write_body(op.true_region.block, op.results)
        if op.false_region.blocks:
            self.line("} else {")
            with self.indented():
                self._write_body(op.false_region.block, op.results)
        self.line("}")

    def _write_while(self, op: scf.WhileOp) -> None:
        test, body = op.before_region.block, op.after_region.block
        self._declare(test.args, op.arguments)
        self._declare(op.results)
        self._share_names(body.args, op.results)
        with self.braces("while (true)"):
            condition, *passed = self.write_block(test)
            self._assign(op.results, passed)
            self.line(f"if (!{self._name(condition)}) break;")
            self._write_body(body, test.args)
