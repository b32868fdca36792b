"""Whether two windows of one memref can overlap, in one iteration or across iterations."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from xdsl.dialects import scf
from xdsl.ir import Operation, SSAValue

from ...tile_dialect.types.shaped import Shaped
from ...transforms.analysis.bounds import AffineExpr, Variable
from ..analysis.loops import Loop, body_of
from ..analysis.positions import loops_around
from ..analysis.ranges import Ranges
from ..npu import Operand
from .schedule import SiteSet

_Varies = Callable[[SSAValue], bool]


class AffineWindow(NamedTuple):
    offsets: tuple[AffineExpr, ...]
    sizes: tuple[float, ...]
    """At their largest."""

    @staticmethod
    def of(operand: Operand, unit: int, ranges: Ranges) -> AffineWindow:
        """`unit` elements of a row are written together: a byte in gm, and a block on chip."""
        offsets = [ranges.expr(offset) for offset in operand.offsets]
        sizes = [ranges.of(size).high for size in operand.sizes]
        if unit > 1 and not ranges.is_multiple(offsets[-1], unit):
            offsets[-1], sizes[-1] = offsets[-1] - AffineExpr(unit - 1), sizes[-1] + unit - 1
        return AffineWindow(tuple(offsets), tuple(sizes))


class _Stretch(NamedTuple):
    """The elements of an axis from `base + low` up to `base + high`."""

    base: AffineExpr
    low: float
    high: float


class Access:
    """The sites that do the same to one window, inside the same loops."""

    def __init__(
        self,
        window: AffineWindow,
        loops: Sequence[Loop],
        writes: bool,
        sites: SiteSet,
        ranges: Ranges,
    ) -> None:
        self._window, self.loops, self.writes, self.sites = window, loops, writes, sites
        self.ranges = ranges

    @staticmethod
    def of(op: Operation, operand: Operand, writes: bool, ranges: Ranges) -> Access:
        """That of one instruction, outside any schedule."""
        window = AffineWindow.of(operand, Shaped.of(operand.memref).dtype.packing, ranges)
        return Access(window, loops_around(op), writes, 0, ranges)

    def stretches(self, varies: _Varies) -> list[_Stretch]:
        """For each axis, what it can cover while the other values stay as they are."""
        found: list[_Stretch] = []
        for offset, size in zip(*self._window):
            base = AffineExpr(
                0, tuple(t for t in offset.terms if not any(map(varies, t[0].values)))
            )
            low, high = self.ranges.of(offset - base)
            found.append(_Stretch(base, low, high + size))
        return found

    @cached_property
    def in_task(self) -> list[_Stretch]:
        return self.stretches(_inside(self.loops[:1]))

    @cached_property
    def in_any_task(self) -> list[_Stretch]:
        return self.stretches(lambda value: True)


def nearby_pairs(accesses: Sequence[Access]) -> Iterator[tuple[Access, Access]]:
    """The pairs that may meet, one of them writing. An access is also paired with itself."""
    axes = [
        ours
        if len({stretch.base for stretch in ours}) == 1
        else [access.in_any_task[axis] for access in accesses]
        for axis, ours in enumerate(zip(*(access.in_task for access in accesses)))
    ]
    axes.sort(key=lambda stretches: -len({stretch.low for stretch in stretches}))
    boxes = sorted(zip(zip(*axes), accesses), key=lambda box: box[0][0].low)
    for n, (ours, a) in enumerate(boxes):
        for theirs, b in (boxes[m] for m in range(n, len(boxes))):
            if theirs[0].low >= ours[0].high:
                break
            if (a.writes or b.writes) and not _apart(ours, theirs):
                yield a, b


def may_overlap(a: Access, b: Access) -> bool:
    return overlap_in_iteration(a, b) or overlap_across_iterations(a, b)


def overlap_in_iteration(a: Access, b: Access) -> bool:
    depth = len(_shared_loops(a, b))
    varies = _inside([*a.loops[depth : depth + 1], *b.loops[depth : depth + 1]])
    return not (_apart(a.stretches(varies), b.stretches(varies)) or _always_apart(a, b))


def overlap_across_iterations(a: Access, b: Access) -> bool:
    repeating = [loop for loop in _shared_loops(a, b) if a.ranges.trip_count(loop).high > 1]
    return not all(advances(a, b, loop) for loop in repeating) and not _always_apart(a, b)


def advances(a: Access, b: Access, loop: Loop) -> bool:
    """Whether on some axis an iteration advances by at least all that both windows cover."""
    if not isinstance(loop, scf.ForOp):
        return False
    position, step = loop.body.block.args[0], a.ranges.of(loop.step).low

    def varies(value: SSAValue) -> bool:
        return value is not position and loop.body.is_ancestor(value.owner)

    for x, y in zip(a.stretches(varies), b.stretches(varies)):
        moving = [(atom, factor) for atom, factor in x.base.terms if position in atom.values]
        stride = moving[0][1] if len(moving) == 1 and isinstance(moving[0][0], Variable) else 0
        if x.base == y.base and max(x.high, y.high) - min(x.low, y.low) <= abs(stride) * step:
            return True
    return False


def _inside(loops: Sequence[Loop]) -> _Varies:
    return lambda value: any(body_of(loop).is_ancestor(value.owner) for loop in loops)


def _shared_loops(a: Access, b: Access) -> Sequence[Loop]:
    return [ours for ours, theirs in zip(a.loops, b.loops) if ours is theirs]


def _always_apart(a: Access, b: Access) -> bool:
    return _apart(a.in_task, b.in_task) or _apart(a.in_any_task, b.in_any_task)


def _apart(ours: Sequence[_Stretch], theirs: Sequence[_Stretch]) -> bool:
    return any(
        (x.high <= y.low or y.high <= x.low) and x.base == y.base for x, y in zip(ours, theirs)
    )
