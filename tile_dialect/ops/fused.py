"""`tile.fused_op`: elementwise ops held in a region.

%r = tile.fused_op %a, %b : (!x, !x) -> !x {
^bb0(%p: !x, %q: !x):
  %sum = tile.add %p, %q : (!x, !x) -> !x
  tile.yield %sum : (!x) -> ()
}
"""

from __future__ import annotations

from typing import Self

from xdsl.parser import Parser
from xdsl.printer import Printer

from ..diagnostics import OpError
from .facts import Calc
from .kernel import YieldOp
from .vector import ElementwiseOp


class FusedOp(ElementwiseOp):
    """`a, b -> r`: what its region of elementwise ops yields for a and b."""

    name = "tile.fused_op"
    calc = Calc.BROADCAST
    family = "control"
    input_counts = (2,)
    region_count = 1

    @classmethod
    def check(cls, sig: object) -> None:
        """The ops in the region check themselves."""

    @classmethod
    def check_chip(cls, sig: object, chip: object) -> None:
        """Likewise."""

    def verify_(self) -> None:
        super().verify_()
        blocks = self.regions[0].blocks
        if len(blocks) != 1 or blocks[0].arg_types != tuple(x.type for x in self.inputs):
            raise OpError("the region must be one block, with an argument for each operand")
        last = blocks[0].last_op
        if not isinstance(last, YieldOp) or last.operand_types != (self.result.type,):
            raise OpError(f"the region must end in a tile.yield of {self.result.type}")
        for op in blocks[0].ops:
            if op is not last and not isinstance(op, ElementwiseOp):
                raise OpError(f"holds only elementwise ops, not {op.name}")

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        op = super().parse(parser)
        op.add_region(parser.parse_region())
        return op

    def print(self, printer: Printer) -> None:
        super().print(printer)
        printer.print_string(" ")
        printer.print_region(self.regions[0])
