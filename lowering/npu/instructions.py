"""The instructions of the `npu` dialect: a `tile` opcode, applied to windows of memrefs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import ClassVar, NamedTuple, Self, cast

from xdsl.dialects.builtin import StringAttr, UnitAttr
from xdsl.ir import Attribute, Operation, OpTraits, SSAValue
from xdsl.parser import Parser, UnresolvedOperand
from xdsl.printer import Printer
from xdsl.traits import (
    EffectInstance,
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
from ...tile_dialect.ops.reduce import RowMaxSingleOp, RowMinSingleOp, RowSumSingleOp
from ...tile_dialect.ops.transfer import TransferOp
from ...tile_dialect.ops.vector import VectorOp
from ...tile_dialect.types.indices import Indices, fold
from ...tile_dialect.types.shaped import Shaped, is_memref

_OPCODE = Option("opcode", Kind.TEXT, required=True)
_COUNTS = Option("counts", Kind.INTEGERS, required=True)
_PIECEWISE = Option.flag("piecewise")
_BY_BLOCKS = Option.flag("by_blocks")
_BLOCK_REDUCTIONS = RowSumSingleOp, RowMaxSingleOp, RowMinSingleOp
_CLAUSES = ("ins", "outs", "scratch")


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
    """An instruction of the vector unit. `by_blocks` changes only its time: see docs/timing.md."""

    name = "npu.vector"
    family = VectorOp
    own_options = (_BY_BLOCKS,)

    @property
    def is_by_blocks(self) -> bool:
        return read_options(self.own_options, self.attributes)[_BY_BLOCKS.name]

    def verify_(self) -> None:
        super().verify_()
        if self.is_by_blocks:
            opcode, sig = self.opcode, self.signature
            reduces = issubclass(opcode, _BLOCK_REDUCTIONS) and opcode.along_rows(sig)
            if not reduces or self.parts.ins[0].sizes[-1] != sig.inputs[0].padded_shape[-1]:
                raise OpError(f"'{_BY_BLOCKS.name}' is for the sum, max or min of whole rows")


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
