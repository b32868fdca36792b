"""Whether two windows of a tensor are parts of one tile whose border is known only at run time.

    scf.for %i ... step %m {  store rows %i to %i + %h;  store rows %i + %h to %i + %rows  }

Comparing the stretches that each can cover would find that these overlap.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from xdsl.dialects import scf
from xdsl.ir import Operation

from ...tile_dialect.types.shaped import Shaped
from ...transforms.analysis.bounds import AffineExpr
from ..analysis.loops import Loop, body_of
from ..analysis.positions import loops_around
from ..analysis.ranges import Ranges
from ..npu import Operand


class _Axis(NamedTuple):
    """Where the two windows start and end."""

    start: AffineExpr
    end: AffineExpr
    next_start: AffineExpr
    next_end: AffineExpr


def are_halves(
    first: tuple[Operation, Operand], second: tuple[Operation, Operand], ranges: Ranges
) -> bool:
    """Whether the second always lies behind the first, and no other iteration comes near them."""
    (op, a), (other, b) = first, second
    loops = loops_around(op)
    if (
        a.memref is not b.memref
        or loops != loops_around(other)
        or Shaped.of(a.memref).dtype.packing > 1
    ):
        return False
    axes: list[_Axis] = []
    for indices in zip(a.offsets, a.sizes, b.offsets, b.sizes):
        start, size, next_start, next_size = map(ranges.expr, indices)
        axes.append(_Axis(start, start + size, next_start, next_start + next_size))
    for depth in range(len(loops) + 1):
        fixed = [axis for axis in axes if not _varies(axis, loops[depth : depth + 1])]
        if any(ranges.of(axis.end - axis.next_start).high <= 0 for axis in fixed):
            return True
        steady = (axis for axis in axes if not _varies(axis, loops[depth + 1 : depth + 2]))
        if depth == len(loops) or not any(_moves_on(x, loops[depth], ranges) for x in steady):
            break
    return False


def _varies(exprs: Sequence[AffineExpr], loops: Sequence[Loop]) -> bool:
    values = (value for expr in exprs for atom, _ in expr.terms for value in atom.values)
    return any(body_of(loop).is_ancestor(value.owner) for value in values for loop in loops)


def _moves_on(axis: _Axis, loop: Loop, ranges: Ranges) -> bool:
    """Whether in each iteration both windows stay within that iteration's own step."""
    if not isinstance(loop, scf.ForOp):
        return False
    origin = axis.start - ranges.expr(loop.body.block.args[0])
    return not _varies([origin], [loop]) and all(
        ranges.of(start - axis.start).low >= 0
        and ranges.of(end - axis.start).high <= ranges.of(loop.step).low
        for start, end in (axis[:2], axis[2:])
    )
