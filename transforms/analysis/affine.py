"""Affine expressions of index values, and the arithmetic that computes one.

An `AffineExpr` is a constant plus multiples of atoms. An atom is what cannot be taken apart: a
run-time value, the extent of a memref, or the min or max of some expressions. `Bounds` makes them.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass

from xdsl.ir import SSAValue

from ...tile_dialect.tile_builder import TileBuilder
from ...tile_dialect.types.indices import Index

# These keep the work for one value constant, however long the arithmetic that leads to it.
_MAX_TERMS = 16
_MAX_DEPTH = 10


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
        if other.terms and other.terms != self.terms:
            return self + other * -1
        return AffineExpr(self.constant - other.constant, () if other.terms else self.terms)

    @property
    def is_small(self) -> bool:
        """Whether more may be built on it."""
        return len(self.terms) <= _MAX_TERMS and depth_of([self]) < _MAX_DEPTH

    def depends_on(self, values: Container[SSAValue]) -> bool:
        return any(value in values for atom, _ in self.terms for value in atom.values)

    def without(self, values: Container[SSAValue]) -> AffineExpr:
        """The sum of the terms that depend on none of `values`, with no constant."""
        terms = [term for term in self.terms if not any(x in values for x in term[0].values)]
        return AffineExpr(0, tuple(terms))


ZERO, ONE = AffineExpr(0), AffineExpr(1)


def depth_of(exprs: Iterable[AffineExpr]) -> int:
    return max((atom.depth for expr in exprs for atom, _ in expr.terms), default=0)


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
