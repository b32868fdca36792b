"""The one algebra of index values: their ranges, divisors and order, and the trip counts of loops.

Each value becomes an affine expression, and bounds on it hold over whole loops. With

    scf.for %i = %c0 to %rows step %c4      %h = min(%rows - %i, 4)

`upper(first + i + h)` over the loop is `first + rows`. The terms in `i` cancel in one arm of the
`min`, which an interval for each value would miss. Every answer is sound, and None means unknown.
"""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from copy import copy
from itertools import count
from math import ceil, gcd, inf, isfinite
from typing import NamedTuple

from xdsl.dialects import arith, func, memref, scf, tensor
from xdsl.dialects.builtin import IndexType
from xdsl.ir import Block, Operation, SSAValue

from ...tile_dialect.ops.call import CallOp
from ...tile_dialect.program import storage_of
from ...tile_dialect.types.indices import Index, fold
from ...tile_dialect.types.shaped import Shaped
from .affine import ONE, ZERO, AffineExpr, Atom, Extent, MinMax, Variable, depth_of
from .loops import Loop

# These keep the work for one question constant, however long the arithmetic that leads to a value.
_MAX_STEPS = 128
_MAX_DEPTH = 24

_KEEP_DIVISORS = (
    arith.AddiOp,
    arith.SubiOp,
    arith.MuliOp,
    arith.MinSIOp,
    arith.MaxSIOp,
    arith.RemSIOp,
)


class Range(NamedTuple):
    """Both ends included. Either may be infinite."""

    low: float
    high: float

    @property
    def is_constant(self) -> bool:
        return self.low == self.high


class _Everything:
    def __contains__(self, value: object) -> bool:
        return True


class Bounds:
    """Affine expressions for index values. Only those of one instance can be combined."""

    def __init__(self) -> None:
        self._numbers = count()
        self._exprs: dict[SSAValue, AffineExpr] = {}
        self._atoms: dict[object, Atom] = {}
        self._most: dict[tuple[tuple[Atom, int], ...], int | None] = {}
        self._divisors: dict[tuple[int, Atom], bool] = {}
        self._trip_counts: dict[tuple[SSAValue, ...], Range] = {}
        self._parameters: Mapping[SSAValue, AffineExpr] = {}
        self._arguments: Mapping[SSAValue, Sequence[SSAValue]] = {}
        """For each parameter, what the calls pass."""

    @staticmethod
    def of_callee(function: func.FuncOp, calls: Sequence[CallOp]) -> Bounds:
        """The bounds inside a function that hold for all of these calls."""
        outer = Bounds()
        outer._arguments = dict(zip(function.args, zip(*(call.arguments for call in calls))))
        return outer.given(
            {
                parameter: outer._covering(parameter, {*map(outer.expr, arguments)})
                for parameter, arguments in outer._arguments.items()
                if isinstance(parameter.type, IndexType)
            }
        )

    def expr(self, index: Index) -> AffineExpr:
        if isinstance(index, int):
            return AffineExpr(index)
        if (known := self._exprs.get(index)) is not None:
            return known
        pending = [index]
        while index not in self._exprs:
            value = pending[-1]
            sources = _sources(value)
            if missing := [source for source in sources if source not in self._exprs]:
                pending += missing
            elif pending.pop() not in self._exprs:
                expr = self._derive(value, [self._exprs[source] for source in sources])
                self._exprs[value] = expr if expr and expr.is_small else self.variable(value)
        return self._exprs[index]

    def given(self, parameters: Mapping[SSAValue, AffineExpr]) -> Bounds:
        """The bounds inside a function that is called with these expressions."""
        inner = copy(self)
        inner._parameters = parameters
        inner.forget()
        return inner

    def forget(self) -> None:
        """What was worked out before a loop was unrolled stays true, but may have become loose."""
        self._exprs, self._trip_counts = dict(self._parameters), {}

    def extent(self, source: SSAValue, axis: int) -> AffineExpr:
        """The size of a `?` axis."""
        if (source, axis) not in self._atoms:
            atom = Extent(next(self._numbers), frozenset([source]), 0, source, axis)
            self._atoms[source, axis] = atom
        return AffineExpr.of(self._atoms[source, axis])

    def min(self, *exprs: AffineExpr) -> AffineExpr:
        return self._min_max(False, exprs)

    def max(self, *exprs: AffineExpr) -> AffineExpr:
        return self._min_max(True, exprs)

    def combine(self, kind: type[Operation], a: AffineExpr, b: AffineExpr) -> AffineExpr | None:
        """What that `arith` op gives, if it is affine."""
        match kind:
            case arith.AddiOp:
                return a + b
            case arith.SubiOp:
                return a - b
            case arith.MuliOp if not (a.terms and b.terms):
                return a * b.constant if a.terms else b * a.constant
            case arith.MinSIOp:
                return self.min(a, b)
            case arith.MaxSIOp:
                return self.max(a, b)
            case _:
                return None

    def upper(self, expr: AffineExpr, varying: Container[SSAValue]) -> AffineExpr | None:
        """An expression without the `varying` values that is at least `expr`, whatever they are."""
        return self._upper(expr, varying, [_MAX_STEPS]) if expr.terms else expr

    def lower(self, expr: AffineExpr, varying: Container[SSAValue]) -> AffineExpr | None:
        if not expr.terms:
            return expr
        bound = self.upper(expr * -1, varying)
        return bound and bound * -1

    def most(self, expr: AffineExpr) -> int | None:
        """A constant that `expr` never exceeds."""
        if not expr.terms:
            return expr.constant
        if expr.terms not in self._most:
            bound = self.upper(AffineExpr(0, expr.terms), _Everything())
            self._most[expr.terms] = bound.constant if bound else None
        rest = self._most[expr.terms]
        return None if rest is None else rest + expr.constant

    def least(self, expr: AffineExpr) -> int | None:
        bound = self.most(expr * -1)
        return None if bound is None else -bound

    def never_exceeds(self, a: AffineExpr, b: AffineExpr) -> bool:
        """Whether `a <= b` can be proved."""
        excess = self.most(a - b)
        return excess is not None and excess <= 0

    def range(self, index: Index | AffineExpr) -> Range:
        if isinstance(index, int):
            return Range(index, index)
        expr = index if isinstance(index, AffineExpr) else self.expr(index)
        low, high = self.least(expr), self.most(expr)
        return Range(-inf if low is None else low, inf if high is None else high)

    def at_most(self, index: Index, limit: int) -> int:
        """The greatest value of an index that the caller knows not to exceed `limit`."""
        most = index if isinstance(index, int) else self.most(self.expr(index))
        return limit if most is None else min(most, limit)

    def are_equal(self, a: Index, b: Index) -> bool:
        return a == b or self.range(self.expr(a) - self.expr(b)) == (0, 0)

    def is_positive(self, index: Index, depth: int = _MAX_DEPTH) -> bool:
        """Whether it can be proved, from its range or from a test around it."""
        if self.range(index).low > 0:
            return True
        match op := None if isinstance(index, int) else index.owner:
            case arith.MinSIOp() if depth:
                return all(self.is_positive(x, depth // 2) for x in op.operands)
            case arith.SubiOp():
                return _runs_only_if_less(op, op.rhs, op.lhs)
            case _:
                return False

    def is_multiple(self, index: Index | AffineExpr, unit: int, depth: int = _MAX_DEPTH) -> bool:
        """Whether it can be proved to be one, from its factors and from how its atoms are made."""
        expr = index if isinstance(index, AffineExpr) else self.expr(index)
        return expr.constant % unit == 0 and all(
            factor % unit == 0 or self._divides(unit // gcd(unit, factor), atom, depth)
            for atom, factor in expr.terms
        )

    def trip_count(self, loop: Loop) -> Range:
        if isinstance(loop, scf.WhileOp):
            return Range(0, inf)
        limits = loop.lb, loop.ub, loop.step
        if limits not in self._trip_counts:
            shortest, longest = self.range(self.expr(loop.ub) - self.expr(loop.lb))
            step = self.range(loop.step)
            self._trip_counts[limits] = Range(
                ceil(shortest / step.high) if shortest > 0 and step.high > 0 else 0,
                max(0, ceil(longest / max(step.low, 1))) if isfinite(longest) else inf,
            )
        return self._trip_counts[limits]

    def _divides(self, unit: int, atom: Atom, depth: int) -> bool:
        if depth and (unit, atom) not in self._divisors:
            value = atom.value if isinstance(atom, Variable) else None
            if isinstance(atom, MinMax):
                sources = atom.arms
            else:
                sources = () if value is None else self._divisor_sources(value)
            proofs = (self.is_multiple(source, unit, depth - 1) for source in sources)
            is_product = value is not None and isinstance(value.owner, arith.MuliOp)
            self._divisors[unit, atom] = bool(sources) and (any if is_product else all)(proofs)
        return self._divisors.get((unit, atom), False)

    def _divisor_sources(self, value: SSAValue) -> Sequence[SSAValue]:
        """The factors of a product, or else values whose common divisors all divide this one."""
        owner = value.owner
        if isinstance(owner, _KEEP_DIVISORS):
            return owner.operands
        if isinstance(owner, arith.SelectOp):
            return owner.lhs, owner.rhs
        loop = owner.parent_op() if isinstance(owner, Block) else None
        if isinstance(loop, scf.ForOp) and value is loop.body.block.args[0]:
            return loop.lb, loop.step
        return self._arguments.get(value, ())

    def _covering(self, parameter: SSAValue, exprs: set[AffineExpr]) -> AffineExpr:
        """One expression for whichever of these the parameter is given."""
        if len(exprs) == 1:
            return exprs.pop()
        lows, highs = zip(*map(self.range, exprs))
        ends = (AffineExpr(int(end)) if isfinite(end) else None for end in (min(lows), max(highs)))
        return self.variable(parameter, *ends)

    def _upper(
        self, expr: AffineExpr, varying: Container[SSAValue], steps: list[int]
    ) -> AffineExpr | None:
        terms = [term for term in expr.terms if any(v in varying for v in term[0].values)]
        if not terms:
            return expr
        steps[0] -= 1
        if steps[0] < 0:
            return None
        atom, factor = terms[-1]
        if isinstance(atom, MinMax):
            # Where every arm must be bounded, split first: each may then pick its best of a `min`.
            atom, factor = next((term for term in terms if _is_peak(*term)), terms[-1])
        rest = AffineExpr(expr.constant, tuple([x for x in expr.terms if x[0] is not atom]))
        if isinstance(atom, MinMax):
            arms = [self._upper(rest + arm * factor, varying, steps) for arm in atom.arms]
            known = [arm for arm in arms if arm]
            if _is_peak(atom, factor):
                return self.max(*known) if len(known) == len(arms) else None
            return self.min(*known) if known else None
        if isinstance(atom, Variable):
            limit = atom.high if factor > 0 else atom.low
        else:
            limit = None if factor > 0 else ZERO
        return limit and self._upper(rest + limit * factor, varying, steps)

    def _min_max(self, is_max: bool, exprs: Sequence[AffineExpr]) -> AffineExpr:
        def loses(a: AffineExpr, b: AffineExpr) -> bool:
            return self.never_exceeds(a, b) if is_max else self.never_exceeds(b, a)

        arms: list[AffineExpr] = []
        for expr in exprs:
            if not any(loses(expr, arm) for arm in arms):
                arms = [*(arm for arm in arms if not loses(arm, expr)), expr]
        if len(arms) == 1:
            return arms[0]
        key = (is_max, frozenset(arms))
        if key not in self._atoms:
            values = frozenset(v for arm in arms for atom, _ in arm.terms for v in atom.values)
            number = next(self._numbers)
            self._atoms[key] = MinMax(number, values, depth_of(arms) + 1, is_max, tuple(arms))
        return AffineExpr.of(self._atoms[key])

    def variable(
        self, value: SSAValue, low: AffineExpr | None = None, high: AffineExpr | None = None
    ) -> AffineExpr:
        return AffineExpr.of(Variable(next(self._numbers), frozenset([value]), 0, value, low, high))

    def _derive(self, value: SSAValue, sources: Sequence[AffineExpr]) -> AffineExpr | None:
        if isinstance(constant := fold(value), int):
            return AffineExpr(constant)
        match _definer(value), sources:
            case scf.ForOp(), [start, end, step]:
                stride = 1 if step.terms else max(step.constant, 1)
                return self.variable(value, start, start + self._floor(end - start - ONE, stride))
            case memref.DimOp(source=source), [AffineExpr(axis, ())]:
                return self._dim(value, source, axis)
            case tensor.DimOp(source=source), [AffineExpr(axis, ())]:
                size = dict(enumerate(Shaped.of(source).shape)).get(axis, -1)
                return AffineExpr(size) if size >= 0 else None
            case arith.SelectOp(), [a, b]:
                return self.variable(value, self.min(a, b), self.max(a, b))
            case Operation() as op, [a, b] if expr := self.combine(type(op), a, b):
                return expr
            case op, [a, AffineExpr(by, ())] if by > 0 and self.never_exceeds(ZERO, a):
                return self._divided(value, op, a, by)
            case _:
                return None

    def _dim(self, value: SSAValue, source: SSAValue, axis: int) -> AffineExpr | None:
        shape = Shaped.of(source).shape
        if axis not in range(len(shape)):
            return None
        if shape[axis] < 0:
            return self.extent(source, axis)
        # An alias stops at the edge of its source, and may be smaller than its type says.
        size = AffineExpr(shape[axis])
        return size if storage_of(source) is source else self.variable(value, ZERO, size)

    def _divided(
        self, value: SSAValue, op: Operation | None, a: AffineExpr, by: int
    ) -> AffineExpr | None:
        """The quotient or remainder of an expression that is not negative."""
        if isinstance(op, arith.RemSIOp | arith.RemUIOp):
            return (
                self.variable(value, ZERO, AffineExpr(by - 1))
                if a.terms
                else AffineExpr(a.constant % by)
            )
        if not isinstance(op, arith.DivSIOp | arith.DivUIOp | arith.FloorDivSIOp):
            return None
        least, most = self.least(a) or 0, self.most(a)
        low, high = AffineExpr(least // by), None if most is None else AffineExpr(most // by)
        return low if low == high else self.variable(value, low, high)

    def _floor(self, expr: AffineExpr, unit: int) -> AffineExpr:
        """At least the greatest multiple of `unit` that does not exceed `expr`."""
        uneven = [term for term in expr.terms if term[1] % unit]
        match uneven:
            case []:
                return AffineExpr(expr.constant // unit * unit, expr.terms)
            case [*_, (MinMax() as atom, factor)] if len(uneven) <= 2 and atom.depth <= 3:
                rest = AffineExpr(expr.constant, tuple([x for x in expr.terms if x[0] is not atom]))
                arms = [self._floor(rest + arm * factor, unit) for arm in atom.arms]
                return self._min_max(_is_peak(atom, factor), arms)
            case _:
                return expr


def _is_peak(atom: Atom, factor: int) -> bool:
    """Whether the term is the greatest of its arms."""
    return isinstance(atom, MinMax) and atom.is_max == (factor > 0)


def _definer(value: SSAValue) -> Operation | None:
    """The arithmetic that gives an index, or the loop that counts with it."""
    owner = value.owner
    if not isinstance(value.type, IndexType):
        return None
    if isinstance(owner, Block):
        loop = owner.parent_op()
        return loop if isinstance(loop, scf.ForOp) and value is owner.args[0] else None
    return owner if owner.name.startswith(("arith.", "memref.dim", "tensor.dim")) else None


def _sources(value: SSAValue) -> list[SSAValue]:
    op = _definer(value)
    operands = () if op is None else tuple(op.operands)[:3]
    return [operand for operand in operands if isinstance(operand.type, IndexType)]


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
