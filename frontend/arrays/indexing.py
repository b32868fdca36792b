"""Reading by subscripts: integers, slices, `None`, `...`, masks and index arrays."""

from __future__ import annotations

from collections.abc import Sequence
from types import EllipsisType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...tile_dialect.dtypes import DType
from ...tile_dialect.ops.binary import AddOp, MulOp
from ...tile_dialect.ops.index import GatherElementOp, GatherMaskOp
from ...tile_dialect.ops.index_global import GatherOp
from ...tile_dialect.types.shaped import spliced
from . import narrow, wide
from .conversion import as_size, as_tensor, progression, saturated
from .graph import Graph
from .layout import broadcast_shapes, broadcast_to, collapsed, laid_out, transpose, window
from .sizes import I32_BOUNDS, Dynamic, Size, Sizes, bounds_of, product
from .storage import held, working_type
from .tensor import BOOL, INT32, GraphArray, Operand, Refusal, is_float, shape_of
from .ufuncs import apply, where


class Slice(NamedTuple):
    start: Size | None = None
    stop: Size | None = None
    step: int = 1


Subscript = Operand | Slice | EllipsisType | None


class Span(NamedTuple):
    """The positions that a slice picks."""

    first: Size
    size: Size
    step: int


def span_of(graph: Graph, key: Slice, length: Size) -> Span:
    if key.step == 0:
        raise Refusal("the step of a slice cannot be zero")
    ends: tuple[Size, Size] = (0, length) if key.step > 0 else (-1, length - 1)

    def clamped(given: Size | None, default: Size) -> Size:
        if given is None:
            return default
        return graph.minimum(graph.maximum(_from_front(graph, given, length), ends[0]), ends[1])

    start, stop = map(clamped, key[:2], ends if key.step > 0 else ends[::-1])
    distance = graph.maximum(stop - start if key.step > 0 else start - stop, 0)
    return Span(start, graph.floor_divide(distance + (abs(key.step) - 1), abs(key.step)), key.step)


def _from_front(graph: Graph, position: Size, length: Size) -> Size:
    return position + graph.compare("lt", position, 0) * length


def position_of(graph: Graph, given: Operand, length: Size) -> Size:
    position = as_size(graph, given)
    if isinstance(position, int) and isinstance(length, int) and not -length <= position < length:
        raise Refusal(f"index {position} is out of bounds for an axis of size {length}")
    return _from_front(graph, position, length)


def positions(graph: Graph, span: Span) -> GraphArray:
    """`first + step * arange(count)`"""
    if isinstance(span.first, int):
        return progression(graph, span.first, span.step, span.size)
    steps = progression(graph, 0, span.step, span.size)
    known = steps.bounds.plus(bounds_of(span.first))
    return narrow.in_i32(graph, AddOp, steps, as_tensor(graph, span.first)).typed(INT32, known)


def sliced(graph: Graph, x: GraphArray, axis: int, span: Span) -> GraphArray:
    first, count, step = span
    if step == 1 or count in (0, 1):
        return window(graph, x, axis, first if count != 0 else 0, count)
    length = x.shape[axis]
    if (
        isinstance(x.size, int)
        and isinstance(first, int)
        and isinstance(count, int)
        and (axis == x.rank - 1 and step in (2, 4) and x.stored in GatherMaskOp.types)
        and (isinstance(length, int) and first - first % step + count * step <= length)
    ):
        flat, last = collapsed(
            graph, window(graph, x, axis, first - first % step, count * step), axis
        )
        layout, pattern = spliced(flat.shape, last, count), {"pattern": step - 1 + first % step}
        y = x.moved(graph.op(GatherMaskOp, [flat.value], layout, x.stored, pattern), layout)
        return y.shaped(spliced(x.shape, axis, count))
    return gathered(graph, x, positions(graph, span), axis)


def diagonal(graph: Graph, x: GraphArray, offset: int, first: int, second: int) -> GraphArray:
    """That of two axes, as the last axis. The second must have a fixed size."""
    others = (axis for axis in range(x.rank) if axis not in (first, second))
    x = transpose(graph, x, (*others, first, second))
    *outer, rows, columns = x.shape
    assert isinstance(columns, int)
    count = graph.maximum(graph.minimum(rows + min(offset, 0), columns - max(offset, 0)), 0)
    span = Span(offset if offset >= 0 else columns * -offset, count, columns + 1)
    return sliced(graph, x.shaped((*outer, rows * columns)), x.rank - 2, span)


def checked(graph: Graph, given: Operand, length: Size, *, wraps: bool = True) -> GraphArray:
    """Indices as i32, counted from the front. The gather reports those that are out of bounds."""
    if not isinstance(given, GraphArray | Dynamic):
        given = np.asarray(given, int if np.size(given) == 0 else None)
        if given.dtype.kind in "iu" and given.size and isinstance(length, int):
            for end in (given.min(), given.max()):
                position_of(graph, int(end), length)
            given = given.astype(int) % length
    indices = as_tensor(graph, given)
    if is_float(indices.dtype) or indices.dtype == BOOL:
        raise Refusal(f"indices must be integers, not {indices.dtype.name}")
    indices = saturated(graph, indices)
    if indices.bounds.low >= 0 or not wraps:
        return indices
    wrapped = apply(graph, np.add, indices, length)
    return where(graph, apply(graph, np.less, indices, 0), wrapped, indices)


def gathered(graph: Graph, x: GraphArray, indices: GraphArray, axis: int) -> GraphArray:
    """As `take`, for indices that fit i32. A negative one is out of bounds."""
    flat, middle = collapsed(graph, x, axis)
    picks = laid_out(graph, held(graph, indices, DType.I32), (indices.size,))
    layout = spliced(flat.shape, middle, indices.size)
    value = graph.op(GatherOp, [flat.value, picks.value], layout, x.stored, {"axis": middle})
    return x.moved(value, layout).shaped(spliced(x.shape, axis, *indices.shape))


def take(graph: Graph, x: GraphArray, indices: Operand, axis: int) -> GraphArray:
    return gathered(graph, x, checked(graph, indices, x.shape[axis]), axis)


def take_along_axis(graph: Graph, x: GraphArray, indices: Operand, axis: int) -> GraphArray:
    if len(shape_of(indices)) != x.rank:
        raise Refusal("the array and the indices must have the same number of axes")
    if x.is_wide:
        halves = (take_along_axis(graph, half, indices, axis) for half in wide.halves(graph, x))
        return wide.whole(graph, *halves).typed(x.dtype, x.known)
    picks = held(graph, checked(graph, indices, x.shape[axis]), DType.I32)
    others = broadcast_shapes(spliced(x.shape, axis, 1), spliced(picks.shape, axis, 1))
    x = held(graph, x, working_type(graph, GatherElementOp, x.dtype))
    x, picks = (broadcast_to(graph, y, spliced(others, axis, y.shape[axis])) for y in (x, picks))
    (source, middle), (flat, _) = collapsed(graph, x, axis), collapsed(graph, picks, axis)
    inputs = [source.value, flat.value]
    value = graph.op(GatherElementOp, inputs, flat.shape, x.stored, {"axis": middle})
    return x.moved(value, flat.shape).shaped(picks.shape)


def is_mask(key: Subscript) -> bool:
    return isinstance(key, bool) or (isinstance(key, GraphArray | np.ndarray) and key.dtype == BOOL)


def _is_array(key: Subscript) -> bool:
    return isinstance(key, GraphArray | np.ndarray) and len(key.shape) > 0


def is_basic(keys: Sequence[Subscript]) -> bool:
    """Whether NumPy gives a view for these subscripts, and not a copy."""
    return not any(_is_array(key) or is_mask(key) for key in keys)


def spelled_out(x: GraphArray, keys: Sequence[Subscript]) -> list[Operand | Slice | None]:
    """One subscript for each axis, and the `None`s."""
    entries: list[Operand | Slice | None] = []
    used = sum(
        np.ndim(key) if isinstance(key, np.ndarray) and is_mask(key) else 1
        for key in keys
        if key is not None and key is not ...
    )
    if used > x.rank or sum(key is ... for key in keys) > 1:
        raise Refusal(f"too many subscripts for an array of shape {x.shape}")
    for key in keys:
        if key is ...:
            entries += [Slice()] * (x.rank - used)
            used = x.rank
        elif isinstance(key, np.ndarray) and is_mask(key) and key.ndim:
            entries += _nonzero(key, x.shape[sum(entry is not None for entry in entries) :])
        elif is_mask(key):
            raise Refusal("the shape of the result would depend on the mask", "use np.where")
        else:
            entries.append(key)
    return [*entries, *[Slice()] * (x.rank - used)]


def _nonzero(mask: NDArray[Any], shape: Sequence[Size]) -> Sequence[NDArray[Any]]:
    if mask.shape != tuple(shape[: mask.ndim]):
        raise Refusal(f"a mask of shape {mask.shape} does not fit axes of sizes {tuple(shape)}")
    return np.nonzero(mask)


def subscript(graph: Graph, x: GraphArray, keys: Sequence[Subscript]) -> GraphArray:
    """`x[keys]`"""
    axis, arrays, basic = 0, dict[int, Operand](), is_basic(keys)
    for key in spelled_out(x, keys):
        if key is None:
            x = x.shaped((*x.shape[:axis], 1, *x.shape[axis:]))
        elif isinstance(key, Slice):
            x = sliced(graph, x, axis, span_of(graph, key, x.shape[axis]))
        elif basic:
            x = window(graph, x, axis, position_of(graph, key, x.shape[axis]), 1)
            x, axis = x.shaped(spliced(x.shape, axis)), axis - 1
        else:
            arrays[axis] = key
        axis += 1
    if basic:
        return x
    adjacent = are_adjacent(keys)
    start = min(arrays) if adjacent else 0
    if not adjacent:
        x = transpose(graph, x, [*arrays, *(n for n in range(x.rank) if n not in arrays)])
    return _take_jointly(graph, x, list(arrays.values()), start)


def are_adjacent(keys: Sequence[Subscript]) -> bool:
    """Index arrays with anything between them, even a `...` of no axes, put their axes first."""
    places = [n for n, key in enumerate(keys) if not isinstance(key, Slice | EllipsisType | None)]
    return places[-1] - places[0] < len(places)


def _take_jointly(graph: Graph, x: GraphArray, keys: Sequence[Operand], start: int) -> GraphArray:
    """Indexes adjacent axes, which are merged into one."""
    lengths = x.shape[start : start + len(keys)]
    merged = (*x.shape[:start], product(lengths), *x.shape[start + len(keys) :])
    return gathered(graph, x.shaped(merged), merged_index(graph, keys, lengths), start)


def merged_index(
    graph: Graph, keys: Sequence[Operand], lengths: Sizes, *, wraps: bool = True
) -> GraphArray:
    """The row-major positions that index arrays name together, on axes of these lengths."""
    flat = checked(graph, keys[0], lengths[0], wraps=wraps)
    if len(keys) > 1:
        inside, flat = None, as_tensor(graph, 0, INT32)
        for key, length in zip(keys, lengths):
            # A position that is out of bounds on its own axis may lie inside the merged one.
            index = checked(graph, key, length, wraps=wraps)
            tests = apply(graph, np.greater_equal, index, 0), apply(graph, np.less, index, length)
            fits = narrow.conjunction(graph, *tests)
            inside = fits if inside is None else narrow.conjunction(graph, inside, fits)
            rows = narrow.in_i32(graph, MulOp, flat, as_tensor(graph, length))
            flat = narrow.in_i32(graph, AddOp, rows, index)
        assert inside is not None
        flat = where(graph, inside, flat, I32_BOUNDS.high)
    return flat
