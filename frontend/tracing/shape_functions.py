"""NumPy's functions that make, rearrange and pick from arrays. Parameters have NumPy's names."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import accumulate, pairwise, product
from typing import Any

import numpy as np

from ...tile_dialect.types.shaped import spliced
from ..arrays import indexing, layout
from ..arrays.conversion import as_size, as_tensor, astype, bordered, full, progression
from ..arrays.graph import Graph
from ..arrays.indexing import Slice, Span
from ..arrays.sizes import Dynamic, Size, Sizes
from ..arrays.tensor import FLOAT64, INT64, GraphArray, Number, Refusal
from ..arrays.ufuncs import apply, where
from .arguments import (
    along,
    axes_of,
    axis_of,
    concatenated,
    integer,
    items,
    operand,
    optional_type,
    shape_from,
    sizes_of,
    tensor,
    type_named,
)

Function = Callable[..., object]
"""Takes the graph, then NumPy's arguments with descriptors in place of traced values."""


def _reshape(graph: Graph, a: GraphArray, shape: object, order: str = "C") -> GraphArray:
    if order != "C":
        raise Refusal("only order='C' is supported")
    return layout.reshape(graph, a, sizes_of(graph, shape))


def _ravel(graph: Graph, a: GraphArray, order: str = "C") -> GraphArray:
    return _reshape(graph, a, a.size, order)


def _transpose(graph: Graph, a: GraphArray, axes: object = None) -> GraphArray:
    order = axes_of(axes, a.rank)
    return layout.transpose(graph, a, order[::-1] if axes is None else order)


def _swapaxes(graph: Graph, a: GraphArray, axis1: object, axis2: object) -> GraphArray:
    one, other = axis_of(axis1, a.rank), axis_of(axis2, a.rank)
    return layout.transpose(graph, a, [{one: other, other: one}.get(n, n) for n in range(a.rank)])


def _moveaxis(graph: Graph, a: GraphArray, source: object, destination: object) -> GraphArray:
    sources, targets = axes_of(source, a.rank), axes_of(destination, a.rank)
    if len(sources) != len(targets):
        raise Refusal("source and destination must name equally many axes")
    moved, rest = dict(zip(targets, sources)), (n for n in range(a.rank) if n not in sources)
    return layout.transpose(
        graph, a, [moved[n] if n in moved else next(rest) for n in range(a.rank)]
    )


def _expand_dims(graph: Graph, a: GraphArray, axis: object) -> GraphArray:
    rank, sizes = a.rank + len(items(axis)), iter(a.shape)
    new = axes_of(axis, rank)
    return a.shaped(tuple(1 if n in new else next(sizes) for n in range(rank)))


def _squeeze(graph: Graph, a: GraphArray, axis: object = None) -> GraphArray:
    axes = axes_of(axis, a.rank)
    if axis is None and not all(isinstance(size, int) for size in a.shape):
        raise Refusal("whether a dynamic axis goes would depend on its size", "name the axes")
    if axis is not None and any(a.shape[n] != 1 for n in axes):
        raise Refusal(f"only axes of size 1 can be removed from shape {a.shape}")
    return a.shaped(tuple(size for n, size in enumerate(a.shape) if size != 1 or n not in axes))


def _at_least(rank: int, graph: Graph, a: object) -> GraphArray:
    x = tensor(graph, a)
    return x.shaped(layout.padded(x.shape, rank))


def _broadcast_to(graph: Graph, array: GraphArray, shape: object) -> GraphArray:
    return layout.broadcast_to(graph, array, shape_from(graph, shape))


def _broadcast_arrays(graph: Graph, *args: object) -> tuple[GraphArray, ...]:
    arrays = [tensor(graph, x) for x in args]
    shape = layout.broadcast_shapes(*(x.shape for x in arrays))
    return tuple(layout.broadcast_to(graph, x, shape) for x in arrays)


def _flip(graph: Graph, m: GraphArray, axis: object = None) -> GraphArray:
    for n in axes_of(axis, m.rank):
        m = indexing.sliced(graph, m, n, Span(m.shape[n] - 1, m.shape[n], -1))
    return m


def _unstack(graph: Graph, x: GraphArray, *, axis: object = 0) -> tuple[GraphArray, ...]:
    n = axis_of(axis, x.rank)
    rows = (layout.window(graph, x, n, row, 1) for row in range(integer(x.shape[n])))
    return tuple(row.shaped(spliced(x.shape, n)) for row in rows)


def _split(
    evenly: bool, graph: Graph, ary: GraphArray, indices_or_sections: Any, axis: object = 0
) -> list[GraphArray]:
    n = axis_of(axis, ary.rank)
    if np.ndim(indices_or_sections):
        cuts = [None, *sizes_of(graph, indices_or_sections), None]
    else:
        length, count = integer(ary.shape[n]), integer(indices_or_sections)
        if count < 1 or (evenly and length % count):
            raise Refusal(f"an axis of size {length} does not split into {count} equal parts")
        cuts = [0, *accumulate(length // count + (part < length % count) for part in range(count))]
    spans = (indexing.span_of(graph, Slice(*ends), ary.shape[n]) for ends in pairwise(cuts))
    return [indexing.sliced(graph, ary, n, span) for span in spans]


def _parts(graph: Graph, arrays: object) -> list[GraphArray]:
    given = _unstack(graph, arrays) if isinstance(arrays, GraphArray) else items(arrays)
    return [tensor(graph, x) for x in given]


def _concatenate(
    graph: Graph, arrays: object, axis: object = 0, *, dtype: object = None
) -> GraphArray:
    parts = _parts(graph, arrays)
    if axis is None:
        parts, axis = [_ravel(graph, x) for x in parts], 0
    return concatenated(graph, parts, integer(axis), optional_type(dtype))


def _stack(graph: Graph, arrays: object, axis: object = 0, *, dtype: object = None) -> GraphArray:
    parts = [_expand_dims(graph, x, integer(axis)) for x in _parts(graph, arrays)]
    return _concatenate(graph, parts, axis, dtype=dtype)


def _hstack(graph: Graph, tup: object) -> GraphArray:
    parts = [_at_least(1, graph, x) for x in _parts(graph, tup)]
    return concatenated(graph, parts, min(parts[0].rank - 1, 1))


def _vstack(graph: Graph, tup: object) -> GraphArray:
    return concatenated(graph, [_at_least(2, graph, x) for x in _parts(graph, tup)], 0)


def _repeat(graph: Graph, a: GraphArray, repeats: object, axis: object = None) -> GraphArray:
    (count, *others), (x, n) = shape_from(graph, repeats), along(graph, a, axis)
    if others:
        raise Refusal("only one count for all elements is supported")
    return layout.repeated(graph, x, n, count, inner=True)


def _tile(graph: Graph, A: object, reps: object) -> GraphArray:
    counts = shape_from(graph, reps)
    x = _at_least(len(counts), graph, A)
    for axis, count in enumerate(layout.padded(counts, x.rank)):
        x = layout.repeated(graph, x, axis, count, inner=False)
    return x


def _roll(graph: Graph, a: GraphArray, shift: object, axis: object = None) -> GraphArray:
    if axis is None:
        return _roll(graph, _ravel(graph, a), shift, 0).shaped(a.shape)
    shifts, axes = (list(map(integer, items(x))) for x in (shift, axis))
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise Refusal("there must be one shift, or one for each axis")
    for steps, given in zip(shifts, axes) if len(shifts) == len(axes) else product(shifts, axes):
        n = axis_of(given, a.rank)
        length = a.shape[n]
        tail = graph.modulo(steps, graph.maximum(length, 1))
        spans = (length - tail, tail), (0, length - tail)
        a = layout.joined(graph, [layout.window(graph, a, n, *span) for span in spans], n)
    return a


def _pad(
    graph: Graph,
    array: GraphArray,
    pad_width: Any,
    mode: str = "constant",
    constant_values: Any = 0,
) -> GraphArray:
    if mode != "constant" or np.ndim(constant_values):
        raise Refusal("only padding with one constant is supported")
    if np.shape(pad_width) not in ((), (1,), (2,), (1, 2), (array.rank, 1), (array.rank, 2)):
        raise Refusal("expected one width, one pair of widths, or a pair for each axis")
    pairs = np.broadcast_to(np.asarray(pad_width), (array.rank, 2))
    for axis, widths in enumerate(pairs):
        before, after = shape_from(graph, widths)
        array = bordered(graph, array, axis, before, after, operand(graph, constant_values))
    return array


def _take(graph: Graph, a: GraphArray, indices: object, axis: object = None) -> GraphArray:
    x, n = along(graph, a, axis)
    return indexing.take(graph, x, operand(graph, indices), n)


def _take_along_axis(graph: Graph, arr: object, indices: object, axis: object = -1) -> GraphArray:
    x, n = along(graph, arr, axis)
    return indexing.take_along_axis(graph, x, operand(graph, indices), n)


def _diagonal(
    graph: Graph, a: GraphArray, offset: object = 0, axis1: object = 0, axis2: object = 1
) -> GraphArray:
    first, second = axes_of((axis1, axis2), a.rank)
    integer(a.shape[second])  # refuses a dynamic size
    return indexing.diagonal(graph, a, integer(offset), first, second)


def _triangle(keeps: np.ufunc, graph: Graph, m: GraphArray, k: object = 0) -> GraphArray:
    if not m.rank:
        raise Refusal("the array needs at least one axis")
    rows, columns = (m.shape * 2)[-2:]
    diagonal = indexing.positions(graph, Span(as_size(graph, operand(graph, k)), rows, 1))
    mask = apply(graph, keeps, progression(graph, 0, 1, columns), diagonal.shaped((rows, 1)))
    return where(graph, mask, m, np.zeros((), m.dtype))


def _full(
    graph: Graph, shape: object, fill_value: object, dtype: object = None, order: str = "C"
) -> GraphArray:
    sizes, fill = shape_from(graph, shape), operand(graph, fill_value)
    if dtype is not None and isinstance(fill, Number | Dynamic):
        return full(graph, sizes, type_named(dtype), fill)
    return layout.broadcast_to(graph, as_tensor(graph, fill, optional_type(dtype)), sizes)


def _filled(
    fill: int, graph: Graph, shape: object, dtype: object = None, order: str = "C"
) -> GraphArray:
    return _full(graph, shape, fill, FLOAT64 if dtype is None else dtype)


def _full_like(
    graph: Graph, a: GraphArray, fill_value: object, dtype: object = None, *, shape: object = None
) -> GraphArray:
    dtype = a.dtype if dtype is None else dtype
    return _full(graph, a.shape if shape is None else shape, fill_value, dtype)


def _filled_like(
    fill: int, graph: Graph, a: GraphArray, dtype: object = None, *, shape: object = None
) -> GraphArray:
    return _full_like(graph, a, fill, dtype, shape=shape)


def _arange(graph: Graph, *ends: Any, dtype: Any = None) -> GraphArray:
    if not any(isinstance(end, GraphArray | Dynamic) for end in ends):
        return as_tensor(graph, np.arange(*ends, dtype=dtype))
    start, stop = sizes_of(graph, (0, *ends[:2])[-2:])
    step = integer(ends[2]) if ends[2:] else 1
    if step == 0:
        raise Refusal("the step cannot be zero")
    count = graph.maximum(graph.floor_divide(start - stop, step) * -1, 0)
    x = indexing.positions(graph, Span(start, count, step))
    return astype(graph, x, INT64 if dtype is None else type_named(dtype))


def _astype(graph: Graph, x: object, dtype: object = None, *, copy: bool = True) -> GraphArray:
    return as_tensor(graph, operand(graph, x), optional_type(dtype))


def _size(graph: Graph, a: GraphArray, axis: object = None) -> Size:
    return a.size if axis is None else a.shape[axis_of(axis, a.rank)]


def _shape(graph: Graph, a: GraphArray) -> Sizes:
    return a.shape


def _ndim(graph: Graph, a: GraphArray) -> int:
    return a.rank


VIEWS: dict[str, Function] = {
    "reshape": _reshape,
    "ravel": _ravel,
    "transpose": _transpose,
    "swapaxes": _swapaxes,
    "matrix_transpose": partial(_swapaxes, axis1=-2, axis2=-1),
    "moveaxis": _moveaxis,
    "expand_dims": _expand_dims,
    "squeeze": _squeeze,
    "atleast_1d": partial(_at_least, 1),
    "atleast_2d": partial(_at_least, 2),
    "broadcast_to": _broadcast_to,
    "broadcast_arrays": _broadcast_arrays,
    "flip": _flip,
    "unstack": _unstack,
    "split": partial(_split, True),
    "array_split": partial(_split, False),
    "diagonal": _diagonal,
    "asarray": _astype,
}
"""In NumPy the results of these may share memory with their arguments."""

COPIES: dict[str, Function] = {
    "concatenate": _concatenate,
    "stack": _stack,
    "hstack": _hstack,
    "vstack": _vstack,
    "repeat": _repeat,
    "tile": _tile,
    "roll": _roll,
    "pad": _pad,
    "take": _take,
    "take_along_axis": _take_along_axis,
    "triu": partial(_triangle, np.greater_equal),
    "tril": partial(_triangle, np.less_equal),
    "full": _full,
    "full_like": _full_like,
    **dict.fromkeys(("zeros", "empty"), partial(_filled, 0)),
    **dict.fromkeys(("zeros_like", "empty_like"), partial(_filled_like, 0)),
    "ones": partial(_filled, 1),
    "ones_like": partial(_filled_like, 1),
    "arange": _arange,
    **dict.fromkeys(("astype", "array"), _astype),
    "copy": tensor,
    "size": _size,
    "shape": _shape,
    "ndim": _ndim,
}
