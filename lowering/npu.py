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
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import ClassVar, NamedTuple, Self, cast

from xdsl.dialects.builtin import IntegerAttr, StringAttr
from xdsl.ir import Attribute, Dialect, Operation, OpTraits, SSAValue
from xdsl.parser import Parser, UnresolvedOperand
from xdsl.printer import Printer
from xdsl.traits import EffectInstance, MemoryAllocEffect, MemoryEffect, MemoryEffectKind

from ..tile_dialect.diagnostics import OpError, suggestion
from ..tile_dialect.hardware import Core, Pipe, Space
from ..tile_dialect.indices import Indices
from ..tile_dialect.ops import index_lists, printing
from ..tile_dialect.ops.index_lists import STATIC_INDICES
from ..tile_dialect.ops.matmul import MatmulOp
from ..tile_dialect.ops.opcode import OPCODES, Opcode, Signature
from ..tile_dialect.ops.options import Kind, Option, check_names, read_options, to_attribute
from ..tile_dialect.ops.sync import FLAG_OPTIONS, check_flag
from ..tile_dialect.ops.transfer import TransferOp
from ..tile_dialect.ops.vector import VectorOp
from ..tile_dialect.shaped import Shaped, is_memref

_ADDRESS = Option("address", Kind.INTEGER)
_SLOT = Option("slot", Kind.INTEGER)
_OPCODE = Option("opcode", Kind.TEXT, required=True)
_COUNTS = Option("counts", Kind.INTEGERS, required=True)
_CLAUSES = ("ins", "outs", "scratch")


class BufferOp(Operation):
    """Room for a tile in an on-chip memory. It has an `address`, in bytes, once it is planned.

    Its contents last while control stays inside the block that defines it. `slot` marks one of
    several buffers that the trips of a loop take in turn.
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

    def verify_(self) -> None:
        check_names((_ADDRESS, _SLOT), self.attributes, ())
        read_options((_ADDRESS, _SLOT), self.attributes)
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


class Instruction(Operation):
    """`opcode.execute` on windows. With an empty output window it does nothing."""

    traits = OpTraits(lambda: (_InstructionEffects(),))
    family: ClassVar[type[Opcode]]

    @classmethod
    def get(
        cls, opcode: str, parts: InstructionParts, attributes: Mapping[str, Attribute] | None = None
    ) -> Self:
        windows = [*parts.ins, *parts.outs, *parts.scratch]
        static, indices = index_lists.pack(entries for x in windows for entries in x[1:])
        stored = {
            **(attributes or {}),
            _OPCODE.name: StringAttr(opcode),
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
        ins, outs, _ = cast(tuple[int, ...], _COUNTS.read(self.attributes[_COUNTS.name]))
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
        check_names(self.opcode.options, self.attributes, self._hidden_attributes())
        sig = self.signature
        try:
            self.opcode.check_signature(sig, parts.scalars)
        except OpError:
            # Buffers of different shapes will do, if the windows in them agree.
            self.opcode.check_signature(_on_windows(sig, parts), parts.scalars)
        self.opcode.pipe(sig)
        if any(Shaped.of(operand.memref).space is not Space.UB for operand in parts.scratch):
            raise OpError("scratch must be in ub")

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


class CopyOp(Instruction):
    """A load, a store or a move. The two spaces decide the pipe."""

    name = "npu.copy"
    family = TransferOp


class VectorInstructionOp(Instruction):
    """An instruction of the vector unit."""

    name = "npu.vector"
    family = VectorOp


class CubeOp(Instruction):
    """A matmul."""

    name = "npu.cube"
    family = MatmulOp


class PrintOp(Instruction):
    """Prints its inputs from the scalar unit."""

    name = "npu.print"
    family = printing.PrintOp


INSTRUCTIONS = (CopyOp, VectorInstructionOp, CubeOp, PrintOp)


def instruction_for(opcode: type[Opcode]) -> type[Instruction] | None:
    return next((kind for kind in INSTRUCTIONS if issubclass(opcode, kind.family)), None)


class Flag(NamedTuple):
    """One bit, raised by the source pipe and lowered by the target pipe."""

    source: Pipe
    target: Pipe
    event: int

    def __str__(self) -> str:
        return f"<{self.source}, {self.target}, {self.event}>"


_ALL_PIPES = "ALL"
_BARRIER_PIPE = Option("pipe", Kind.TEXT, required=True, choices=(*Pipe, _ALL_PIPES))


class SyncOp(Operation):
    """Orders pipes. It is written as its attributes in angle brackets."""

    traits = OpTraits(lambda: ())
    options: ClassVar[tuple[Option, ...]]

    def verify_(self) -> None:
        if self.operands or self.results or self.regions:
            raise OpError("takes no operands and gives no results")
        check_names(self.options, self.attributes, ())
        read_options(self.options, self.attributes)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        attributes: dict[str, Attribute] = {}
        with parser.in_angle_brackets():
            for option in cls.options:
                if attributes:
                    parser.parse_punctuation(",")
                value = parser.parse_identifier() if option.choices else parser.parse_integer()
                attributes[option.name] = to_attribute(value)
        return cls.create(attributes=attributes)

    def print(self, printer: Printer) -> None:
        values = read_options(self.options, self.attributes).values()
        printer.print_string(f" <{', '.join(map(str, values))}>")


class FlagOp(SyncOp):
    options = FLAG_OPTIONS

    @classmethod
    def get(cls, flag: Flag) -> Self:
        values = (flag.source.value, flag.target.value, flag.event)
        return cls.create(attributes={o.name: to_attribute(v) for o, v in zip(cls.options, values)})

    @property
    def flag(self) -> Flag:
        source, target, event = read_options(self.options, self.attributes).values()
        return Flag(Pipe(source), Pipe(target), event)

    def verify_(self) -> None:
        super().verify_()
        check_flag(*self.flag)


class SetFlagOp(FlagOp):
    """Raises the flag once the earlier work of its source pipe is finished."""

    name = "npu.set_flag"


class WaitFlagOp(FlagOp):
    """Holds the target pipe until the flag is up, then lowers it."""

    name = "npu.wait_flag"


class BarrierOp(SyncOp):
    """Later work of a pipe, or of `ALL`, starts only when the earlier work is finished."""

    name = "npu.barrier"
    options = (_BARRIER_PIPE,)

    @classmethod
    def get(cls, pipe: Pipe | None) -> Self:
        return cls.create(attributes={_BARRIER_PIPE.name: StringAttr(str(pipe or _ALL_PIPES))})

    @property
    def pipe(self) -> Pipe | None:
        """None for all pipes."""
        name = _BARRIER_PIPE.read(self.attributes[_BARRIER_PIPE.name])
        return None if name == _ALL_PIPES else Pipe(name)


Npu = Dialect("npu", [BufferOp, *INSTRUCTIONS, SetFlagOp, WaitFlagOp, BarrierOp], [])
