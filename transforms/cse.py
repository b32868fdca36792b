"""xDSL's `cse`, kept from merging two branches or loops that differ only in the types inside.

xDSL compares regions without the types of their results, so a cast to f16 equals one to bf16.
It does compare attributes, so while it runs each op with regions holds those types in one.
"""

from __future__ import annotations

from xdsl.context import Context
from xdsl.dialects.builtin import ArrayAttr, ModuleOp
from xdsl.transforms.common_subexpression_elimination import CommonSubexpressionElimination

_TYPES = "tile.types_inside"


class Cse(CommonSubexpressionElimination):
    def apply(self, ctx: Context, op: ModuleOp) -> None:
        nests = [x for x in op.walk() if x.regions]
        for nest in nests:
            nest.attributes[_TYPES] = ArrayAttr(t for x in nest.walk() for t in x.result_types)
        super().apply(ctx, op)
        for nest in nests:
            del nest.attributes[_TYPES]
