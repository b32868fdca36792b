"""The least and the greatest value of a leaf's index over all its calls, and what divides it."""

from __future__ import annotations

from collections.abc import Sequence
from math import ceil, gcd, inf, isfinite
from typing import NamedTuple

from xdsl.dialects import arith, scf
from xdsl.ir import Block, SSAValue

from ...tile_dialect.ops.index_lists import INDEX
from ...tile_dialect.types.indices import Index
from ...transforms.analysis.bounds import AffineExpr, Atom, Bounds, MinMax, Variable
from ..leaves import Leaf
from .loops import Loop

_KEEP_DIVISORS = (
    arith.AddiOp,
    arith.SubiOp,
    arith.MuliOp,
    arith.MinSIOp,
    arith.MaxSIOp,
    arith.RemSIOp,
)
_DEPTH = 24
"""How far back the making of an index is followed for its divisors."""


class Range(NamedTuple):
    """Both ends included. Either may be infinite."""

    low: float
    high: float

    @property
    def is_constant(self) -> bool:
        return self.low == self.high


class Ranges:
    def __init__(self, leaf: Leaf) -> None:
        self._bounds = Bounds()
        self._divisors: dict[tuple[int, Atom], bool] = {}
        self._trip_counts: dict[tuple[SSAValue, ...], Range] = {}
        self._passed = dict[SSAValue, Sequence[SSAValue]](
            zip(leaf.function.args, zip(*(call.arguments for call in leaf.calls)))
        )
        exprs: dict[SSAValue, AffineExpr] = {
            parameter: self._covering(parameter, {*map(self.expr, arguments)})
            for parameter, arguments in self._passed.items()
            if parameter.type == INDEX
        }
        self._parameters = exprs
        self.forget()

    def forget(self) -> None:
        """What was worked out before a loop was unrolled stays true, but may have become loose."""
        self._bounds, self._trip_counts = self._bounds.given(self._parameters), {}

    def expr(self, index: Index) -> AffineExpr:
        return self._bounds.expr(index)

    def of(self, index: Index | AffineExpr) -> Range:
        if isinstance(index, int):
            return Range(index, index)
        expr = index if isinstance(index, AffineExpr) else self.expr(index)
        low, high = self._bounds.least(expr), self._bounds.most(expr)
        return Range(-inf if low is None else low, inf if high is None else high)

    def is_multiple(self, expr: AffineExpr, unit: int, depth: int = _DEPTH) -> bool:
        """Whether it can be proved to be one, from its factors and from how its atoms are made."""
        return expr.constant % unit == 0 and all(
            factor % unit == 0 or self._divides(unit // gcd(unit, factor), atom, depth)
            for atom, factor in expr.terms
        )

    def trip_count(self, loop: Loop) -> Range:
        if isinstance(loop, scf.WhileOp):
            return Range(0, inf)
        limits = loop.lb, loop.ub, loop.step
        if limits not in self._trip_counts:
            self._trip_counts[limits] = self._count(*limits)
        return self._trip_counts[limits]

    def _count(self, start: SSAValue, end: SSAValue, stride: SSAValue) -> Range:
        (shortest, longest), step = self.of(self.expr(end) - self.expr(start)), self.of(stride)
        return Range(
            ceil(shortest / step.high) if shortest > 0 and step.high > 0 else 0,
            max(0, ceil(longest / max(step.low, 1))) if isfinite(longest) else inf,
        )

    def _divides(self, unit: int, atom: Atom, depth: int) -> bool:
        if depth and (unit, atom) not in self._divisors:
            value = atom.value if isinstance(atom, Variable) else None
            if isinstance(atom, MinMax):
                sources = atom.arms
            else:
                sources = () if value is None else tuple(map(self.expr, self._sources(value)))
            proofs = (self.is_multiple(source, unit, depth - 1) for source in sources)
            is_product = value is not None and isinstance(value.owner, arith.MuliOp)
            self._divisors[unit, atom] = bool(sources) and (any if is_product else all)(proofs)
        return self._divisors.get((unit, atom), False)

    def _sources(self, value: SSAValue) -> Sequence[SSAValue]:
        """The factors of a product, or else values whose common divisors all divide this one."""
        owner = value.owner
        if isinstance(owner, _KEEP_DIVISORS):
            return owner.operands
        if isinstance(owner, arith.SelectOp):
            return owner.lhs, owner.rhs
        loop = owner.parent_op() if isinstance(owner, Block) else None
        if isinstance(loop, scf.ForOp) and value is loop.body.block.args[0]:
            return loop.lb, loop.step
        return self._passed.get(value, ())

    def _covering(self, parameter: SSAValue, exprs: set[AffineExpr]) -> AffineExpr:
        """One expression for whichever of these the parameter is given."""
        if len(exprs) == 1:
            return exprs.pop()
        lows, highs = zip(*map(self.of, exprs))
        ends = (AffineExpr(int(end)) if isfinite(end) else None for end in (min(lows), max(highs)))
        return self._bounds.variable(parameter, *ends)
