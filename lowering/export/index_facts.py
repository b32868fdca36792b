"""What is known of the sizes and offsets of a leaf, over all of its calls."""

from __future__ import annotations

from xdsl.dialects import arith, scf
from xdsl.ir import SSAValue

from ...tile_dialect.types.indices import Index, fold
from ..analysis.ranges import Ranges
from ..leaves import Leaf

_DEPTH = 24
"""How far back the making of an index is followed."""


class IndexFacts:
    def __init__(self, leaf: Leaf) -> None:
        self._ranges = Ranges(leaf)

    def is_positive(self, index: Index, depth: int = _DEPTH) -> bool:
        index = fold(index)
        if isinstance(index, int):
            return index > 0
        if self._ranges.of(index).low > 0:
            return True
        match op := index.owner:
            case arith.MinSIOp() if depth:
                return all(self.is_positive(x, depth // 2) for x in op.operands)
            case arith.SubiOp():
                return _runs_only_if_less(op, op.rhs, op.lhs)
            case _:
                return False

    def are_equal(self, a: Index, b: Index) -> bool:
        return a == b or self._ranges.of(self._ranges.expr(a) - self._ranges.expr(b)) == (0, 0)

    def most(self, index: Index, limit: int) -> int:
        return int(min(self._ranges.of(index).high, limit))

    def is_multiple(self, index: Index, unit: int) -> bool:
        return self._ranges.is_multiple(self._ranges.expr(index), unit)


def _runs_only_if_less(op: arith.SubiOp, a: SSAValue, b: SSAValue) -> bool:
    """Whether a branch around `op` has tested `a < b`, as in an unrolled loop."""
    region = op.parent_region()
    while region is not None and (parent := region.parent) is not None:
        if isinstance(parent, scf.IfOp) and region is parent.true_region:
            test = parent.cond.owner
            if isinstance(test, arith.CmpiOp) and (test.lhs, test.rhs) == (a, b):
                return arith.CMPI_COMPARISON_OPERATIONS[test.predicate.value.data] == "slt"
        region = parent.parent_region()
    return False
