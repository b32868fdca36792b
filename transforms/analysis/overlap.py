"""Whether two windows of one memref can overlap, in one iteration or across iterations.

    scf.for %i = %c0 to %n step %c32 {
      store rows %i to %i + %h             // %h and %rows are at most 32
      store rows %i + %h to %i + %rows
    }

These two never meet. In one iteration the first ends where the second starts, and each iteration
advances by all that both cover. Every answer is sound: "no overlap" is proved.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf
from typing import NamedTuple

from xdsl.dialects import scf
from xdsl.ir import SSAValue

from ...tile_dialect.types.indices import Indices
from .affine import ZERO, AffineExpr, Variable
from .bounds import Bounds
from .boxes import Box
from .loops import Loop, body_of


class AffineWindow(NamedTuple):
    """`starts : ends` on each axis, touched inside `loops`. The outermost loop comes first."""

    starts: tuple[AffineExpr, ...]
    ends: tuple[AffineExpr, ...]
    loops: tuple[Loop, ...] = ()

    @staticmethod
    def of(
        offsets: Indices, sizes: Indices, loops: Sequence[Loop], bounds: Bounds, unit: int = 1
    ) -> AffineWindow:
        """`unit` elements of a row are written together, as those of one byte or one block are."""
        starts = [bounds.expr(offset) for offset in offsets]
        ends = [start + bounds.expr(size) for start, size in zip(starts, sizes)]
        if unit > 1 and not bounds.is_multiple(starts[-1], unit):
            starts[-1] -= AffineExpr(unit - 1)
        return AffineWindow(tuple(starts), tuple(ends), tuple(loops))


@dataclass(frozen=True, slots=True)
class _Inside:
    """The values that vary while these loops run."""

    loops: Sequence[Loop]
    but: SSAValue | None = None

    def __contains__(self, value: object) -> bool:
        assert isinstance(value, SSAValue)
        owner = value.owner
        return value is not self.but and any(body_of(x).is_ancestor(owner) for x in self.loops)


def bounding_boxes(windows: Sequence[AffineWindow], bounds: Bounds) -> list[Box]:
    """A box around all iterations of each window. Windows whose boxes are apart never meet.

    Where all start at one run-time value plus a bounded amount, an axis is measured from that
    value.
    """
    axes: list[list[tuple[float, float]]] = []
    for axis in range(len(windows[0].starts)):
        origins = {x.starts[axis].without(_Inside(x.loops[:1])) for x in windows}
        origin = origins.pop() if len(origins) == 1 else ZERO
        axes.append([_span(x, axis, origin, bounds) for x in windows])
    return list(zip(*axes)) if axes else [()] * len(windows)


def may_overlap(a: AffineWindow, b: AffineWindow, bounds: Bounds) -> bool:
    return overlap_in_iteration(a, b, bounds) or overlap_across_iterations(a, b, bounds)


def overlap_in_iteration(a: AffineWindow, b: AffineWindow, bounds: Bounds) -> bool:
    """Within one iteration of all the loops that they share."""
    depths = range(len(shared_loops(a, b)) + 1)
    return not any(_are_apart(a, b, depth, bounds) for depth in reversed(depths))


def overlap_across_iterations(a: AffineWindow, b: AffineWindow, bounds: Bounds) -> bool:
    """In two different iterations of a loop that they share."""
    for depth, loop in enumerate(shared_loops(a, b)):
        if bounds.trip_count(loop).high > 1 and not advances(a, b, loop, bounds):
            return not any(_are_apart(a, b, outer, bounds) for outer in range(depth + 1))
    return False


def advances(a: AffineWindow, b: AffineWindow, loop: Loop, bounds: Bounds) -> bool:
    """Whether on some axis an iteration advances by at least all that both windows cover."""
    if not isinstance(loop, scf.ForOp):
        return False
    counter, step = loop.body.block.args[0], bounds.range(loop.step).low
    for axis, start in enumerate(a.starts):
        first = bounds.lower(start, _Inside([loop], but=counter)) or start
        for atom, stride in first.terms:
            if isinstance(atom, Variable) and atom.value is counter:
                origin = first.without(_Inside([loop])) + AffineExpr.of(atom) * stride
                lows, highs = zip(*(_span(x, axis, origin, bounds) for x in (a, b)))
                if max(highs) - min(lows) <= abs(stride) * step:
                    return True
    return False


def shared_loops(a: AffineWindow, b: AffineWindow) -> list[Loop]:
    return [ours for ours, theirs in zip(a.loops, b.loops) if ours is theirs]


def _span(x: AffineWindow, axis: int, origin: AffineExpr, bounds: Bounds) -> tuple[float, float]:
    low, high = bounds.least(x.starts[axis] - origin), bounds.most(x.ends[axis] - origin)
    return -inf if low is None else low, inf if high is None else high


def _are_apart(a: AffineWindow, b: AffineWindow, depth: int, bounds: Bounds) -> bool:
    """Whether they are while the outermost `depth` loops stand still and the others run."""
    varying = _Inside([*a.loops[depth : depth + 1], *b.loops[depth : depth + 1]])

    def precedes(end: AffineExpr, start: AffineExpr) -> bool:
        # The two take their varying values apart, so each is bounded before they are compared.
        fixed_end, fixed_start = end.without(varying), start.without(varying)
        slack = bounds.range(start - fixed_start).low - bounds.range(end - fixed_end).high
        return (
            bounds.range(fixed_end - fixed_start).high <= slack > -inf
            or bounds.range(end).high <= bounds.range(start).low
        )

    return any(map(precedes, (*a.ends, *b.ends), (*b.starts, *a.starts)))
