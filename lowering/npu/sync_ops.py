"""The ops of the `npu` dialect that order pipes and cores. `npu` names them all."""

from __future__ import annotations

from enum import StrEnum
from typing import ClassVar, NamedTuple, Self

from xdsl.dialects.builtin import StringAttr, UnitAttr
from xdsl.ir import Attribute, Operation, OpTraits
from xdsl.parser import Parser
from xdsl.printer import Printer

from ...tile_dialect.diagnostics import OpError
from ...tile_dialect.hardware.units import Core, Pipe
from ...tile_dialect.ops.base import PlainOp
from ...tile_dialect.ops.options import Kind, Option, check_names, read_options, to_attribute
from ...tile_dialect.ops.sync import FLAG_OPTIONS, check_cross_flag, check_flag

CROSS_FLAG_IDS = 11
"""Of the 16 that join a cube core to each vector core. The vendor's libraries take the rest."""


class Flag(NamedTuple):
    """One bit, raised by the source pipe and lowered by the target pipe."""

    source: Pipe
    target: Pipe
    event: int

    def __str__(self) -> str:
        return f"<{self.source}, {self.target}, {self.event}>"


_ALL_PIPES = "ALL"
_UNIT_FLAG = Option.flag("unit_flag")
_BARRIER_PIPE = Option("pipe", Kind.TEXT, required=True, choices=(*Pipe, _ALL_PIPES))


class SyncOp(PlainOp):
    """Orders pipes. It is written as its attributes in angle brackets."""

    traits = OpTraits(lambda: ())
    options: ClassVar[tuple[Option, ...]]
    hints: ClassVar[tuple[Option, ...]] = ()
    """Attributes that change only the time. They follow in braces."""

    @property
    def pipe(self) -> Pipe | None:
        """The one that runs this op. None for all pipes."""
        raise NotImplementedError

    def verify_(self) -> None:
        if self.operands or self.results or self.regions:
            raise OpError("takes no operands and gives no results")
        check_names((*self.options, *self.hints), self.attributes, ())
        read_options((*self.options, *self.hints), self.attributes)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        attributes: dict[str, Attribute] = {}
        with parser.in_angle_brackets():
            for option in cls.options:
                if attributes:
                    parser.parse_punctuation(",")
                value = parser.parse_identifier() if option.choices else parser.parse_integer()
                attributes[option.name] = to_attribute(value)
        hints = parser.parse_optional_attr_dict() if cls.hints else {}
        return cls.create(attributes=hints | attributes)

    def print(self, printer: Printer) -> None:
        values = read_options(self.options, self.attributes).values()
        printer.print_string(f" <{', '.join(map(str, values))}>")
        if self.hints:
            shown = [option.name for option in self.options]
            printer.print_op_attributes(self.attributes, reserved_attr_names=shown)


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

    @property
    def pipe(self) -> Pipe:
        return self.flag.source


class WaitFlagOp(FlagOp):
    """Holds the target pipe until the flag is up, then lowers it.

    With `unit_flag`, M and FIX hand l0c over a fractal at a time. The next instruction then starts
    along with the last one before the set, and stays behind it. The same accesses are ordered.
    """

    name = "npu.wait_flag"
    hints = (_UNIT_FLAG,)

    @classmethod
    def get(cls, flag: Flag, *, unit_flag: bool = False) -> Self:
        op = super().get(flag)
        if unit_flag:
            op.attributes[_UNIT_FLAG.name] = UnitAttr()
        return op

    @property
    def unit_flag(self) -> bool:
        return read_options(self.hints, self.attributes)[_UNIT_FLAG.name]

    def verify_(self) -> None:
        super().verify_()
        if self.unit_flag and set(self.flag[:2]) != {Pipe.M, Pipe.FIX}:
            raise OpError(f"'{_UNIT_FLAG.name}' is for flags between M and FIX")

    @property
    def pipe(self) -> Pipe:
        return self.flag.target


class BarrierOp(SyncOp):
    """Later work of a pipe, or of `ALL`, starts only when the earlier work is finished."""

    name = "npu.barrier"
    options = (_BARRIER_PIPE,)

    @classmethod
    def get(cls, pipe: Pipe | None) -> Self:
        return cls.create(attributes={_BARRIER_PIPE.name: StringAttr(str(pipe or _ALL_PIPES))})

    @property
    def pipe(self) -> Pipe | None:
        name = _BARRIER_PIPE.read(self.attributes[_BARRIER_PIPE.name])
        return None if name == _ALL_PIPES else Pipe(name)


class Unit(StrEnum):
    """One of the three cores that run a mixed leaf together."""

    AIC = "AIC"
    AIV0 = "AIV0"
    AIV1 = "AIV1"

    @staticmethod
    def vector(sub_block: int) -> Unit:
        return Unit.AIV1 if sub_block else Unit.AIV0

    @property
    def core(self) -> Core:
        return Core.AIC if self is Unit.AIC else Core.AIV

    @property
    def sub_block(self) -> int:
        return int(self is Unit.AIV1)


class CrossFlag(NamedTuple):
    """A counter between a cube core and a vector core. The two cores and the id name it."""

    source: Unit
    source_pipe: Pipe
    target: Unit
    target_pipe: Pipe
    event: int

    def __str__(self) -> str:
        return f"<{', '.join(map(str, self))}>"


class CrossFlagOp(SyncOp):
    options = (
        Option("src_core", Kind.TEXT, required=True, choices=tuple(Unit)),
        FLAG_OPTIONS[0],
        Option("dst_core", Kind.TEXT, required=True, choices=tuple(Unit)),
        *FLAG_OPTIONS[1:],
    )

    @classmethod
    def get(cls, flag: CrossFlag) -> Self:
        values = (*map(str, flag[:4]), flag.event)
        return cls.create(attributes={o.name: to_attribute(v) for o, v in zip(cls.options, values)})

    @property
    def flag(self) -> CrossFlag:
        source, sender, target, waiter, event = read_options(self.options, self.attributes).values()
        return CrossFlag(Unit(source), Pipe(sender), Unit(target), Pipe(waiter), event)

    @property
    def place(self) -> tuple[Unit, Pipe]:
        """The core and the pipe that run this op."""
        raise NotImplementedError

    @property
    def pipe(self) -> Pipe:
        return self.place[1]

    def verify_(self) -> None:
        super().verify_()
        source, sender, target, waiter, event = self.flag
        check_cross_flag((source.core, sender), (target.core, waiter), event, CROSS_FLAG_IDS)


class SetCrossFlagOp(CrossFlagOp):
    """Adds one to the counter once the earlier work of its source pipe is finished."""

    name = "npu.set_cross_flag"

    @property
    def place(self) -> tuple[Unit, Pipe]:
        return self.flag[:2]


class WaitCrossFlagOp(CrossFlagOp):
    """Holds the target pipe while the counter is zero, then subtracts one."""

    name = "npu.wait_cross_flag"

    @property
    def place(self) -> tuple[Unit, Pipe]:
        return self.flag[2:4]


def are_pair(first: Operation | None, second: Operation | None) -> bool:
    """Whether one op is a flag for AIV0, and the next does the same for AIV1."""
    if not (isinstance(first, CrossFlagOp) and isinstance(second, type(first))):
        return False
    twin = tuple(Unit.AIV1 if x is Unit.AIV0 else x for x in first.flag)
    return first.next_op is second and first.flag != twin == second.flag


SYNC_OPS = (SetFlagOp, WaitFlagOp, BarrierOp, SetCrossFlagOp, WaitCrossFlagOp)
