"""Index values as affine expressions, and bounds on them that hold over whole loops.

An `AffineExpr` is a constant plus multiples of atoms. An atom is what cannot be taken apart
further: a run-time value, the extent of a memref, or the least or greatest of some expressions.
With

    scf.for %i = %c0 to %rows step %c4      %h = min(%rows - %i, 4)

`upper(first + i + h)` over the loop is `first + rows`. The terms in `i` cancel in one arm of the
`min`, which an interval for each value would miss. Every answer is sound, and None means unknown.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from itertools import count

from xdsl.dialects import arith, memref, scf, tensor
from xdsl.dialects.builtin import IndexType
from xdsl.ir import Block, Operation, SSAValue

from ...tile_dialect.program import storage_of
from ...tile_dialect.tile_builder import TileBuilder
from ...tile_dialect.types.indices import Index, fold
from ...tile_dialect.types.shaped import Shaped

# These keep the work for one value constant, however long the arithmetic that leads to it.
_MAX_TERMS = 16
_MAX_DEPTH = 10
_MAX_STEPS = 128


@dataclass(frozen=True, eq=False)
class Atom:
    number: int
    """Greater than that of any atom that it, or its range, is made of."""
    values: frozenset[SSAValue]
    """The run-time values that it depends on."""
    depth: int


@dataclass(frozen=True, eq=False)
class Variable(Atom):
    value: SSAValue
    low: AffineExpr | None = None
    high: AffineExpr | None = None


@dataclass(frozen=True, eq=False)
class Extent(Atom):
    memref: SSAValue
    axis: int


@dataclass(frozen=True, eq=False)
class MinMax(Atom):
    is_max: bool
    arms: tuple[AffineExpr, ...]


@dataclass(frozen=True, slots=True)
class AffineExpr:
    constant: int
    terms: tuple[tuple[Atom, int], ...] = ()
    """Atoms with their factors, by rising `Atom.number`."""

    @staticmethod
    def of(atom: Atom) -> AffineExpr:
        return AffineExpr(0, ((atom, 1),))

    def __add__(self, other: AffineExpr) -> AffineExpr:
        constant = self.constant + other.constant
        if not (self.terms and other.terms):
            return AffineExpr(constant, self.terms or other.terms)
        factors = dict(self.terms)
        for atom, factor in other.terms:
            factors[atom] = factors.get(atom, 0) + factor
        terms = sorted((term for term in factors.items() if term[1]), key=lambda t: t[0].number)
        return AffineExpr(constant, tuple(terms))

    def __mul__(self, by: int) -> AffineExpr:
        if by == 1:
            return self
        terms = [(atom, factor * by) for atom, factor in self.terms] if by else ()
        return AffineExpr(self.constant * by, tuple(terms))

    def __sub__(self, other: AffineExpr) -> AffineExpr:
        return (
            self + other * -1
            if other.terms
            else AffineExpr(self.constant - other.constant, self.terms)
        )

    @property
    def is_small(self) -> bool:
        """Whether more may be built on it."""
        return len(self.terms) <= _MAX_TERMS and _depth([self]) < _MAX_DEPTH

    def depends_on(self, values: Container[SSAValue]) -> bool:
        return any(value in values for atom, _ in self.terms for value in atom.values)


ZERO, ONE = AffineExpr(0), AffineExpr(1)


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
        inner._exprs = dict(parameters)
        return inner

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
        rest = expr - AffineExpr.of(atom) * factor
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
            self._atoms[key] = MinMax(number, values, _depth(arms) + 1, is_max, tuple(arms))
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
            case arith.AddiOp(), [a, b]:
                return a + b
            case arith.SubiOp(), [a, b]:
                return a - b
            case (arith.MuliOp(), [a, AffineExpr(by, ())]) | (
                arith.MuliOp(),
                [AffineExpr(by, ()), a],
            ):
                return a * by
            case arith.MinSIOp(), [a, b]:
                return self.min(a, b)
            case arith.MaxSIOp(), [a, b]:
                return self.max(a, b)
            case arith.SelectOp(), [a, b]:
                return self.variable(value, self.min(a, b), self.max(a, b))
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
                rest = expr - AffineExpr.of(atom) * factor
                arms = [self._floor(rest + arm * factor, unit) for arm in atom.arms]
                return self._min_max(_is_peak(atom, factor), arms)
            case _:
                return expr


def _depth(exprs: Iterable[AffineExpr]) -> int:
    return max((atom.depth for expr in exprs for atom, _ in expr.terms), default=0)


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


def materialise(
    expr: AffineExpr, builder: TileBuilder, known: Mapping[AffineExpr, SSAValue]
) -> Index:
    """Emits the arithmetic for `expr`, using the `known` values where they fit."""
    if not expr.terms:
        return expr.constant
    if expr in known:
        return known[expr]
    added = [term for term in expr.terms if term[1] > 0]
    total: Index = 0 if added else expr.constant
    for atom, factor in (*added, *(term for term in expr.terms if term[1] < 0)):
        term = builder.mul(_materialise_atom(atom, builder, known), abs(factor))
        total = builder.add(total, term) if factor > 0 else builder.sub(total, term)
    return builder.add(total, expr.constant) if added else total


def _materialise_atom(
    atom: Atom, builder: TileBuilder, known: Mapping[AffineExpr, SSAValue]
) -> Index:
    if (value := known.get(AffineExpr.of(atom))) is not None:
        return value
    if isinstance(atom, Variable):
        return atom.value
    if isinstance(atom, Extent):
        return builder.extents(atom.memref)[atom.axis]
    assert isinstance(atom, MinMax)
    result, *others = (materialise(arm, builder, known) for arm in atom.arms)
    for other in others:
        result = builder.max(result, other) if atom.is_max else builder.min(result, other)
    return result
