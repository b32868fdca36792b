"""A leaf as a function of HIVM: its buffers, windows, scalars, control flow and flags."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from xdsl.dialects import arith, memref, scf
from xdsl.dialects.builtin import FloatAttr, IntegerAttr, i64
from xdsl.ir import Attribute, Block, Operation, SSAValue

from ....tile_dialect.dtypes import DType
from ....tile_dialect.hardware.units import FRACTAL_ROWS, Core, Pipe, Space
from ....tile_dialect.ops.control import GetDataOp
from ....tile_dialect.ops.index_lists import INDEX
from ....tile_dialect.ops.view import ReinterpretOp, ViewOp
from ....tile_dialect.types.scalars import SCALAR_OPS, convert_scalar, scalar_function
from ....tile_dialect.types.shaped import Shaped, ceil_div, is_memref
from ... import npu
from ...leaves import Leaf
from ..refusals import Refusals, UnsupportedError
from ..tables import feeds_table
from ..uses import Subview, Use
from ..writer import LeafWriter, Rule
from .factor_moves import FactorMoves, is_factor_move
from .memrefs import Memref, Term, Value, element_type, typed_list
from .mixed import NO_RINGS, cross_flag_text

_INSIDE_MATMUL = {Pipe.MTE1, Pipe.M}
"""`mmadL1` orders these two pipes itself, with event ids of its own."""


class FunctionWriter(LeafWriter):
    def __init__(
        self,
        leaf: Leaf,
        rules: Mapping[str, Rule[Any]],
        refusals: Refusals,
        core: Core,
        moves: FactorMoves,
    ) -> None:
        super().__init__(leaf, rules, refusals)
        self._core, self._moves = core, moves
        self.parameters: list[Value] = []
        self.factor_moves: Sequence[Use | None] = ()
        """For each operand of the matmul at hand, the move that it stands in for."""
        self._names: dict[SSAValue, str] = {}
        self._memrefs: dict[SSAValue, Memref] = {}
        self._constants: dict[str, str] = {}
        self._held: list[str] | None = None

    def write_function(self) -> None:
        for argument in self.leaf.function.args:
            with self.refusing(self.leaf.function):
                self.parameters.append(self._parameter(argument))
        self.write_block(self.leaf.function.body.block)
        self.write_barrier(None)
        self.line("return")
        body, self.lines = self.lines, []
        for text, name in self._constants.items():
            self.line(f"{name} = {text}")
        self.lines += body

    # What rules use

    def define(self, hint: str | None, text: str, role: str = "") -> str:
        """The result of a pure op, which a scope needs only once."""

        def declare() -> str:
            name = f"%{self.names.of_value(hint, role)}"
            self.line(f"{name} = {text}")
            return name

        return self.once(text, declare)

    def constant(self, value: float, type_: Attribute = INDEX) -> Value:
        if str(type_).startswith("u"):
            raise UnsupportedError("it has no unsigned scalars")
        value = convert_scalar(value, type_)
        kind: Any = FloatAttr if isinstance(value, float) else IntegerAttr
        text = f"arith.constant {kind(value, type_)}"
        if text not in self._constants:
            typed = f"%c{value}" if type_ == INDEX else f"%c{value}_{type_}"
            is_float = isinstance(value, float)
            self._constants[text] = f"%{self.names.of_value('cst')}" if is_float else typed
        return Value(self._constants[text], str(type_))

    def index(self, term: Term) -> Value:
        return self.constant(term) if isinstance(term, int) else Value(term, str(INDEX))

    def quotient_up(self, term: Term, unit: int) -> Term:
        if isinstance(term, int):
            return ceil_div(term, unit)
        return self.define("v", f"arith.ceildivsi {term}, {self.index(unit).name} : index")

    def scalar(self, value: SSAValue | float, dtype: DType) -> Value:
        """A scalar operand, in the type of the elements that it meets."""
        wanted = DType.I8.mlir if dtype is DType.BOOL else dtype.mlir
        if not isinstance(value, SSAValue):
            return self.constant(bool(value) if dtype is DType.BOOL else value, wanted)
        given, source = self._value(value), DType.of(value.type)
        if value.type == INDEX and not str(wanted).startswith("u"):
            source = DType.I64 if dtype.is_float else dtype
            given = self._converted("index_cast", given, source.mlir)
        if source is dtype:
            return given
        if (
            source is None
            or not dtype.is_float
            or str(source).startswith("u")
            or source.bits == dtype.bits == 16
        ):
            raise UnsupportedError(f"it cannot take a scalar of {value.type} for {dtype}")
        resize = "extf" if source.bits < dtype.bits else "truncf"
        return self._converted(resize if source.is_float else "sitofp", given, wanted)

    def _converted(self, how: str, value: Value, type_: Attribute) -> Value:
        return Value(self.define("v", f"arith.{how} {typed_list([value])} to {type_}"), str(type_))

    def whole(self, value: SSAValue) -> Memref:
        if value in self._memrefs:
            return self._memrefs[value]
        shape, dtype, space = Shaped.of(value)
        if space is not Space.GM:
            raise UnsupportedError(f"it cannot name an operand in {space}")
        return Memref.dense("", space, dtype, shape)  # its maker was refused already

    def placed(
        self, hint: str | None, address: Value, space: Space, dtype: DType, sizes: Sequence[Term]
    ) -> Memref:
        """A dense memref at an address."""
        dense = Memref.dense("", space, dtype, [n if isinstance(n, int) else None for n in sizes])
        dynamic = ", ".join(size for size in sizes if isinstance(size, str))
        operands = f"({address.name})" + f"[{dynamic}]" * bool(dynamic)
        text = f"hivm.hir.pointer_cast{operands} : {dense.type}"
        return replace(dense, name=self.define(hint, text, space))

    def subview(
        self,
        whole: Memref,
        offsets: Sequence[Term],
        sizes: Sequence[Term],
        axes: Sequence[int] | None = None,
    ) -> Memref:
        """A box of a memref. With `axes`, only those are kept, and in that order."""
        hint = whole.name.partition("_")[0]
        axes = range(len(sizes)) if axes is None else axes
        part = whole.part(offsets, sizes).with_axes(sorted(axes))
        if part != whole or None in part.shape or any(offsets):
            lists = (offsets, sizes, [1] * len(sizes))
            box = " ".join(f"[{', '.join(map(str, entries))}]" for entries in lists)
            text = f"memref.subview {whole.name}{box} : {whole.type} to {part.type}"
            part = replace(part, name=self.define(hint, text, "part"))
        order = [sorted(axes).index(axis) for axis in axes]
        if order == sorted(order):
            return part
        turned = part.with_axes(order)
        before, after = (", ".join(f"d{n}" for n in ns) for ns in (sorted(order), order))
        text = (
            f"memref.transpose {part.name} ({before}) -> ({after}) : {part.type} to {turned.type}"
        )
        return replace(turned, name=self.define(hint, text, "turned"))

    def window(self, window: Subview, axes: Sequence[int] | None = None) -> Value:
        offsets, sizes = ([*map(self.term, given)] for given in (window.offsets, window.sizes))
        return self.subview(self.whole(window.memref), offsets, sizes, axes).value

    def emit(self, op: str, ins: Sequence[Value], outs: Sequence[Value], *clauses: str) -> None:
        operands = f"ins({typed_list(ins)}) outs({typed_list(outs)})"
        self.line(" ".join(filter(None, [f"hivm.hir.{op}", operands, *clauses])))

    def write_barrier(self, pipe: Pipe | None) -> None:
        if pipe is not Pipe.MTE1:
            self.line(f"hivm.hir.pipe_barrier[<PIPE_{pipe or 'ALL'}>]")

    def write_if_positive(self, sizes: Sequence[SSAValue], write: Callable[[], None]) -> None:
        if not sizes:
            return write()
        test = f"arith.cmpi sgt, {self._name(sizes[0])}, {self.index(0).name} : index"
        with self.braces(f"scf.if {self.define('any', test)}"):
            return self.write_if_positive(sizes[1:], write)

    # Ops

    def write_instruction(self, op: npu.Instruction) -> None:
        if is_factor_move(op):
            self._held = self._held or []
            return super().write_instruction(op) if op.opcode.opcode not in self.rules else None
        if isinstance(op, npu.CubeOp):
            self.factor_moves = [move and Use.of(move) for move in self._moves[op]]
        held, self._held = self._held or [], None
        super().write_instruction(op)
        for text in held:
            self.line(text)
        return None

    def write_op(self, op: Operation) -> None:
        match op:
            case npu.BufferOp():
                self._write_buffer(op)
            case npu.FlagOp():
                self._write_flag(op)
            case npu.CrossFlagOp():
                if (text := cross_flag_text(op)) is not None:
                    self.line(text)
            case npu.CoreOp():
                self._write_program(op)
            case arith.ConstantOp():
                self._names[op.result] = self.constant(scalar_function(op)(), op.result.type).name
            case _ if isinstance(op, SCALAR_OPS):
                self.line(f"{self._name(op.results[0])} = {op.name} {self._scalar_operands(op)}")
            case scf.ForOp() | scf.IfOp() | scf.WhileOp():
                self._write_control(op)
            case memref.DimOp():
                self._write_size(op)
            case memref.CastOp():
                self._memrefs[op.dest] = self.whole(op.source)
            case GetDataOp():
                self._write_get_data(op)
            case ViewOp() | ReinterpretOp():
                self._memrefs[op.result] = self._alias(op)
            case _:
                raise UnsupportedError

    def _name(self, value: SSAValue) -> str:
        if value not in self._names:
            self._names[value] = f"%{self.names.of_value(value.name_hint)}"
        return self._names[value]

    def _value(self, value: SSAValue) -> Value:
        if is_memref(value):
            raise UnsupportedError("it carries only scalars")
        return Value(self._name(value), str(value.type))

    def _parameter(self, value: SSAValue) -> Value:
        if not is_memref(value):
            return self._value(value)
        shaped, name = Shaped.of(value), f"%{self.names.of_value(value.name_hint, 'gm')}"
        shape = tuple(size if size >= 0 else None for size in shaped.shape)
        strides = (*[None] * (shaped.rank - 1), 1)
        self._memrefs[value] = Memref(name, Space.GM, shaped.dtype, shape, strides, None)
        return self._memrefs[value].value

    def _write_buffer(self, op: npu.BufferOp) -> None:
        window = Subview.of(npu.Operand.whole(op.result))
        users = (use.operation for use in op.result.uses)
        # The vendor's compiler adds the scratch that its routines need.
        parts = [user.parts for user in users if isinstance(user, npu.Instruction)]
        is_operand = any(x.memref is op.result for p in parts for x in (*p.ins, *p.outs))
        # The layout of a product in l0c follows its valid shape, so each use has its own.
        if window.space not in (Space.UB, Space.L1) or not is_operand:
            return
        shape = window.shaped.padded_shape
        if feeds_table(window):
            shape = (*window.shaped.shape[:-1], shape[-1])
        elif window.space is Space.L1 and len(shape) >= 2:
            width = window.dtype.c0
            *outer, rows, columns = shape
            shape = (*outer, columns // width, ceil_div(rows, FRACTAL_ROWS), FRACTAL_ROWS, width)
        name = f"%{self.names.of_value(op.result.name_hint, window.space)}"
        buffer = self._memrefs[op.result] = Memref.dense(name, window.space, window.dtype, shape)
        address = self.constant(window.address, i64)
        self.line(f"{name} = hivm.hir.pointer_cast({address.name}) : {buffer.type}")

    def _write_flag(self, op: npu.FlagOp) -> None:
        source, target, event = op.flag
        is_set = isinstance(op, npu.SetFlagOp)
        name = "set_flag" if is_set else "wait_flag"
        text = f"hivm.hir.{name}[<PIPE_{source}>, <PIPE_{target}>, <EVENT_ID{event}>]"
        if {source, target} == _INSIDE_MATMUL:
            return
        if source is Pipe.MTE1 and self._held is not None:
            self._held.append(text)  # l1 is free only after the `mmadL1` that is about to come
        else:
            self.line(text)

    def _write_program(self, op: npu.CoreOp) -> None:
        """Each kind of core has a function of its own, and the two vector cores share theirs."""
        if not self.leaf.chip.joins_cores:
            raise UnsupportedError(NO_RINGS)
        if op.unit.core is not self._core:
            return
        if self._core is Core.AIC:
            self.write_block(op.body)
            return
        number = self.define("sub_block", "hivm.hir.get_sub_block_idx -> i64")
        test = f"arith.cmpi eq, {number}, {self.constant(op.unit.sub_block, i64).name} : i64"
        with self.braces(f"scf.if {self.define('own', test)}"):
            self.write_block(op.body)

    def _scalar_operands(self, op: Operation) -> str:
        names = ", ".join(map(self._name, op.operands))
        source, result = op.operands[0].type, op.results[0].type
        match op:
            case arith.CmpiOp():
                predicate = arith.CMPI_COMPARISON_OPERATIONS[op.predicate.value.data]
                return f"{predicate}, {names} : {source}"
            case arith.CmpfOp():
                predicate = arith.CMPF_COMPARISON_OPERATIONS[op.predicate.value.data]
                return f"{predicate}, {names} : {source}"
            case _ if len(op.operands) == 1 and not isinstance(op, arith.NegfOp):
                return f"{names} : {source} to {result}"
            case _:
                return f"{names} : {result}"

    def _write_size(self, op: memref.DimOp) -> None:
        if Shaped.of(op.source).on_chip:
            raise UnsupportedError("it pads a buffer")
        source = self.whole(op.source)
        operands = f"{source.name}, {self._name(op.index)} : {source.type}"
        self.line(f"{self._name(op.result)} = memref.dim {operands}")

    def _write_get_data(self, op: GetDataOp) -> None:
        source = self.whole(op.operands[0])
        if source.space not in (Space.GM, Space.UB) or str(source.dtype).startswith("u"):
            raise UnsupportedError(f"it cannot read {source.dtype} from {source.space}")
        place = ", ".join(self.index(self.term(at)).name for at in op.parts.offsets[0])
        name = f"%{self.names.of_value(op.result.name_hint)}"
        self.line(f"{name} = memref.load {source.name}[{place}] : {source.type}")
        element = Value(name, element_type(source.dtype))
        if element.type != str(op.result.type):
            how = "index_cast" if op.result.type == INDEX else "trunci"
            element = self._converted(how, element, op.result.type)
        self._names[op.result] = element.name

    def _alias(self, op: ViewOp | ReinterpretOp) -> Memref:
        (source,), (offsets,), valid, _ = op.parts
        whole, (shape, dtype, _) = self.whole(source), Shaped.of(op.result)
        if not valid and min(shape) < 0:
            raise UnsupportedError("the size of this view is not stated")
        rank, sizes = len(whole.shape), [*map(self.term, valid or shape)]
        if isinstance(op, ReinterpretOp):
            return self.placed(op.result.name_hint, self._address(whole), Space.GM, dtype, sizes)
        start, dropped = [*map(self.term, offsets or (0,) * rank)], rank - len(shape)
        return self.subview(whole, start, [*[1] * dropped, *sizes], range(dropped, rank))

    def _address(self, tensor: Memref) -> Value:
        """Of the first element."""
        given, count = typed_list([tensor.value]), 2 * len(tensor.shape) + 2
        base = self.define("base", f"memref.extract_aligned_pointer_as_index {given} -> index")
        layout = f"%{self.names.of_value('layout')}"
        types = [Memref.dense(layout, Space.GM, tensor.dtype, []).type, *["index"] * (count - 1)]
        self.line(
            f"{layout}:{count} = memref.extract_strided_metadata {given} -> {', '.join(types)}"
        )
        size = self.index(tensor.dtype.size).name
        offset = self.define("offset", f"arith.muli {layout}#1, {size} : index")
        address = self.define("address", f"arith.addi {base}, {offset} : index")
        return self._converted("index_cast", self.index(address), i64)

    # Control flow

    def _write_control(self, op: scf.ForOp | scf.IfOp | scf.WhileOp) -> None:
        results = [*map(self._value, op.results)]
        start = f"{', '.join(x.name for x in results)} = " if results else ""
        gives = f" -> ({', '.join(x.type for x in results)})"
        if isinstance(op, scf.IfOp):
            self.line(f"{start}scf.if {self._name(op.cond)}{gives * bool(results)} {{")
            self._write_body(op.true_region.block)
            if op.false_region.blocks:
                self.line("} else {")
                self._write_body(op.false_region.block)
        elif isinstance(op, scf.ForOp):
            index, *carried = op.body.block.args
            i, low, high, step = map(self._name, (index, op.lb, op.ub, op.step))
            carries = f" iter_args({self._bindings(carried, op.iter_args)}){gives}" * bool(results)
            kind = f" : {index.type}" * (index.type != INDEX)
            self.line(f"{start}scf.for {i} = {low} to {high} step {step}{carries}{kind} {{")
            self._write_body(op.body.block)
        else:
            self._write_while(op, start, gives)
        self.line("}")

    def _bindings(self, names: Sequence[SSAValue], values: Sequence[SSAValue]) -> str:
        return ", ".join(f"{self._name(a)} = {self._name(b)}" for a, b in zip(names, values))

    def _write_body(self, block: Block) -> None:
        with self.indented():
            if yielded := self.write_block(block):
                self.line(f"scf.yield {typed_list([*map(self._value, yielded)])}")

    def _write_while(self, op: scf.WhileOp, start: str, gives: str) -> None:
        test, body = op.before_region.block, op.after_region.block
        takes = ", ".join(self._value(x).type for x in op.arguments)
        self.line(
            f"{start}scf.while ({self._bindings(test.args, op.arguments)}) : ({takes}){gives} {{"
        )
        with self.indented():
            condition, *passed = map(self._value, self.write_block(test))
            self.line(
                f"scf.condition({condition.name}) {typed_list(passed) * bool(passed)}".rstrip()
            )
        self.line("} do {")
        self.line(f"^body({', '.join(': '.join(self._value(x)) for x in body.args)}):")
        self._write_body(body)
        if not op.arguments:
            self.line("  scf.yield")
