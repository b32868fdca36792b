"""Whether two windows of one global tensor can overlap, in one trip or across trips."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from xdsl.dialects import scf
from xdsl.ir import Operation, SSAValue

from ...tile_dialect.shaped import Shaped
from ...transforms.bounds import Form, Variable
from ..loops import Loop, body_of
from ..npu import Operand
from ..positions import loops_around
from ..ranges import Range, Ranges

_Varies = Callable[[SSAValue], bool]


class _Stretch(NamedTuple):
    """The elements of an axis from `base + low` up to `base + high`."""

    base: Form
    low: float
    high: float


class GlobalAccess:
    def __init__(self, op: Operation, operand: Operand, ranges: Ranges) -> None:
        self.memref = operand.memref
        self.loops = loops_around(op)
        self._ranges = ranges
        self._offsets = [ranges.form(offset) for offset in operand.offsets]
        self._sizes = [ranges.of(size).high for size in operand.sizes]
        # A window that may start at an odd 4-bit element shares a byte with the one before it.
        last, packing = self._offsets[-1], Shaped.of(self.memref).dtype.packing
        if last.constant % packing or any(factor % packing for _, factor in last.terms):
            self._offsets[-1], self._sizes[-1] = last - Form(1), self._sizes[-1] + 1

    def stretches(self, varies: _Varies) -> list[_Stretch]:
        """For each axis, what it can cover while the other values stay as they are."""
        found: list[_Stretch] = []
        for offset, size in zip(self._offsets, self._sizes):
            base = Form(0, tuple(t for t in offset.terms if not any(map(varies, t[0].values))))
            low, high = self._ranges.of(offset - base)
            found.append(_Stretch(base, low, high + size))
        return found

    def hull(self) -> Range:
        """All that it can cover of the first axis, with the upper end left out."""
        _, low, high = self.stretches(_everything)[0]
        return Range(low, high)


def overlap_within_trip(a: GlobalAccess, b: GlobalAccess) -> bool:
    depth = len(_shared_loops(a, b))
    own = [*a.loops[depth : depth + 1], *b.loops[depth : depth + 1]]

    def varies(value: SSAValue) -> bool:
        return any(body_of(loop).is_ancestor(value.owner) for loop in own)

    return a.memref is not b.memref or not (_apart(a, b, varies) or _apart(a, b, _everything))


def overlap_across_trips(a: GlobalAccess, b: GlobalAccess, ranges: Ranges) -> bool:
    repeating = [loop for loop in _shared_loops(a, b) if ranges.trips(loop).high > 1]
    if a.memref is not b.memref or not repeating:
        return bool(repeating)
    if _apart(a, b, _everything):
        return False
    return not all(
        isinstance(loop, scf.ForOp) and _advances(a, b, loop, ranges.of(loop.step).low)
        for loop in repeating
    )


def _everything(value: SSAValue) -> bool:
    return True


def _shared_loops(a: GlobalAccess, b: GlobalAccess) -> Sequence[Loop]:
    return [ours for ours, theirs in zip(a.loops, b.loops) if ours is theirs]


def _apart(a: GlobalAccess, b: GlobalAccess, varies: _Varies) -> bool:
    return any(
        x.base == y.base and (x.high <= y.low or y.high <= x.low)
        for x, y in zip(a.stretches(varies), b.stretches(varies))
    )


def _advances(a: GlobalAccess, b: GlobalAccess, loop: scf.ForOp, step: float) -> bool:
    """Whether on some axis each trip moves on by at least all that both windows cover in a trip."""
    position = loop.body.block.args[0]

    def varies(value: SSAValue) -> bool:
        return value is not position and loop.body.is_ancestor(value.owner)

    for x, y in zip(a.stretches(varies), b.stretches(varies)):
        moving = [(atom, factor) for atom, factor in x.base.terms if position in atom.values]
        stride = moving[0][1] if len(moving) == 1 and isinstance(moving[0][0], Variable) else 0
        if x.base == y.base and max(x.high, y.high) - min(x.low, y.low) <= abs(stride) * step:
            return True
    return False
