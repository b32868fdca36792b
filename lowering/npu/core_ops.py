"""`npu.core`: the program that one core runs of a mixed leaf."""

from __future__ import annotations

from typing import Self

from xdsl.dialects import func
from xdsl.ir import Block, OpTraits, Region
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import (
    IsTerminator,
)

from ...tile_dialect.diagnostics import OpError
from ...tile_dialect.ops.base import PlainOp
from ...tile_dialect.ops.options import Kind, Option, check_names, read_options, to_attribute
from .buffer_ops import BufferOp
from .sync_ops import Unit

_UNIT = Option("unit", Kind.TEXT, required=True, choices=tuple(Unit))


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
