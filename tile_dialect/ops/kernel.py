"""`tile.kernel`: ops on whole tensors that run as one loop nest.

%sum, %difference = tile.kernel {schedule = #tile.schedule<...>} -> (!x, !x) {
  %s = tile.add %a, %b : (!x, !x) -> !x
  %d = tile.sub %a, %b : (!x, !x) -> !x
  tile.yield %s, %d : (!x, !x) -> ()
}

Its ops use the values around it directly. It computes what its body does.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Self

from xdsl.ir import Block, Operation, OpTraits, Region, SSAValue
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import IsTerminator, Pure, RecursiveMemoryEffect

from ..diagnostics import OpError, suggestion
from ..types.schedule import Schedule, ScheduleAttr
from ..types.shaped import Shaped, is_tensor
from .base import PlainOp, TileOp
from .opcode import Opcode

SCHEDULE = "schedule"


class YieldOp(TileOp):
    """Ends the region of a `tile.kernel` or a `tile.fused_op`, with its values."""

    name = "tile.yield"
    traits = OpTraits(lambda: (IsTerminator(), Pure()))

    def verify_(self) -> None:
        super().verify_()
        if not isinstance(self.parent_op(), PlainOp) or self.next_op or self.results:
            raise OpError("stands only at the end of a tile.kernel or a tile.fused_op")


class KernelOp(PlainOp):
    name = "tile.kernel"
    traits = OpTraits(lambda: (RecursiveMemoryEffect(),))

    @classmethod
    def get(cls, ops: Sequence[Operation], yielded: Sequence[SSAValue]) -> Self:
        """Takes in `ops`, which are in no block."""
        body = Region(Block([*ops, end := YieldOp.get(yielded)]))
        kernel = cls.create(result_types=end.operand_types, regions=[body])
        kernel.location = end.location = ops[-1].location
        return kernel

    @property
    def ops(self) -> list[Opcode]:
        return [op for op in self.regions[0].block.ops if isinstance(op, Opcode)]

    @property
    def yielded(self) -> tuple[SSAValue, ...]:
        end = self.regions[0].block.last_op
        assert end is not None
        return tuple(end.operands)

    @property
    def schedule(self) -> Schedule | None:
        """None before `schedule-kernels`, which keeps one that is set."""
        given = self.attributes.get(SCHEDULE)
        return given.data if isinstance(given, ScheduleAttr) else None

    @schedule.setter
    def schedule(self, schedule: Schedule | None) -> None:
        self.attributes.pop(SCHEDULE, None)
        if schedule is not None:
            self.attributes[SCHEDULE] = ScheduleAttr(schedule)

    def verify_(self) -> None:
        if self.operands or self.successors or self.properties or len(self.regions) != 1:
            raise OpError("takes one region, and no operands, successors or properties")
        for name, attribute in self.attributes.items():
            if name != SCHEDULE:
                raise OpError(f"unknown attribute '{name}'{suggestion(name, [SCHEDULE])}")
            if not isinstance(attribute, ScheduleAttr):
                raise OpError(f"'{SCHEDULE}' must be a #tile.schedule, not {attribute}")
        blocks = self.regions[0].blocks
        if len(blocks) != 1 or blocks[0].args:
            raise OpError("the region must be one block without arguments")
        *ops, end = list(blocks[0].ops) or [None]
        if not isinstance(end, YieldOp) or end.operand_types != self.result_types:
            raise OpError("the region must end in a tile.yield of the kernel's result types")
        if not all(is_tensor(x) and Shaped.of(x).space is None for x in self.results):
            raise OpError("gives only whole tensors")
        for op in ops:
            if not isinstance(op, Opcode):
                raise OpError(f"holds only opcodes, not {op and op.name}")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        attributes = parser.parse_optional_attr_dict()
        parser.parse_punctuation("->", " and the kernel's result types, which may be ()")
        listed = parser.parse_optional_comma_separated_list(
            parser.Delimiter.PAREN, parser.parse_type
        )
        types = [parser.parse_type()] if listed is None else listed
        return cls.create(
            result_types=types, attributes=attributes, regions=[parser.parse_region()]
        )

    def print(self, printer: Printer) -> None:
        printer.print_op_attributes(self.attributes)
        printer.print_string(" -> ")
        with printer.in_parens():
            printer.print_list(self.result_types, printer.print_attribute)
        printer.print_string(" ")
        printer.print_region(self.regions[0])
