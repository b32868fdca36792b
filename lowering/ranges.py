"""The least and the greatest value that an index of a leaf can take, over all of its calls."""

from __future__ import annotations

from collections.abc import Callable
from math import ceil, inf, isfinite
from typing import NamedTuple

from xdsl.dialects import arith, memref, scf
from xdsl.dialects.builtin import IndexType
from xdsl.ir import Operation, SSAValue

from ..tile_dialect.indices import Index, fold
from .leaves import Leaf


class Range(NamedTuple):
    """Both ends included. Either may be infinite."""

    low: float
    high: float

    @property
    def is_constant(self) -> bool:
        return self.low == self.high


_ANY = Range(-inf, inf)
_DEEPEST = 64
"""Longer chains of arithmetic are taken for unknown, which bounds the recursion."""


def _product(a: Range, b: Range) -> Range:
    corners = [x * y if x and y else 0 for x in a for y in b]
    return Range(min(corners), max(corners))


_RULES: dict[type[Operation], Callable[[Range, Range], Range]] = {
    arith.AddiOp: lambda a, b: Range(a.low + b.low, a.high + b.high),
    arith.SubiOp: lambda a, b: Range(a.low - b.high, a.high - b.low),
    arith.MuliOp: _product,
    arith.MinSIOp: lambda a, b: Range(min(a.low, b.low), min(a.high, b.high)),
    arith.MaxSIOp: lambda a, b: Range(max(a.low, b.low), max(a.high, b.high)),
}


class Ranges:
    def __init__(self, leaf: Leaf) -> None:
        self._known: dict[SSAValue, Range] = {}
        passed = zip(*(call.arguments for call in leaf.calls))
        for parameter, arguments in zip(leaf.function.args, passed):
            lows, highs = zip(*map(self.of, arguments))
            self._known[parameter] = Range(min(lows), max(highs))

    def of(self, index: Index, depth: int = 0) -> Range:
        index = fold(index)
        if isinstance(index, int):
            return Range(index, index)
        if depth > _DEEPEST or not isinstance(index.type, IndexType):
            return _ANY
        if index not in self._known:
            self._known[index] = self._derive(index, depth + 1)
        return self._known[index]

    def trips(self, loop: scf.ForOp) -> Range:
        start, end, step = (self.of(bound) for bound in (loop.lb, loop.ub, loop.step))
        longest, shortest = end.high - start.low, end.low - start.high
        return Range(
            ceil(shortest / step.high) if shortest > 0 and step.high > 0 else 0,
            max(0, ceil(longest / max(step.low, 1))) if isfinite(longest) else inf,
        )

    def _derive(self, value: SSAValue, depth: int) -> Range:
        owner = value.owner
        if isinstance(owner, Operation):
            if type(owner) in _RULES:
                return _RULES[type(owner)](*(self.of(x, depth) for x in owner.operands))
            return Range(0, inf) if isinstance(owner, memref.DimOp) else _ANY
        loop = owner.parent_op()
        if not isinstance(loop, scf.ForOp) or value is not owner.args[0]:
            return _ANY
        start, end, step = (self.of(bound, depth) for bound in (loop.lb, loop.ub, loop.step))
        if start.is_constant and step.is_constant and step.low > 0 and isfinite(end.high):
            return Range(start.low, start.low + max(self.trips(loop).high - 1, 0) * step.low)
        return Range(start.low, max(start.low, end.high - 1))
