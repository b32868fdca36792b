"""What is known of the values in a tensor from the ops that make it."""

from __future__ import annotations

from itertools import accumulate, pairwise
from operator import mul

from xdsl.ir import SSAValue

from ...tile_dialect.dtypes import FLOATS, FP4, FP8, DType
from ...tile_dialect.ops.binary import AddOp, ExpandExpDifOp, MaximumOp, SubOp
from ...tile_dialect.ops.binary_scalar import (
    AddScalarOp,
    DivScalarOp,
    MaximumScalarOp,
    MulScalarOp,
    SubScalarOp,
)
from ...tile_dialect.ops.broadcast import SubBrcOp
from ...tile_dialect.ops.cast import CastOp
from ...tile_dialect.ops.compare_select import WhereTsOp
from ...tile_dialect.ops.layout import ConcatOp
from ...tile_dialect.ops.opcode import Opcode
from ...tile_dialect.ops.options import SCALAR
from ...tile_dialect.ops.reduce import MAX, ReduceOp
from ...tile_dialect.ops.unary import Exp2Op, ExpOp
from ...tile_dialect.types.shaped import Shape, spliced
from .producers import (
    dtype_of,
    is_expand,
    is_float_cast,
    is_layout,
    is_reshape,
    is_widening,
    producer,
    shape_of,
    traced,
)

_NARROW_INTEGERS = {DType.I4: (-8, 7), DType.I8: (-128, 127), DType.U8: (0, 255)}
_LAST_EXACT = {DType.BF16: 2**8, DType.F16: 2**11, DType.I16: 2**15 - 1}
"""Up to here a type has every integer. The wider types have all that are met here."""
_DEEPEST = 4


def constant_of(op: Opcode) -> float | None:
    """The scalar of an op that takes it on the right, rounded as the op does."""
    sig = op.signature
    if (scalar := sig.options.get(SCALAR.name)) is None or sig.options.get("reverse"):
        return None
    return float(sig.results[0].dtype.scalar(scalar))


def small_integers(value: SSAValue, depth: int = 0) -> tuple[int, int] | None:
    """The least and the greatest, if they are whole numbers that come from 8 bits or fewer."""
    dtype = dtype_of(value)
    if dtype in _NARROW_INTEGERS:
        return _NARROW_INTEGERS[dtype]
    if dtype not in FLOATS | {DType.I16, DType.I32}:
        return None
    op = producer(traced(value, is_layout, is_widening)[0])
    if not isinstance(op, CastOp | AddOp | SubOp | AddScalarOp | SubScalarOp | ConcatOp):
        return None
    ranges: list[tuple[int, int]] = []
    for operand in op.inputs:
        # Only ops that fan out can make the search long, so the others count for less.
        deeper = depth + (_DEEPEST if len(op.inputs) > 1 else 1)
        if deeper > _DEEPEST**2 or (known := small_integers(operand, deeper)) is None:
            return None
        ranges.append(known)
    if isinstance(op, AddScalarOp | SubScalarOp):
        if (term := constant_of(op)) is None or not term.is_integer():
            return None
        ranges.append((int(term), int(term)))
    if isinstance(op, SubOp | SubScalarOp):
        ranges[1] = -ranges[1][1], -ranges[1][0]
    lows, highs = zip(*ranges)
    low, high = (min(lows), max(highs)) if isinstance(op, ConcatOp) else (sum(lows), sum(highs))
    return (low, high) if max(-low, high) <= _LAST_EXACT.get(dtype_of(op.result), 2**15) else None


def is_quantised(value: SSAValue) -> bool:
    """Whether it holds small integers, or floats that were widened from 8 bits or fewer."""
    cast = producer(traced(value, is_layout, is_float_cast)[0])
    if isinstance(cast, CastOp) and dtype_of(cast.operands[0]) in FP8 | FP4:
        return True
    return small_integers(value) is not None


def is_softmax_term(value: SSAValue) -> bool:
    """Whether it is `exp(x - max(x))`, maybe with zeros put in, and so lies in [0, 1] or is NaN."""
    op = producer(traced(value, is_reshape, is_float_cast)[0])
    if isinstance(op, WhereTsOp) and constant_of(op) == 0:
        op = producer(traced(op.operands[1], is_reshape, is_float_cast)[0])
    if isinstance(op, ExpOp | Exp2Op):
        op = producer(traced(op.operands[0], is_reshape, is_float_cast, _keeps_sign)[0])
        return isinstance(op, SubOp | SubBrcOp) and _is_maximum_of(op)
    return isinstance(op, ExpandExpDifOp) and _is_maximum_of(op)


def _keeps_sign(op: Opcode) -> bool:
    return isinstance(op, MulScalarOp | DivScalarOp) and (constant_of(op) or 0) > 0


def _is_maximum_of(difference: Opcode) -> bool:
    """Whether what it subtracts from each element is at least the maximum of that one's row."""
    x, top = difference.inputs
    full = shape_of(x)
    if shape_of(difference.result) != full:
        return False
    top = traced(top, is_expand)[0]
    spans = broadcast_spans(shape_of(top), full)
    source = traced(x, is_reshape, is_widening)[0]

    def bounds_it(value: SSAValue, depth: int) -> bool:
        op = producer(traced(value, is_reshape, _keeps_elements)[0])
        if isinstance(op, MaximumOp) and depth < _DEEPEST:
            whole = (y for y in op.inputs if shape_of(y) == shape_of(op.result))
            return any(bounds_it(y, depth + 1) for y in whole)
        if not isinstance(op, ReduceOp) or op.reduction is not MAX:
            return False
        if traced(op.operands[0], is_reshape, is_widening)[0] is not source:
            return False
        shape = shape_of(op.operands[0])
        if op.keeps_axis:
            return shape_of(value) == shape == full
        return broadcast_spans(spliced(shape, op.axis(op.signature), 1), shape) == spans

    return bounds_it(top, 0)


def _keeps_elements(op: Opcode) -> bool:
    """Or raises them. A maximum of 16-bit floats loses nothing in a cast to their own type."""
    if isinstance(op, MaximumScalarOp) or is_widening(op):
        return True
    inner = producer(op.operands[0]) if is_float_cast(op) else None
    if not isinstance(inner, ReduceOp):
        return False
    return dtype_of(traced(inner.operands[0], is_reshape, is_widening)[0]) is dtype_of(op.result)


def broadcast_spans(part: Shape, full: Shape) -> list[tuple[int, int]]:
    """The runs of axes along which `part` is repeated, each as its least stride and its end.

    They stay the same under any reshape of both. With a `?`, they are the numbers of the axes.
    """
    if min(full) < 0:
        return [(-1, axis) for axis, size in enumerate(part) if size != full[axis]]
    spans: list[tuple[int, int]] = []
    for size, (low, high) in zip(reversed(part), _strides(full)):
        if size == 1 and high > low:
            spans.append((spans.pop()[0] if spans and spans[-1][1] == low else low, high))
    return spans


def reshaped_part(part: Shape, before: Shape, after: Shape) -> Shape | None:
    """The shape in which what broadcasts to `before` does so to its reshape, if there is one."""
    spans = broadcast_spans(part, before)
    sizes = tuple(
        1 if any(first <= low and high <= last for first, last in spans) else high // low
        for low, high in _strides(after)
    )[::-1]
    return sizes if broadcast_spans(sizes, after) == spans else None


def _strides(shape: Shape) -> list[tuple[int, int]]:
    """From the last axis on: how many elements one step passes, and how many all steps do."""
    return list(pairwise(accumulate(reversed(shape), mul, initial=1)))
