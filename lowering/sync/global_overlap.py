"""Whether two windows of one global tensor can overlap, in one trip or across trips."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from xdsl.dialects import arith, scf
from xdsl.ir import Operation, SSAValue

from ...tile_dialect.indices import Index, fold
from ..npu import Operand
from ..positions import loops_around
from ..ranges import Range, Ranges

_Terms = dict[SSAValue, int]
_LARGEST_SUM = 64


class GlobalAccess:
    """A window, with each offset as a constant plus multiples of other values."""

    def __init__(self, op: Operation, operand: Operand, ranges: Ranges) -> None:
        self.memref = operand.memref
        self.loops = loops_around(op)
        self._ranges = ranges
        self._offsets = [_linear(offset) for offset in operand.offsets]
        self._sizes = [ranges.of(size).high for size in operand.sizes]

    def stretches(self, is_fixed: Callable[[SSAValue], bool]) -> list[_Stretch]:
        """For each axis, what it can cover while the fixed values stay as they are."""
        found: list[_Stretch] = []
        for (terms, constant), size in zip(self._offsets, self._sizes):
            low, high = constant, constant + size
            for value, factor in terms.items():
                if not is_fixed(value):
                    ends = [factor * end for end in self._ranges.of(value)]
                    low, high = low + min(ends), high + max(ends)
            found.append(_Stretch({v: n for v, n in terms.items() if is_fixed(v)}, low, high))
        return found

    def hull(self) -> Range:
        """All that it can cover of the first axis, with the upper end left out."""
        _, low, high = self.stretches(_nothing)[0]
        return Range(low, high)


class _Stretch(NamedTuple):
    base: _Terms
    low: float
    high: float


def overlap_within_trip(a: GlobalAccess, b: GlobalAccess) -> bool:
    shared = _shared_loops(a, b)
    own = [loops[len(shared)] for loops in (a.loops, b.loops) if len(loops) > len(shared)]

    def is_fixed(value: SSAValue) -> bool:
        return not any(loop.body.is_ancestor(value.owner) for loop in own)

    return a.memref is not b.memref or not any(_apart(a, b, f) for f in (is_fixed, _nothing))


def overlap_across_trips(a: GlobalAccess, b: GlobalAccess, ranges: Ranges) -> bool:
    repeating = [loop for loop in _shared_loops(a, b) if ranges.trips(loop).high > 1]
    if a.memref is not b.memref:
        return bool(repeating)
    if _apart(a, b, _nothing):
        return False
    return not all(_advances(a, b, loop, ranges.of(loop.step).low) for loop in repeating)


def _nothing(value: SSAValue) -> bool:
    return False


def _shared_loops(a: GlobalAccess, b: GlobalAccess) -> Sequence[scf.ForOp]:
    return [ours for ours, theirs in zip(a.loops, b.loops) if ours is theirs]


def _apart(a: GlobalAccess, b: GlobalAccess, is_fixed: Callable[[SSAValue], bool]) -> bool:
    return any(
        x.base == y.base and (x.high <= y.low or y.high <= x.low)
        for x, y in zip(a.stretches(is_fixed), b.stretches(is_fixed))
    )


def _advances(a: GlobalAccess, b: GlobalAccess, loop: scf.ForOp, step: float) -> bool:
    """Whether on some axis each trip moves on by at least all that both windows cover in a trip."""
    position = loop.body.block.args[0]

    def is_fixed(value: SSAValue) -> bool:
        return value is position or not loop.body.is_ancestor(value.owner)

    return any(
        x.base == y.base
        and position in x.base
        and max(x.high, y.high) - min(x.low, y.low) <= abs(x.base[position]) * step
        for x, y in zip(a.stretches(is_fixed), b.stretches(is_fixed))
    )


def _linear(index: Index) -> tuple[_Terms, int]:
    terms: _Terms = {}
    constant, opened = 0, 0
    pending: list[tuple[Index, int]] = [(index, 1)]
    while pending:
        value, factor = pending.pop()
        value = fold(value)
        if isinstance(value, int):
            constant += factor * value
            continue
        op = value.owner if opened < _LARGEST_SUM else None
        opened += 1
        if isinstance(op, arith.AddiOp | arith.SubiOp):
            pending += [
                (op.lhs, factor),
                (op.rhs, -factor if isinstance(op, arith.SubiOp) else factor),
            ]
        elif isinstance(op, arith.MuliOp) and isinstance(scale := fold(op.rhs), int):
            pending.append((op.lhs, factor * scale))
        elif isinstance(op, arith.MuliOp) and isinstance(scale := fold(op.lhs), int):
            pending.append((op.rhs, factor * scale))
        else:
            terms[value] = terms.get(value, 0) + factor
    return {value: factor for value, factor in terms.items() if factor}, constant
