"""Operations along axes: reductions, moments, scans, searches and sorts."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from ...tile_dialect.dtypes import DType
from ...tile_dialect.ops import reduce as ops
from ...tile_dialect.ops.binary import DivOp, FloorDivOp, RemOp
from ...tile_dialect.ops.sort import SortUbOp, TopkOp
from ...tile_dialect.ops.vector import VectorOp
from ...tile_dialect.types.shaped import spliced
from . import narrow, wide
from .conversion import as_element, astype, full, in_one_storage, permit_rounding
from .graph import Graph
from .indexing import take_along_axis
from .layout import collapsed, joined, window
from .sizes import I32_BOUNDS, Bounds, Size, Sizes, bounds_of, product
from .storage import held, rounded, working_type
from .tensor import (
    BOOL,
    FLOAT32,
    FLOAT64,
    INT32,
    INT64,
    GraphArray,
    NumpyType,
    Refusal,
    is_float,
    range_of,
)
from .ufuncs import apply, where
from .wide import DIGIT

Axes = tuple[int, ...]
"""Distinct, and counted from the front. Every reduction keeps them, with size 1."""

_LONGEST_WIDE_SCAN = 1024
"""A scan in i64 needs its whole axis in ub."""


def _along(
    graph: Graph,
    opcode: type[VectorOp],
    x: GraphArray,
    axis: int,
    size: Size,
    *results: DType,
    **options: int,
) -> list[GraphArray]:
    """One op along an axis, which has `size` in the results."""
    flat, middle = collapsed(graph, x, axis)
    layout = spliced(flat.shape, middle, size)
    values = graph.op_results(opcode, [flat.value], layout, results, {"axis": middle, **options})
    return [GraphArray.of(value, layout, spliced(x.shape, axis, size)) for value in values]


def _reduced(
    graph: Graph, opcode: type[VectorOp], x: GraphArray, axes: Axes, stored: DType
) -> GraphArray:
    x = held(graph, x, stored)
    for axis in sorted(axes, reverse=True):
        if x.shape[axis] != 1:
            (x,) = _along(graph, opcode, x, axis, 1, stored)
    return x


def _kept(x: GraphArray, axes: Axes) -> Sizes:
    return tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))


def _count(x: GraphArray, axes: Axes) -> Size:
    return product(x.shape[axis] for axis in axes)


def _accumulator(x: GraphArray, dtype: NumpyType | None) -> NumpyType:
    if dtype is not None or is_float(x.dtype):
        return x.dtype if dtype is None else dtype
    return np.dtype(np.uint64) if x.dtype.kind == "u" else INT64


def _sum_bounds(x: GraphArray, count: Size) -> Bounds:
    return x.bounds.times(Bounds(0, bounds_of(count).high))


def total(graph: Graph, x: GraphArray, axes: Axes, dtype: NumpyType | None = None) -> GraphArray:
    dtype = _accumulator(x, dtype)
    permit_rounding(graph, dtype)
    x = astype(graph, x, dtype)
    if _count(x, axes) == 0:
        return full(graph, _kept(x, axes), dtype, 0)
    if is_float(dtype):
        return rounded(graph, _reduced(graph, ops.RowSumSingleOp, x, axes, DType.F32), dtype)
    if dtype == BOOL:
        return any_true(graph, x, axes)
    exact = _sum_bounds(x, _count(x, axes))
    if exact.within(I32_BOUNDS) or range_of(dtype).within(I32_BOUNDS):
        y = _reduced(graph, ops.RowSumSingleOp, x, axes, DType.I32)
        return narrow.wrapped(graph, y, dtype, exact)
    if len(axes) != 1:
        return reduce(lambda y, axis: total(graph, y, (axis,), dtype), axes, x)
    (axis,) = axes
    if _is_long(x, axis):
        return _by_digits(graph, x, axis, lambda digit: total(graph, digit, axes, INT32))
    # The scan is the only sum that the chip has in i64.
    return window(graph, running_total(graph, x, axis, dtype), axis, x.shape[axis] - 1, 1)


def _is_long(x: GraphArray, axis: int) -> bool:
    return not isinstance(length := x.shape[axis], int) or length > _LONGEST_WIDE_SCAN


def _by_digits(
    graph: Graph, x: GraphArray, axis: int, add_up: Callable[[GraphArray], GraphArray]
) -> GraphArray:
    """Sums in i64, from the sums of digits that are too short to overflow i32."""
    do, count = partial(apply, graph), bounds_of(x.shape[axis]).high
    width = max(31 - (count - 1).bit_length(), 1)
    rest, sums = x.typed(INT64, x.bounds), list[GraphArray]()
    while not (bounds := rest.bounds).within(Bounds(-(2**width), 2**width - 1)):
        digit = astype(graph, do(np.bitwise_and, rest, 2**width - 1), INT32)
        sums.append(add_up(digit.typed(INT32, Bounds(0, 2**width - 1))))
        higher = Bounds(bounds.low >> width, bounds.high >> width)
        rest = do(np.right_shift, rest, width).typed(INT64, higher)
    y = astype(graph, add_up(astype(graph, rest, INT32)), INT64)
    for lower in reversed(sums):
        y = do(np.add, do(np.left_shift, y, width), lower)
    return y.typed(x.dtype, _sum_bounds(x, x.shape[axis]))


def running_total(
    graph: Graph, x: GraphArray, axis: int, dtype: NumpyType | None = None
) -> GraphArray:
    dtype, length = _accumulator(x, dtype), x.shape[axis]
    permit_rounding(graph, dtype)
    x = astype(graph, x, dtype)
    if length == 0:
        return x
    exact = I32_BOUNDS if is_float(dtype) else _sum_bounds(x, length)
    narrows = exact.within(I32_BOUNDS) or range_of(dtype).within(I32_BOUNDS)
    if dtype == BOOL or not (narrows or dtype.itemsize == 8):
        raise Refusal(f"the chip cannot add up {dtype.name}")
    if not narrows and _is_long(x, axis):
        return _by_digits(graph, x, axis, lambda digit: running_total(graph, digit, axis, INT32))
    stored = DType.F32 if is_float(dtype) else DType.I32 if narrows else DType.I64
    (y,) = _along(graph, ops.CumSumOp, held(graph, x, stored), axis, length, stored)
    if is_float(dtype):
        return rounded(graph, y, dtype)
    return narrow.wrapped(graph, y, dtype, exact) if narrows else y.typed(dtype, exact)


def multiplied(
    graph: Graph, x: GraphArray, axes: Axes, dtype: NumpyType | None = None
) -> GraphArray:
    dtype, count = _accumulator(x, dtype), _count(x, axes)
    permit_rounding(graph, dtype)
    x = astype(graph, x, dtype)
    if count == 0:
        return full(graph, _kept(x, axes), dtype, 1)
    if is_float(dtype):
        return rounded(graph, _reduced(graph, ops.RowProdSingleOp, x, axes, DType.F32), dtype)
    largest = max(x.bounds.magnitude, 1) ** min(bounds_of(count).high, 64)
    exact = Bounds(-largest * (x.bounds.low < 0), largest)
    if not exact.within(I32_BOUNDS) and not range_of(dtype).within(I32_BOUNDS):
        for axis in axes:
            x = _multiplied_in_pairs(graph, x, axis)
        return x
    y = _reduced(graph, ops.RowProdSingleOp, x, axes, DType.I32)
    return narrow.wrapped(graph, y, dtype, exact)


def _multiplied_in_pairs(graph: Graph, x: GraphArray, axis: int) -> GraphArray:
    """Halves the axis until one element is left, since no op reduces a product beyond i32."""
    if not isinstance(length := x.shape[axis], int):
        raise Refusal(
            f"a product in {x.dtype.name} needs axes of fixed size", "pass dtype=np.int32"
        )
    while length > 1:
        if length % 2:
            one = full(graph, spliced(x.shape, axis, 1), x.dtype, 1)
            x = joined(graph, in_one_storage(graph, [x, one], x.dtype), axis)
        length = (length + 1) // 2
        x = apply(graph, np.multiply, *(window(graph, x, axis, n, length) for n in (0, length)))
    return x


def running_product(
    graph: Graph, x: GraphArray, axis: int, dtype: NumpyType | None = None
) -> GraphArray:
    dtype = _accumulator(x, dtype)
    if not is_float(dtype):
        raise Refusal("the chip has running products of floats only")
    permit_rounding(graph, dtype)
    if x.shape[axis] == 0:
        return astype(graph, x, dtype)
    x = held(graph, astype(graph, x, dtype), DType.F32)
    return rounded(graph, _along(graph, ops.CumProdOp, x, axis, x.shape[axis], x.stored)[0], dtype)


def _require_elements(graph: Graph, x: GraphArray, axes: Axes) -> None:
    count, message = _count(x, axes), "an empty axis has no greatest or least element"
    if count == 0:
        raise Refusal(message)
    graph.require(count, message)


def min_max(graph: Graph, x: GraphArray, axes: Axes, *, greatest: bool) -> GraphArray:
    _require_elements(graph, x, axes)
    opcode = ops.RowMaxSingleOp if greatest else ops.RowMinSingleOp
    if not x.is_wide:
        y = _reduced(graph, opcode, x, axes, working_type(graph, opcode, x.dtype))
        return y.typed(x.dtype, x.known)
    low, high = wide.halves(graph, x)
    best = min_max(graph, high, axes, greatest=greatest)
    worst = I32_BOUNDS.low if greatest else I32_BOUNDS.high
    rivals = where(
        graph, apply(graph, np.equal, high, best), wide.unsigned_order(graph, low), worst
    )
    low = wide.unsigned_order(graph, min_max(graph, rivals, axes, greatest=greatest))
    return wide.whole(graph, low, best).typed(x.dtype, x.known)


def any_true(graph: Graph, x: GraphArray, axes: Axes) -> GraphArray:
    # Unlike a maximum, a sum is defined on an empty axis.
    ones = astype(graph, astype(graph, x, BOOL), FLOAT32)
    return astype(graph, total(graph, ones, axes), BOOL)


def all_true(graph: Graph, x: GraphArray, axes: Axes) -> GraphArray:
    return narrow.negation(graph, any_true(graph, apply(graph, np.logical_not, x), axes))


def _moment_type(graph: Graph, x: GraphArray, dtype: NumpyType | None) -> NumpyType:
    if dtype is None:
        dtype = x.dtype if is_float(x.dtype) else FLOAT64
    if not is_float(dtype):
        raise Refusal(f"the result must be a float, not {dtype.name}")
    permit_rounding(graph, dtype)
    return dtype


def _average(graph: Graph, x: GraphArray, axes: Axes, count: Size) -> GraphArray:
    summed = total(graph, x, axes, FLOAT32)
    return narrow.in_floats(graph, DivOp, FLOAT32, summed, as_element(graph, count, FLOAT32))


def mean(graph: Graph, x: GraphArray, axes: Axes, dtype: NumpyType | None = None) -> GraphArray:
    dtype = _moment_type(graph, x, dtype)
    return rounded(graph, _average(graph, x, axes, _count(x, axes)), dtype)


def variance(
    graph: Graph, x: GraphArray, axes: Axes, ddof: int = 0, dtype: NumpyType | None = None
) -> GraphArray:
    dtype, count = _moment_type(graph, x, dtype), _count(x, axes)
    x = astype(graph, x, FLOAT32)
    squares = apply(graph, np.square, apply(graph, np.subtract, x, _average(graph, x, axes, count)))
    return rounded(graph, _average(graph, squares, axes, graph.maximum(count - ddof, 0)), dtype)


def _positions(x: GraphArray, length: Size) -> GraphArray:
    return x.typed(INT64, Bounds(0, max(bounds_of(length).high - 1, 0)))


def arg_min_max(graph: Graph, x: GraphArray, axis: int, *, greatest: bool) -> GraphArray:
    """Where the first greatest or least element along the axis is."""
    _require_elements(graph, x, (axis,))
    opcode = ops.RowArgMaxSingleOp if greatest else ops.RowArgMinSingleOp
    keys = narrow.as_floats(graph, x, opcode)
    if keys is None:
        marks = apply(graph, np.equal, x, min_max(graph, x, (axis,), greatest=greatest))
        return arg_min_max(graph, marks, axis, greatest=True)
    return _positions(_along(graph, opcode, keys, axis, 1, DType.I32)[0], x.shape[axis])


def top(
    graph: Graph, x: GraphArray, axis: int, count: int, *, greatest: bool
) -> tuple[GraphArray, GraphArray]:
    """The `count` greatest or least values along the axis, in order, and their positions."""
    if (keys := narrow.as_floats(graph, x, SortUbOp)) is None or count == 0:
        # The complement reverses the order of integers and never overflows.
        order = sort(graph, apply(graph, np.invert, x) if greatest and count else x, axis)[1]
        order = window(graph, order, axis, 0, count)
        return take_along_axis(graph, x, order, axis), order
    opcode, options = (SortUbOp, {}) if count == x.shape[axis] else (TopkOp, {"k": count})
    if opcode is TopkOp:
        keys = held(graph, keys, DType.F32)  # its merge sort takes no other type
    values, order = _along(
        graph, opcode, keys, axis, count, keys.stored, DType.I32, descending=greatest, **options
    )
    return values.typed(x.dtype, x.known), _positions(order, x.shape[axis])


def sort(graph: Graph, x: GraphArray, axis: int) -> tuple[GraphArray, GraphArray]:
    """The values in ascending order, and their positions. The sort is stable, with NaN last."""
    length, keys = x.shape[axis], narrow.as_floats(graph, x, SortUbOp)
    if keys is not None:
        values, order = _along(graph, SortUbOp, keys, axis, length, keys.stored, DType.I32)
        return values.typed(x.dtype, x.known), _positions(order, length)
    # Only floats can be sorted, so long integers go digit by digit, the least significant first.
    low, high = wide.halves(graph, x)
    order = None
    for word in (wide.unsigned_order(graph, low), high) if x.is_wide else (low,):
        for opcode in (RemOp, FloorDivOp):
            digit = narrow.in_i32(graph, opcode, word, DIGIT).typed(INT32, Bounds(-DIGIT, DIGIT))
            if order is None:
                order = sort(graph, digit, axis)[1]
            else:
                step = sort(graph, take_along_axis(graph, digit, order, axis), axis)[1]
                order = take_along_axis(graph, order, step, axis)
    assert order is not None
    return take_along_axis(graph, x, order, axis), order
