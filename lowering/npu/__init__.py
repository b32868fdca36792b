"""The `npu` dialect: what a leaf is on the hardware.

    %t = npu.buffer {address = 0} : memref<16x64xf32, #tile.space<ub>>
    npu.copy copy_in ins(%x[%row, 0] size [%h, 64]) outs(%t size [%h, 64]) : (types)
    npu.set_flag <MTE2, V, 0>
    npu.wait_flag <MTE2, V, 0>
    npu.vector exp ins(%t size [%h, 64]) outs(%e size [%h, 64]) : (types)
    npu.barrier <V>

An instruction names the `tile` opcode that it carries out, and the exact window that it touches in
each operand. A buffer is row-major in its `Shaped.padded_shape`. Besides these ops a leaf may hold
`scf`, `arith`, `memref.dim`, `tile.get_data`, and `tile` ops that alias a global memref.

A mixed leaf has an `npu.core` for each of its cores, and flags between them: see docs/mixed.md.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import ClassVar, NamedTuple, Self, cast

from xdsl.dialects import func
from xdsl.dialects.builtin import IntegerAttr, StringAttr, UnitAttr
from xdsl.ir import Attribute, Block, Dialect, Operation, OpTraits, Region, SSAValue
from xdsl.parser import Parser, UnresolvedOperand
from xdsl.printer import Printer
from xdsl.traits import (
    EffectInstance,
    IsTerminator,
    MemoryAllocEffect,
    MemoryEffect,
    MemoryEffectKind,
)

from ...tile_dialect.diagnostics import OpError, suggestion
from ...tile_dialect.hardware.units import Core, Pipe, Space
from ...tile_dialect.ops import index_lists, printing
from ...tile_dialect.ops.base import PlainOp
from ...tile_dialect.ops.conv_copies import ConvCopyOp
from ...tile_dialect.ops.copy import L1ToL0AtOp, L1ToL0bOp
from ...tile_dialect.ops.index_lists import STATIC_INDICES
from ...tile_dialect.ops.matmul import MatmulOp
from ...tile_dialect.ops.opcode import OPCODES, Opcode, Signature
from ...tile_dialect.ops.options import Kind, Option, check_names, read_options, to_attribute
from ...tile_dialect.ops.transfer import TransferOp
from ...tile_dialect.ops.vector import VectorOp
from ...tile_dialect.types.indices import Indices, fold
from ...tile_dialect.types.shaped import Shaped, is_memref
from .sync_ops import SYNC_OPS as SYNC_OPS
from .sync_ops import BarrierOp as BarrierOp
from .sync_ops import CrossFlag as CrossFlag
from .sync_ops import CrossFlagOp as CrossFlagOp
from .sync_ops import Flag as Flag
from .sync_ops import FlagOp as FlagOp
from .sync_ops import SetCrossFlagOp as SetCrossFlagOp
from .sync_ops import SetFlagOp as SetFlagOp
from .sync_ops import SyncOp as SyncOp
from .sync_ops import Unit as Unit
from .sync_ops import WaitCrossFlagOp as WaitCrossFlagOp
from .sync_ops import WaitFlagOp as WaitFlagOp

_ADDRESS = Option("address", Kind.INTEGER)
_SLOT = Option("slot", Kind.INTEGER)
_SUB_BLOCK = Option("sub_block", Kind.INTEGER, default=0)
_UNIT = Option("unit", Kind.TEXT, required=True, choices=tuple(Unit))
_OPCODE = Option("opcode", Kind.TEXT, required=True)
_COUNTS = Option("counts", Kind.INTEGERS, required=True)
_PIECEWISE = Option.flag("piecewise")
_CLAUSES = ("ins", "outs", "scratch")


class BufferOp(PlainOp):
    """Room for a tile in an on-chip memory. It has an `address`, in bytes, once it is planned.

    Its contents last while control stays inside the block that defines it. `slot` marks one of
    several buffers that the iterations of a loop take in turn. Of a buffer in ub that the cores of
    a mixed leaf share, `sub_block` says which vector core has it.
    """

    name = "npu.buffer"
    traits = OpTraits(lambda: (MemoryAllocEffect(),))

    @classmethod
    def get(cls, shaped: Shaped, address: int | None = None) -> Self:
        op = cls.create(result_types=[shaped.memref()])
        if address is not None:
            op.set_address(address)
        return op

    @property
    def result(self) -> SSAValue:
        return self.results[0]

    @property
    def address(self) -> int | None:
        attribute = self.attributes.get(_ADDRESS.name)
        return None if attribute is None else cast(IntegerAttr, attribute).value.data

    def set_address(self, address: int) -> None:
        self.attributes[_ADDRESS.name] = to_attribute(address)

    @property
    def is_slot(self) -> bool:
        return _SLOT.name in self.attributes

    def set_slot(self, slot: int) -> None:
        self.attributes[_SLOT.name] = to_attribute(slot)

    @property
    def sub_block(self) -> int:
        return read_options((_SUB_BLOCK,), self.attributes)[_SUB_BLOCK.name]

    def set_sub_block(self, sub_block: int) -> None:
        self.attributes[_SUB_BLOCK.name] = to_attribute(sub_block)

    def verify_(self) -> None:
        check_names((_ADDRESS, _SLOT, _SUB_BLOCK), self.attributes, ())
        read_options((_ADDRESS, _SLOT), self.attributes)
        if self.sub_block not in (0, 1):
            raise OpError(f"'sub_block' must be 0 or 1, not {self.sub_block}")
        if self.operands or self.regions or len(self.results) != 1 or not is_memref(self.result):
            raise OpError("takes nothing and gives one memref")
        shaped = Shaped.of(self.result)
        if not shaped.on_chip or min(shaped.shape, default=0) < 1:
            raise OpError("a buffer is on chip, with a static shape that is not empty")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        attributes = parser.parse_optional_attr_dict()
        parser.parse_punctuation(":")
        return cls.create(result_types=[parser.parse_type()], attributes=attributes)

    def print(self, printer: Printer) -> None:
        printer.print_op_attributes(self.attributes)
        printer.print_string(" : ")
        printer.print_attribute(self.result.type)


class Operand(NamedTuple):
    """A window of a buffer or of a global memref."""

    memref: SSAValue
    offsets: Indices
    sizes: Indices

    @staticmethod
    def whole(buffer: SSAValue) -> Operand:
        shape = Shaped.of(buffer).shape
        return Operand(buffer, (0,) * len(shape), shape)


class InstructionParts(NamedTuple):
    ins: Sequence[Operand]
    outs: Sequence[Operand]
    scratch: Sequence[Operand] = ()
    """Overwritten with unspecified bytes."""
    scalars: Sequence[SSAValue] = ()
    """At most one, which stands for the opcode's `scalar`."""


class _InstructionEffects(MemoryEffect):
    @classmethod
    def get_effects(cls, op: Operation) -> set[EffectInstance]:
        ins, outs, scratch, _ = cast(Instruction, op).parts
        reads = {EffectInstance(MemoryEffectKind.READ, operand.memref) for operand in ins}
        written = [x.memref for x in (*outs, *scratch)] or [None]  # a print must not look dead
        return reads | {EffectInstance(MemoryEffectKind.WRITE, memref) for memref in written}


class Instruction(PlainOp):
    """`opcode.execute` on windows. With an empty output window it does nothing."""

    traits = OpTraits(lambda: (_InstructionEffects(),))
    family: ClassVar[type[Opcode]]
    own_options: ClassVar[tuple[Option, ...]] = ()
    """Besides those of its opcode."""

    @classmethod
    def get(
        cls, opcode: str, parts: InstructionParts, attributes: Mapping[str, Attribute] | None = None
    ) -> Self:
        windows = [*parts.ins, *parts.outs, *parts.scratch]
        static, indices = index_lists.pack(entries for x in windows for entries in x[1:])
        stored = {
            **(attributes or {}),
            _OPCODE.name: to_attribute(opcode),
            _COUNTS.name: to_attribute(tuple(map(len, parts[:3]))),
            STATIC_INDICES: static,
        }
        operands = [*(window.memref for window in windows), *parts.scalars, *indices]
        return cls.create(operands=operands, attributes=stored)

    @property
    def opcode(self) -> type[Opcode]:
        return OPCODES[cast(StringAttr, self.attributes[_OPCODE.name]).data]

    @property
    def parts(self) -> InstructionParts:
        operands = tuple(self.operands)
        lists, end = index_lists.unpack(self, operands)
        windows = list(map(Operand, operands, lists[::2], lists[1::2]))
        ins, outs, _ = cast("tuple[int, ...]", _COUNTS.read(self.attributes[_COUNTS.name]))
        return InstructionParts(
            windows[:ins],
            windows[ins : ins + outs],
            windows[ins + outs :],
            operands[len(windows) : end],
        )

    @property
    def signature(self) -> Signature:
        """The use of the opcode that this stands for."""
        opcode = self.opcode
        ins, outs = (tuple(Shaped.of(x.memref) for x in group) for group in self.parts[:2])
        options = read_options(opcode.options, self.attributes)
        stores = len(outs) == 1 and opcode.destination(len(ins) + 1) is not None
        if stores and (len(ins) not in opcode.input_counts or not outs[0].on_chip):
            return Signature((*ins, *outs), outs if outs[0].on_chip else (), options)
        return Signature(ins, outs, options)

    @property
    def pipe(self) -> Pipe:
        return self.opcode.pipe(self.signature)

    @property
    def core(self) -> Core | None:
        return self.opcode.core(self.signature)

    def verify_(self) -> None:
        stated = read_options((_OPCODE, _COUNTS), self.attributes)
        name, counts = stated[_OPCODE.name], stated[_COUNTS.name]
        if name not in OPCODES or not issubclass(OPCODES[name], self.family):
            own = [key for key, opcode in OPCODES.items() if issubclass(opcode, self.family)]
            raise OpError(f"has no opcode '{name}'{suggestion(name, own)}")
        index_lists.verify(self, self.operands)
        lists, end = index_lists.unpack(self, self.operands)
        laid_out = (
            len(counts) == 3 and min(counts) >= 0 and len(lists) == 2 * sum(counts) <= 2 * end
        )
        if not laid_out or self.results or self.regions:
            raise OpError("the operands do not match 'counts'")
        parts = self.parts
        for operand in (*parts.ins, *parts.outs, *parts.scratch):
            if not is_memref(operand.memref):
                raise OpError(f"takes memrefs, not {operand.memref.type}")
            shaped = Shaped.of(operand.memref)
            if not len(operand.offsets) == len(operand.sizes) == shaped.rank:
                raise OpError(f"a window of {shaped} needs {shaped.rank} offsets and sizes")
            if any(isinstance(size, int) and size < 0 for size in operand.sizes):
                raise OpError(f"a window of {shaped} needs a size, and none may be negative")
        options = (*self.opcode.options, *self.own_options)
        check_names(options, self.attributes, self._hidden_attributes())
        read_options(self.own_options, self.attributes)
        sig = self.signature
        try:
            self.opcode.check_signature(sig, parts.scalars)
        except OpError:
            # Buffers of different shapes will do, if the windows in them agree.
            self.opcode.check_signature(_on_windows(self._in_common(sig), parts), parts.scalars)
        self.opcode.pipe(sig)
        if any(Shaped.of(operand.memref).space is not Space.UB for operand in parts.scratch):
            raise OpError("scratch must be in ub")

    def _in_common(self, sig: Signature) -> Signature:
        """The buffers, less the room that no window of theirs can use."""
        return sig

    @staticmethod
    def _hidden_attributes() -> tuple[str, ...]:
        return _OPCODE.name, _COUNTS.name, STATIC_INDICES

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        opcode = parser.parse_identifier()

        def parse_window() -> tuple[UnresolvedOperand, Indices, Indices]:
            name = parser.parse_unresolved_operand()
            offsets = index_lists.parse_optional(parser)
            return name, offsets, index_lists.parse_after_keyword(parser, "size")

        groups = [
            parser.parse_comma_separated_list(parser.Delimiter.PAREN, parse_window)
            if parser.parse_optional_keyword(keyword)
            else []
            for keyword in _CLAUSES
        ]
        scalars = parser.parse_op_args_list() if parser.parse_optional_keyword("scalar") else []
        attributes = parser.parse_optional_attr_dict()
        parser.parse_punctuation(":")
        position = parser.pos
        types = parser.parse_comma_separated_list(parser.Delimiter.PAREN, parser.parse_type)
        names = [window[0] for group in groups for window in group] + scalars
        values = iter(parser.resolve_operands(names, types, position))

        def operand(offsets: Indices, sizes: Indices) -> Operand:
            whole = Operand.whole(next(values))
            if not sizes and any(cast(int, size) < 0 for size in whole.sizes):
                parser.raise_error("a window of a memref with a '?' needs a size", position)
            return Operand(whole.memref, offsets or whole.offsets, sizes or whole.sizes)

        ins, outs, scratch = ([operand(*window[1:]) for window in group] for group in groups)
        return cls.get(opcode, InstructionParts(ins, outs, scratch, list(values)), attributes)

    def print(self, printer: Printer) -> None:
        def print_window(operand: Operand) -> None:
            whole = Operand.whole(operand.memref)
            printer.print_operand(operand.memref)
            if operand.offsets != whole.offsets:
                index_lists.print_list(printer, operand.offsets)
            if operand.sizes != whole.sizes:
                index_lists.print_list(printer, operand.sizes, " size ")

        ins, outs, scratch, scalars = self.parts
        printer.print_string(f" {self.opcode.opcode}")
        for keyword, group in zip(_CLAUSES, (ins, outs, scratch)):
            if group:
                printer.print_string(f" {keyword}")
                with printer.in_parens():
                    printer.print_list(group, print_window)
        if scalars:
            printer.print_string(" scalar")
            printer.print_operands(scalars)
        printer.print_op_attributes(self.attributes, reserved_attr_names=self._hidden_attributes())
        printer.print_string(" : ")
        values = [*(operand.memref for operand in (*ins, *outs, *scratch)), *scalars]
        with printer.in_parens():
            printer.print_list((value.type for value in values), printer.print_attribute)


def _on_windows(sig: Signature, parts: InstructionParts) -> Signature:
    def cut(shaped: Shaped, operand: Operand) -> Shaped:
        sizes = zip(operand.sizes, shaped.shape)
        return shaped._replace(shape=tuple(n if isinstance(n, int) else full for n, full in sizes))

    inputs = map(cut, sig.inputs, (*parts.ins, *parts.outs))
    return sig._replace(inputs=tuple(inputs), results=tuple(map(cut, sig.results, parts.outs)))


def row_axis(sizes: Indices) -> int | None:
    """Counted from the end, the innermost axis of a window that may have several rows."""
    return next((-n for n in range(2, len(sizes) + 1) if fold(sizes[-n]) != 1), None)


class CopyOp(Instruction):
    """A load, a store or a move. The two spaces decide the pipe.

    If it is `piecewise` and the chip's rules forbid it as one instruction, it is made in bands of
    rows, row by row, or element by element.
    """

    name = "npu.copy"
    family = TransferOp
    own_options = (_PIECEWISE,)

    @property
    def is_piecewise(self) -> bool:
        return read_options(self.own_options, self.attributes)[_PIECEWISE.name]

    def set_piecewise(self) -> None:
        self.attributes[_PIECEWISE.name] = UnitAttr()

    @property
    def moves_squares(self) -> bool:
        return issubclass(self.opcode, L1ToL0AtOp | L1ToL0bOp)

    @property
    def loads_matrix(self) -> bool:
        """From gm into l1. A convolution's loads move runs of blocks instead, at any pitch."""
        ins, outs, _, _ = self.parts
        ends = [Shaped.of(x.memref).space for x in (ins[0], outs[0])]
        return ends == [Space.GM, Space.L1] and not issubclass(self.opcode, ConvCopyOp)


class VectorInstructionOp(Instruction):
    """An instruction of the vector unit."""

    name = "npu.vector"
    family = VectorOp


class CubeOp(Instruction):
    """A matmul."""

    name = "npu.cube"
    family = MatmulOp

    def _in_common(self, sig: Signature) -> Signature:
        """A factor that was transposed on its way may be padded to whole squares."""
        (a, b, *rest), c = sig.inputs, sig.results[0]
        if not a.rank == b.rank == c.rank == 2:
            return sig
        m, k, n = map(min, (a.shape[0], *b.shape), (c.shape[0], a.shape[1], c.shape[1]))
        return sig._replace(inputs=(a._replace(shape=(m, k)), b._replace(shape=(k, n)), *rest))


class PrintOp(Instruction):
    """Prints its inputs from the scalar unit."""

    name = "npu.print"
    family = printing.PrintOp


INSTRUCTIONS = (CopyOp, VectorInstructionOp, CubeOp, PrintOp)


def instruction_for(opcode: type[Opcode]) -> type[Instruction] | None:
    return next((kind for kind in INSTRUCTIONS if issubclass(opcode, kind.family)), None)


class EndOp(PlainOp):
    """Ends the program of a core."""

    name = "npu.end"
    traits = OpTraits(lambda: (IsTerminator(),))

    def verify_(self) -> None:
        if self.operands or self.results or self.regions or self.attributes:
            raise OpError("takes and gives nothing")
        if not isinstance(self.parent_op(), CoreOp) or self.next_op is not None:
            raise OpError("stands only at the end of an npu.core")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        return cls.create()

    def print(self, printer: Printer) -> None:
        pass


class CoreOp(PlainOp):
    """The program of one core of a mixed leaf. All of a leaf's programs start together.

    They close the leaf's body, which besides them holds only the buffers that two cores touch.
    """

    name = "npu.core"
    traits = OpTraits(lambda: ())

    @classmethod
    def get(cls, unit: Unit, body: Region) -> Self:
        return cls.create(attributes={_UNIT.name: to_attribute(unit.value)}, regions=[body])

    @property
    def unit(self) -> Unit:
        return Unit(_UNIT.read(self.attributes[_UNIT.name]))

    @property
    def body(self) -> Block:
        return self.regions[0].block

    def verify_(self) -> None:
        check_names((_UNIT,), self.attributes, ())
        read_options((_UNIT,), self.attributes)
        one_block = [len(region.blocks) for region in self.regions] == [1]
        if self.operands or self.results or not one_block or self.body.args:
            raise OpError("takes one block, and no operands or arguments")
        if not isinstance(self.body.last_op, EndOp):
            raise OpError("its program must end with npu.end")
        if not isinstance(leaf := self.parent_op(), func.FuncOp):
            raise OpError("stands directly in a leaf")
        for op in leaf.body.ops:
            if isinstance(op, CoreOp):
                if op is not self and op.attributes.get(_UNIT.name) == self.attributes[_UNIT.name]:
                    raise OpError(f"this leaf has two programs for {self.unit}")
            elif not isinstance(op, BufferOp | func.ReturnOp):
                raise OpError(f"a mixed leaf holds only buffers and programs, not {op.name}")
        if isinstance(self.next_op, BufferOp):
            raise OpError("the shared buffers come before the programs")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        with parser.in_angle_brackets():
            unit = to_attribute(parser.parse_identifier())
        return cls.create(attributes={_UNIT.name: unit}, regions=[parser.parse_region()])

    def print(self, printer: Printer) -> None:
        printer.print_string(f" <{self.unit}> ")
        printer.print_region(self.regions[0])


def programs_of(leaf: func.FuncOp) -> list[CoreOp]:
    """Empty unless the leaf is a mixed one."""
    return [op for op in leaf.body.ops if isinstance(op, CoreOp)]


Npu = Dialect("npu", [BufferOp, *INSTRUCTIONS, *SYNC_OPS, CoreOp, EndOp], [])
