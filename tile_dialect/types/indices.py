"""Offsets and sizes that are constants or run-time values, and windows made of them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from xdsl.dialects import arith
from xdsl.ir import SSAValue

from .attributes import is_integer
from .scalars import INTEGER_FUNCTIONS, IntegerOp

Index = int | SSAValue
Indices = tuple[Index, ...]


class Window(NamedTuple):
    """A box of elements: `x[offsets : offsets + sizes]` on every axis."""

    offsets: Indices
    sizes: Indices

    @staticmethod
    def corner(sizes: Sequence[Index]) -> Window:
        return Window((0,) * len(sizes), tuple(sizes))


def fold(index: Index) -> Index:
    """The integer behind `index` if it is a constant, else `index` itself."""
    if not isinstance(index, int):
        owner = index.owner
        if isinstance(owner, arith.ConstantOp) and is_integer(owner.value):
            return owner.value.value.data
    return index


class IndexMath:
    """Arithmetic on indices that folds what it can.

    Rules about windows are written against this class. The interpreter gives them integers, and
    the compiler gives them a `TileBuilder`, which emits an op for whatever does not fold.
    """

    def add(self, a: Index, b: Index) -> Index:
        a, b = fold(a), fold(b)
        return b if a == 0 else a if b == 0 else self._apply(arith.AddiOp, a, b)

    def sub(self, a: Index, b: Index) -> Index:
        a, b = fold(a), fold(b)
        return 0 if a == b else a if b == 0 else self._apply(arith.SubiOp, a, b)

    def mul(self, a: Index, b: Index) -> Index:
        a, b = fold(a), fold(b)
        if a == 0 or b == 0:
            return 0
        return b if a == 1 else a if b == 1 else self._apply(arith.MuliOp, a, b)

    def div(self, a: Index, b: Index) -> Index:
        a, b = fold(a), fold(b)
        return a if b == 1 else self._apply(arith.DivSIOp, a, b)

    def ceil_div(self, count: Index, unit: int) -> Index:
        """How many units hold `count`, which is not negative."""
        return self.div(self.add(count, unit - 1), unit)

    def min(self, a: Index, b: Index) -> Index:
        a, b = fold(a), fold(b)
        return a if a == b else self._apply(arith.MinSIOp, a, b)

    def max(self, a: Index, b: Index) -> Index:
        a, b = fold(a), fold(b)
        return a if a == b else self._apply(arith.MaxSIOp, a, b)

    def _apply(self, kind: type[IntegerOp], a: Index, b: Index) -> Index:
        if isinstance(a, int) and isinstance(b, int):
            return INTEGER_FUNCTIONS[kind](a, b)
        return self._emit(kind, a, b)

    def _emit(self, kind: type[IntegerOp], a: Index, b: Index) -> Index:
        raise TypeError(f"{kind.name} of run-time values needs a builder")
