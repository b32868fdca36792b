"""Integers that are known only at run time: dynamic sizes, loop indices and offsets.

They are polynomials over symbols, so `(i + 1) * 64 - i * 64` is the static size 64, and
`n * 32` elements make `n` rows of 32.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import reduce
from typing import NamedTuple

from xdsl.ir import SSAValue


class Bounds(NamedTuple):
    """The least and the greatest value that an integer may have."""

    low: int
    high: int

    @staticmethod
    def around(*values: int) -> Bounds:
        return Bounds(min(values), max(values))

    @staticmethod
    def signed(bits: int) -> Bounds:
        return Bounds(-(1 << bits - 1), (1 << bits - 1) - 1)

    @property
    def magnitude(self) -> int:
        return max(-self.low, self.high)

    def within(self, other: Bounds) -> bool:
        return other.low <= self.low and self.high <= other.high

    def plus(self, other: Bounds) -> Bounds:
        return Bounds(self.low + other.low, self.high + other.high)

    def minus(self, other: Bounds) -> Bounds:
        return Bounds(self.low - other.high, self.high - other.low)

    def times(self, other: Bounds) -> Bounds:
        return Bounds.around(*(a * b for a in self for b in other))

    def over(self, other: Bounds) -> Bounds:
        """Of a quotient that is rounded down."""
        if other.low > 0 or other.high < 0:
            return Bounds.around(*(a // b for a in self for b in other))
        return Bounds(-self.magnitude, self.magnitude)

    def modulo(self, other: Bounds) -> Bounds:
        return Bounds(min(other.low + 1, 0), max(other.high - 1, 0))

    def bitwise(self, other: Bounds) -> Bounds:
        """Of an and, an or or an xor."""
        bits = max((~n if n < 0 else n).bit_length() for n in (*self, *other))
        return Bounds(-(1 << bits) if min(self.low, other.low) < 0 else 0, (1 << bits) - 1)

    def clamped(self, limits: Bounds) -> Bounds:
        return Bounds(*(min(max(n, limits.low), limits.high) for n in self))

    def least(self, other: Bounds) -> Bounds:
        return Bounds(*map(min, self, other))

    def greatest(self, other: Bounds) -> Bounds:
        return Bounds(*map(max, self, other))


I32_BOUNDS, I64_BOUNDS = Bounds.signed(32), Bounds.signed(64)
SIZE_BOUNDS = Bounds(0, 2**30)
"""Of a dynamic axis. The room above it lets sums of two positions stay in i32."""


@dataclass(frozen=True, order=True)
class Symbol:
    number: int
    value: SSAValue = field(compare=False)
    bounds: Bounds = field(compare=False)


Monomial = tuple[Symbol, ...]


@dataclass(frozen=True)
class Dynamic:
    """A polynomial that is no constant. Equal polynomials compare equal."""

    terms: tuple[tuple[Monomial, int], ...]

    def __add__(self, other: Size) -> Size:
        total = Counter(dict(self.terms))
        total.update(dict(terms_of(other)))
        return _polynomial(total)

    def __mul__(self, other: Size) -> Size:
        total: Counter[Monomial] = Counter()
        for left, a in self.terms:
            for right, b in terms_of(other):
                total[tuple(sorted(left + right))] += a * b
        return _polynomial(total)

    def __sub__(self, other: Size) -> Size:
        return self + other * -1

    def __rsub__(self, other: Size) -> Size:
        return self * -1 + other

    __radd__, __rmul__ = __add__, __mul__

    def __repr__(self) -> str:
        return "?"


Size = int | Dynamic
Sizes = tuple[Size, ...]


def terms_of(size: Size) -> tuple[tuple[Monomial, int], ...]:
    return size.terms if isinstance(size, Dynamic) else (((), size),)


def _polynomial(terms: Mapping[Monomial, int]) -> Size:
    kept = tuple(sorted(term for term in terms.items() if term[1]))
    return Dynamic(kept) if any(symbols for symbols, _ in kept) else terms.get((), 0)


def product(sizes: Iterable[Size]) -> Size:
    total: Size = 1
    for size in sizes:
        total = total * size
    return total


def bounds_of(size: Size) -> Bounds:
    terms = (
        reduce(Bounds.times, (symbol.bounds for symbol in symbols), Bounds(factor, factor))
        for symbols, factor in terms_of(size)
    )
    return reduce(Bounds.plus, terms)


def exact_quotient(size: Size, divisor: Size) -> Size | None:
    """`size / divisor`, if the divisor is a single term that divides each of its terms."""
    (symbols, factor), *others = terms_of(divisor)
    if others or factor == 0:
        return None
    quotient: dict[Monomial, int] = {}
    for own, coefficient in terms_of(size):
        if coefficient % factor or not Counter(symbols) <= Counter(own):
            return None
        left = Counter(own) - Counter(symbols)
        quotient[tuple(sorted(left.elements()))] = coefficient // factor
    return _polynomial(quotient)


def static_shape(sizes: Sizes) -> tuple[int, ...]:
    """The shape as types state it, with -1 for each dynamic size."""
    return tuple(size if isinstance(size, int) else -1 for size in sizes)
