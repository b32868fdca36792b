"""Conditions on a kernel's iterators, and where in a box of them each may or must hold.

An `Expr` is linear, or the min or max of others. As a condition it stands for `expr >= 0`, so "and"
is a min, "or" is a max, and "not" is `-1 - expr`. A causal mask is `row - column`.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from collections.abc import Iterator as Items
from dataclasses import dataclass
from functools import reduce
from typing import Generic, Protocol, TypeVar

from .maps import Coordinates, Iterator

T = TypeVar("T")

LARGEST_DATUM = 2**22
"""Up to this magnitude, a mask's arithmetic on a run-time integer is proved to be exact."""
DOUBTFUL = 2**40
"""More than any `Linear` can be, with its data within that limit."""


@dataclass(frozen=True)
class Datum:
    """An integer that is known only at run time: a scalar, or an element of a tensor."""

    number: int
    at: Coordinates

    @property
    def iterators(self) -> list[Iterator]:
        return [span.iterator for terms in self.at.terms for span in terms]


@dataclass(frozen=True)
class Doubt:
    """0 while a datum is within its limit. Beyond it, anything up to `DOUBTFUL` either way."""

    datum: Datum


Variable = Iterator | Datum | Doubt | None
"""None for one of which nothing is ever known."""


@dataclass(frozen=True)
class Linear:
    constant: int
    terms: tuple[tuple[Variable, int], ...] = ()


@dataclass(frozen=True)
class MinMax:
    is_max: bool
    arms: tuple[Expr, ...]


Expr = Linear | MinMax

ALWAYS, NEVER, UNKNOWN = Linear(0), Linear(-1), Linear(0, ((None, 1),))


def plus(a: Expr, b: Expr) -> Expr:
    if isinstance(a, MinMax):
        return MinMax(a.is_max, tuple(plus(arm, b) for arm in a.arms))
    if isinstance(b, MinMax):
        return plus(b, a)
    factors = dict(a.terms)
    for variable, factor in b.terms:
        factors[variable] = factors.get(variable, 0) + factor if _cancels(variable) else 1
    return Linear(a.constant + b.constant, tuple(term for term in factors.items() if term[1]))


def times(a: Expr, factor: int) -> Expr:
    if isinstance(a, MinMax):
        return MinMax(a.is_max != (factor < 0), tuple(times(arm, factor) for arm in a.arms))
    terms = ((x, own * factor if _cancels(x) else 1) for x, own in a.terms)
    return Linear(a.constant * factor, tuple(term for term in terms if term[1]))


def _cancels(variable: Variable) -> bool:
    return isinstance(variable, Iterator | Datum)


def linears(expr: Expr) -> Items[Linear]:
    if isinstance(expr, Linear):
        yield expr
    else:
        yield from (x for arm in expr.arms for x in linears(arm))


def variables(expr: Expr) -> list[Variable]:
    return list(dict.fromkeys(x for linear in linears(expr) for x, _ in linear.terms))


def data_of(expr: Expr) -> list[Datum]:
    return [x.datum for x in variables(expr) if isinstance(x, Doubt)]


def iterators_of(expr: Expr) -> list[Iterator]:
    return [x for x in variables(expr) if isinstance(x, Iterator)]


# As conditions


def holds(expr: Expr) -> Expr:
    """The same condition, without the parts that are constant."""
    if isinstance(expr, MinMax):
        return _joined(map(holds, expr.arms), is_max=expr.is_max)
    return expr if expr.terms else ALWAYS if expr.constant >= 0 else NEVER


def both(*conditions: Expr) -> Expr:
    return _joined(conditions, is_max=False)


def either(*conditions: Expr) -> Expr:
    return _joined(conditions, is_max=True)


def negated(condition: Expr) -> Expr:
    return plus(times(condition, -1), NEVER)


def _joined(conditions: Iterable[Expr], *, is_max: bool) -> Expr:
    decisive, neutral = (ALWAYS, NEVER) if is_max else (NEVER, ALWAYS)
    arms = tuple(dict.fromkeys(x for x in conditions if x != neutral))
    if decisive in arms:
        return decisive
    return MinMax(is_max, arms) if len(arms) > 1 else arms[0] if arms else neutral


class Arithmetic(Protocol[T]):
    """On values of a program, or on arrays. `div` is given nothing negative."""

    def add(self, a: T | int, b: T | int, /) -> T | int: ...
    def sub(self, a: T | int, b: T | int, /) -> T | int: ...
    def mul(self, a: T | int, b: T | int, /) -> T | int: ...
    def div(self, a: T | int, b: T | int, /) -> T | int: ...
    def min(self, a: T | int, b: T | int, /) -> T | int: ...
    def max(self, a: T | int, b: T | int, /) -> T | int: ...


@dataclass(frozen=True)
class Box(Generic[T]):
    math: Arithmetic[T]
    ranges: Mapping[Variable, tuple[T | int, T | int]]
    """The least and the greatest value of each variable of which something is known."""

    def least(self, expr: Expr) -> T | int | None:
        """A lower bound. Where it is not negative, the condition holds in all of the box."""
        if isinstance(expr, Linear):
            return self._extreme(expr, is_max=False)
        known = [x for x in map(self.least, expr.arms) if x is not None]
        if not known or (len(known) < len(expr.arms) and not expr.is_max):
            return None
        return reduce(self.math.max if expr.is_max else self.math.min, known)

    def interval(self, condition: Expr, along: Iterator) -> tuple[T | int, T | int]:
        """A start and an end along one iterator, outside which the condition fails in all the box.

        The start is not negative. The end may lie before it, or beyond the extent.
        """
        math, extent = self.math, along.extent
        if isinstance(condition, MinMax):
            starts, ends = zip(*(self.interval(arm, along) for arm in condition.arms))
            first, last = (math.min, math.max) if condition.is_max else (math.max, math.min)
            return reduce(first, starts), reduce(last, ends)
        others = tuple(term for term in condition.terms if term[0] is not along)
        factor = dict(condition.terms).get(along, 0)
        rest = self._extreme(Linear(condition.constant + abs(min(factor, 0)), others), is_max=True)
        if rest is None:
            return 0, extent
        if factor > 0:
            return math.div(math.max(math.sub(factor - 1, rest), 0), factor), extent
        if factor < 0:
            return 0, math.div(math.max(rest, 0), -factor)
        end = math.mul(math.min(math.max(math.add(rest, 1), 0), 1), extent)
        return math.sub(extent, end), end

    def _extreme(self, linear: Linear, *, is_max: bool) -> T | int | None:
        if not all(x in self.ranges for x, _ in linear.terms):
            return None
        math, total = self.math, linear.constant
        for variable, factor in linear.terms:
            term = math.mul(self.ranges[variable][(factor > 0) == is_max], abs(factor))
            total = math.add(total, term) if factor > 0 else math.sub(total, term)
        return total
