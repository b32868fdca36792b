"""Writing by subscripts and index arrays, in ops that can update their operand in place."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from math import prod

import numpy as np

from ...tile_dialect.dtypes import DType
from ...tile_dialect.ops.index import ScatterOp
from ...tile_dialect.ops.index_global import IndexPutOp
from ...tile_dialect.ops.layout import inverse
from ...tile_dialect.types.shaped import spliced
from . import wide
from .conversion import as_tensor, astype, in_one_storage
from .graph import Graph
from .indexing import (
    Slice,
    Span,
    Subscript,
    are_adjacent,
    checked,
    gathered,
    is_basic,
    is_mask,
    merged_index,
    position_of,
    positions,
    sliced,
    span_of,
    spelled_out,
    subscript,
)
from .layout import (
    broadcast_shapes,
    broadcast_to,
    collapsed,
    laid_out,
    padded,
    transpose,
    with_window,
)
from .reductions import arg_min_max
from .sizes import I32_BOUNDS, Bounds, Size, Sizes, bounds_of, product, static_shape
from .storage import held, working_type
from .tensor import (
    FLOAT32,
    INT32,
    GraphArray,
    Operand,
    Refusal,
    is_float,
    range_of,
    shape_of,
    stored_type,
)
from .ufuncs import apply, where

_LONG_ROW_BYTES = 128
"""A row of this size is worth a store of its own."""
_SPARSE = 32
"""So is any, if the array is this many times as large as what is written to it."""
_MOST_COMPARED = 512
"""Indices, where each must be compared with each."""


def put_along_axis(
    graph: Graph,
    x: GraphArray,
    indices: GraphArray,
    new: GraphArray,
    axis: int,
    *,
    adds: bool = False,
) -> GraphArray:
    """The reverse of `take_along_axis`. Of equal indices the last wins, unless it `adds`.

    `indices` fit i32 and have the shape of `new`, which differs from that of `x` only on the axis.
    """
    if indices.size == 0:
        return x
    known = None
    if not is_float(x.dtype):
        known = Bounds.around(*x.bounds, *new.bounds)
        if adds:
            known = x.bounds.plus(new.bounds.times(Bounds(0, bounds_of(new.shape[axis]).high)))
        if adds and not (x.dtype == INT32 or known.within(range_of(x.dtype).clamped(I32_BOUNDS))):
            raise Refusal(f"sums that are scattered in {x.dtype.name} may overflow", "use int32")
        if not adds and wide.is_wide(x, new):
            pairs = zip(wide.halves(graph, x), wide.halves(graph, new))
            halves = (put_along_axis(graph, a, indices, b, axis) for a, b in pairs)
            return wide.whole(graph, *halves).typed(x.dtype, known)
    stored = working_type(graph, ScatterOp, x.dtype)
    parts = held(graph, x, stored), held(graph, indices, DType.I32), held(graph, new, stored)
    (flat, middle), *others = (collapsed(graph, part, axis) for part in parts)
    inputs = [flat.value, *(part.value for part, _ in others)]
    attributes = {"axis": middle, "reduce": "add" if adds else "none"}
    value = graph.op(ScatterOp, inputs, flat.shape, stored, attributes)
    return GraphArray.of(value, flat.shape, x.shape).typed(x.dtype, known)


def put_jointly(
    graph: Graph,
    x: GraphArray,
    arrays: Mapping[int, Operand],
    new: GraphArray,
    *,
    adjacent: bool,
    adds: bool = False,
    wraps: bool = True,
) -> GraphArray:
    """Writes through an index array for each of some axes. `new` has the type of `x`.

    In `new` the arrays' axes stand where the first of those does if they are `adjacent`, else in
    front. A negative index counts from the end if it `wraps`, and is otherwise out of bounds.
    """
    start = min(arrays) if adjacent else 0
    others = [axis for axis in range(x.rank) if axis not in arrays]
    shapes = [tuple(x.shape[axis] for axis in part) for part in (others[:start], others[start:])]
    (before, after), picked = shapes, broadcast_shapes(*map(shape_of, arrays.values()))
    new = _spread(graph, new, (*before, *picked, *after)).shaped((*before, product(picked), *after))
    if goes_by_rows(x, arrays, product(picked), adds=adds):
        if start != (first := min(arrays)):
            new = transpose(graph, new, (*range(1, first + 1), 0, *range(first + 1, new.rank)))
        vectors = {
            axis: _index_vector(graph, key, x.shape[axis], picked, wraps)
            for axis, key in arrays.items()
        }
        return (_add_rows if adds else _put_rows)(graph, x, vectors, new)
    order = (*others[:start], *arrays, *others[start:])
    moved, lengths = transpose(graph, x, order), tuple(x.shape[axis] for axis in arrays)
    indices = merged_index(graph, list(arrays.values()), lengths, wraps=wraps)
    three_axes = (product(before), indices.size, product(after))
    indices = broadcast_to(graph, indices.shaped((indices.size, 1)), three_axes)
    flat = moved.shaped(spliced(three_axes, 1, product(lengths)))
    flat = put_along_axis(graph, flat, indices, new.shaped(three_axes), 1, adds=adds)
    return transpose(graph, flat.shaped(moved.shape), inverse(order))


def goes_by_rows(x: GraphArray, axes: Collection[int], count: Size, *, adds: bool) -> bool:
    """Whether each of `count` indices gets a store of its own. Else all of x passes through ub."""
    if not (isinstance(x.size, int) and isinstance(count, int) and x.size and count):
        return False
    if x.rank > IndexPutOp.max_rank or len(axes) + 2 not in IndexPutOp.input_counts:
        return False
    if x.stored not in IndexPutOp.types:
        return False
    shape = static_shape(x.shape)
    is_sparse = count * _SPARSE <= prod(shape[axis] for axis in axes)
    if adds and x.dtype not in (FLOAT32, INT32):
        return is_sparse and count <= _MOST_COMPARED and is_float(x.dtype) and len(axes) == 1
    return is_sparse or prod(shape[max(axes) + 1 :]) * x.stored.size >= _LONG_ROW_BYTES


def _index_vector(
    graph: Graph, key: Operand, length: Size, shape: Sizes, wraps: bool
) -> GraphArray:
    """Indices that need no work are read as they are, in any type."""
    if not (
        isinstance(key, GraphArray)
        and key.stored in (DType.I32, DType.I64)
        and key.size == product(shape)
        and (key.bounds.low >= 0 or not wraps)
    ):
        key = held(graph, checked(graph, key, length, wraps=wraps), DType.I32)
        key = broadcast_to(graph, key, shape)
    return laid_out(graph, key.shaped((key.size,)))


def _put_rows(
    graph: Graph,
    x: GraphArray,
    vectors: Mapping[int, GraphArray],
    new: GraphArray,
    *,
    adds: bool = False,
) -> GraphArray:
    """`new` has one axis for all the vectors, in the place of the first."""
    x, new = in_one_storage(graph, [x, new], x.dtype)
    sizes = [1 if axis in vectors else size for axis, size in enumerate(x.shape)]
    axes = tuple(sorted(vectors))
    sizes[axes[0]] = vectors[axes[0]].size
    inputs = [
        laid_out(graph, x),
        laid_out(graph, new, tuple(sizes)),
        *(vectors[axis] for axis in axes),
    ]
    attributes = {"axes": axes, **({"accumulate": True} if adds else {})}
    value = graph.op(IndexPutOp, [y.value for y in inputs], x.shape, x.stored, attributes)
    return GraphArray.of(value, x.shape).typed(x.dtype, None if adds else x.known)


def _add_rows(
    graph: Graph, x: GraphArray, vectors: Mapping[int, GraphArray], new: GraphArray
) -> GraphArray:
    """Rows of 16-bit floats are taken out, summed in f32, and put back, to round only once."""
    if x.dtype in (FLOAT32, INT32):
        x, new = (held(graph, y, stored_type(x.dtype)) for y in (x, new))
        return _put_rows(graph, x, vectors, new, adds=True)
    ((axis, indices),) = vectors.items()
    (count,) = static_shape(indices.shape)
    indices = checked(graph, indices, x.shape[axis], wraps=False)
    sums, new = (astype(graph, y, FLOAT32) for y in (gathered(graph, x, indices, axis), new))
    if count == 1:
        sums = apply(graph, np.add, sums, new)
    else:
        is_same = apply(graph, np.equal, indices.shaped((count, 1)), indices)
        first = arg_min_max(graph, astype(graph, is_same, FLOAT32), 1, greatest=True)
        first = checked(graph, first.shaped((count,)), count, wraps=False)
        sums = put_jointly(graph, sums, {axis: first}, new, adjacent=True, adds=True, wraps=False)
        sums = gathered(graph, sums, first, axis)
    return _put_rows(graph, x, vectors, astype(graph, sums, x.dtype))


def _spread(graph: Graph, new: GraphArray, shape: Sizes) -> GraphArray:
    """Broadcasts what is assigned, which may have further axes of size 1 in front."""
    extra = max(new.rank - len(shape), 0)
    if new.shape[:extra] == padded((), extra):
        new = new.shaped(new.shape[extra:])
    return broadcast_to(graph, new, shape)


def assign(graph: Graph, x: GraphArray, keys: Sequence[Subscript], new: Operand) -> GraphArray:
    """What `x` is after `x[keys] = new`."""
    mask = keys[0] if len(keys) == 1 else None
    if isinstance(mask, GraphArray | np.ndarray) and is_mask(mask) and product(shape_of(new)) == 1:
        mask = as_tensor(graph, mask)
        if mask.shape != x.shape[: mask.rank]:
            raise Refusal(f"a mask of shape {mask.shape} does not fit shape {x.shape}")
        mask = mask.shaped((*mask.shape, *[1] * (x.rank - mask.rank)))
        return where(graph, mask, as_tensor(graph, new, x.dtype).shaped(()), x)
    if not is_basic(keys):
        return _assign_through_arrays(graph, x, keys, as_tensor(graph, new, x.dtype))
    x, part = in_one_storage(graph, [x, new], x.dtype)
    spans, seen = list[Span](), list[Size]()
    for key in spelled_out(x, keys):
        if key is None:
            seen.append(1)
        elif isinstance(key, Slice):
            spans.append(span_of(graph, key, x.shape[len(spans)]))
            seen.append(spans[-1].size)
        else:
            spans.append(Span(position_of(graph, key, x.shape[len(spans)]), 1, 1))
    part = _spread(graph, part, tuple(seen)).shaped(tuple(span.size for span in spans))
    nested = [x]
    for axis, span in enumerate(spans[:-1]):
        nested.append(sliced(graph, nested[-1], axis, span))
    for axis in reversed(range(len(spans))):
        part = _replaced(graph, nested[axis], axis, spans[axis], part)
    return part


def _assign_through_arrays(
    graph: Graph, x: GraphArray, keys: Sequence[Subscript], new: GraphArray
) -> GraphArray:
    """Takes out what the slices pick, writes into that, and puts it back."""
    entries = spelled_out(x, keys)
    arrays = {n: key for n, key in enumerate(entries) if not isinstance(key, Slice | None)}
    slices = [Slice() if n in arrays else key for n, key in enumerate(entries)]
    part = subscript(graph, x, slices)
    part = put_jointly(graph, part, arrays, new, adjacent=are_adjacent(keys))
    return assign(graph, x, slices, part)


def _replaced(graph: Graph, x: GraphArray, axis: int, span: Span, part: GraphArray) -> GraphArray:
    """`x` with the positions of a span on one axis taken from `part`."""
    length = x.shape[axis]
    if span.size == 0 or span == (0, length, 1):
        return x if span.size == 0 else part
    if span.step == 1 or span.size == 1:
        x, part = in_one_storage(graph, [x, part], x.dtype)
        return with_window(graph, x, axis, span.first, part)
    # No store has a stride, so each position takes the nearest new element and a mask chooses.
    offsets = positions(graph, Span(span.first * -1, length, 1))
    number = apply(graph, np.floor_divide, offsets, span.step)
    nearest = apply(graph, np.minimum, apply(graph, np.maximum, number, 0), span.size - 1)
    hit = apply(graph, np.equal, apply(graph, np.multiply, nearest, span.step), offsets)
    spread = gathered(graph, part, nearest.typed(INT32, Bounds(0, I32_BOUNDS.high)), axis)
    return where(graph, hit.shaped((length, *[1] * (x.rank - 1 - axis))), spread, x)
