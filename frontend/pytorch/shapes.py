"""ATen's ops that make, rearrange, pick from and write into tensors."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from math import prod
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from ...tile_dialect.ops.layout import inverse
from ...tile_dialect.ops.view import ViewTypeOp
from ...tile_dialect.types.shaped import Shape, spliced
from ..arrays import assignment, indexing, layout
from ..arrays.conversion import as_tensor, full, in_one_storage, plain, progression, saturated
from ..arrays.indexing import Slice, Span
from ..arrays.sizes import I32_BOUNDS, Bounds
from ..arrays.tensor import (
    BOOL,
    FLOAT64,
    GraphArray,
    Number,
    Refusal,
    axis_number,
    is_float,
    stored_type,
)
from ..arrays.ufuncs import where
from ..arrays.windows import with_margins
from .call import Call, Rules, along, axes_of, sizes


def _same(call: Call, x: GraphArray, *_: object) -> GraphArray:
    """The importer gives each result its shape and type."""
    return x


def _reinterpreted(call: Call, x: GraphArray, dtype: object) -> GraphArray:
    if BOOL in (x.dtype, call.dtype) or FLOAT64 in (x.dtype, call.dtype):
        raise Refusal(f"the bits of {x.dtype.name} cannot be viewed as {call.dtype.name}")
    x, shape = plain(call.graph, x), call.shape or (1,)
    return GraphArray.of(
        call.graph.op(ViewTypeOp, [x.value], shape, stored_type(call.dtype)), shape
    )


def _filled(call: Call, fill: GraphArray | Number) -> GraphArray:
    if isinstance(fill, GraphArray):
        return _expand(call, call.typed(fill))
    return full(call.graph, call.shape, call.dtype, fill)


def _full(call: Call, _: object, fill: GraphArray | Number, dtype: object = None) -> GraphArray:
    return _filled(call, fill)


def _scalar_tensor(call: Call, fill: Number, dtype: object) -> GraphArray:
    return _filled(call, fill)


def _empty(call: Call, *_: object) -> GraphArray:
    return _filled(call, 0)


def _arange(call: Call, start: Number, end: Number, step: Number, dtype: object) -> GraphArray:
    (count,) = call.shape
    if isinstance(start, int) and isinstance(step, int) and abs(start) + abs(step) * count < 2**31:
        return progression(call.graph, start, step, count)
    steps = progression(call.graph, 0, 1, count)
    if not is_float(call.dtype):
        return call(np.add, call(np.multiply, call.typed(steps), int(step)), int(start))
    return call(np.add, call(np.multiply, call.wide(steps), float(step)), float(start))


def _expand(call: Call, x: GraphArray, *_: object) -> GraphArray:
    return layout.broadcast_to(call.graph, x, call.shape)


def _copy(call: Call, target: GraphArray, source: GraphArray) -> GraphArray:
    return _expand(call, call.converted(source))


def _permute(call: Call, x: GraphArray, dims: Sequence[int]) -> GraphArray:
    return layout.transpose(call.graph, x, axes_of(x, dims))


def _repeat(call: Call, x: GraphArray, counts: Sequence[int]) -> GraphArray:
    x = x.shaped(layout.padded(x.shape, len(counts)))
    for axis, count in enumerate(counts):
        x = layout.repeated(call.graph, x, axis, count, inner=False)
    return x


def _flip(call: Call, x: GraphArray, dims: Sequence[int]) -> GraphArray:
    for axis in axes_of(x, dims) if dims else ():
        x = indexing.sliced(call.graph, x, axis, Span(x.shape[axis] - 1, x.shape[axis], -1))
    return x


def _on_axis(x: GraphArray, dim: int, key: indexing.Subscript) -> list[indexing.Subscript]:
    return [*[Slice()] * axis_number(dim, x.rank), key]


def _slice(
    call: Call, x: GraphArray, dim: int, start: int | None, end: int | None, step: int
) -> GraphArray:
    return indexing.subscript(call.graph, x, _on_axis(x, dim, Slice(start, end, step)))


def _select(call: Call, x: GraphArray, dim: int, index: int) -> GraphArray:
    return indexing.subscript(call.graph, x, _on_axis(x, dim, index))


def _slice_scatter(
    call: Call,
    x: GraphArray,
    part: GraphArray,
    dim: int,
    start: int | None,
    end: int | None,
    step: int,
) -> GraphArray:
    return assignment.assign(call.graph, x, _on_axis(x, dim, Slice(start, end, step)), part)


def _select_scatter(
    call: Call, x: GraphArray, part: GraphArray, dim: int, index: int
) -> GraphArray:
    return assignment.assign(call.graph, x, _on_axis(x, dim, index), part)


def _split(call: Call, x: GraphArray, lengths: Sequence[int], dim: int) -> list[GraphArray]:
    axis, starts = axis_number(dim, x.rank), accumulate(lengths, initial=0)
    return [layout.window(call.graph, x, axis, *span) for span in zip(starts, lengths)]


def _cat(call: Call, parts: Sequence[GraphArray], dim: int) -> GraphArray:
    # An empty vector may stand beside tensors of any shape.
    alike = in_one_storage(call.graph, [x for x in parts if x.size], call.dtype)
    return layout.joined(call.graph, alike, axis_number(dim, len(call.shape)))


def _pad(call: Call, x: GraphArray, widths: Sequence[int], fill: Number) -> GraphArray:
    for axis, before, after in zip(reversed(range(x.rank)), widths[::2], widths[1::2]):
        x = with_margins(call.graph, x, axis, before, after, fill)
    return x


def _picked(call: Call, x: GraphArray, axis: int, positions: Any) -> GraphArray:
    return indexing.take(call.graph, x, np.asarray(positions), axis)


def _mirror_pad(mode: Any, call: Call, x: GraphArray, widths: Sequence[int]) -> GraphArray:
    for axis, *ends in zip(reversed(range(x.rank)), widths[::2], widths[1::2]):
        positions = np.pad(np.arange(sizes(x)[axis]), [max(end, 0) for end in ends], mode)
        x = _picked(call, x, axis, positions[max(-ends[0], 0) :][: call.shape[axis]])
    return x


def _unfold(call: Call, x: GraphArray, dim: int, size: int, step: int) -> GraphArray:
    x, axis = along(x, dim)
    starts = np.arange(0, sizes(x)[axis] - size + 1, step)
    y = _picked(call, x, axis, starts[:, None] + np.arange(size))
    return layout.transpose(call.graph, y, (*spliced(tuple(range(y.rank)), axis + 1), axis + 1))


def _diagonal(call: Call, x: GraphArray, offset: int, dim1: int, dim2: int) -> GraphArray:
    return indexing.diagonal(call.graph, x, offset, *axes_of(x, (dim1, dim2)))


def _in_memory(
    call: Call, x: GraphArray, shape: Sequence[int], strides: Sequence[int], offset: int | None
) -> tuple[Shape, NDArray[Any]]:
    """The axes of `x` as PyTorch lays them out, and the places among those that strides reach."""
    source = call.node.all_input_nodes[0].meta["val"]
    places = np.asarray(0 if offset is None else offset - source.storage_offset())
    for size, stride in zip(shape, strides):
        places = places[..., None] + stride * np.arange(size)
    order = tuple(sorted(range(x.rank), key=lambda axis: -source.stride(axis)))
    dense = (prod(source.shape[axis] for axis in order[n + 1 :]) for n in range(x.rank))
    has_gaps = any(source.stride(a) != due and x.shape[a] != 1 for a, due in zip(order, dense))
    if has_gaps or (places < 0).any() or (places >= source.numel()).any():
        raise Refusal("it may reach memory that is no part of its operand", "clone that first")
    return order, places.ravel()


def _as_strided(call: Call, x: GraphArray, *view: Any) -> GraphArray:
    order, places = _in_memory(call, x, *view)
    flat = layout.transpose(call.graph, x, order).shaped((x.size,))
    if (np.diff(places) == 1).all():
        return layout.window(call.graph, flat, 0, int(places[0]), places.size)
    return _picked(call, flat, 0, places)


def _as_strided_scatter(call: Call, x: GraphArray, part: GraphArray, *view: Any) -> GraphArray:
    order, places = _in_memory(call, x, *view)
    moved = layout.transpose(call.graph, x, order)
    flat, part = (y.shaped((y.size,)) for y in (moved, call.typed(part)))
    flat = assignment.put_along_axis(call.graph, flat, as_tensor(call.graph, places), part, 0)
    return layout.transpose(call.graph, flat.shaped(moved.shape), inverse(order))


def _index_select(call: Call, x: GraphArray, dim: int, indices: GraphArray) -> GraphArray:
    x, axis = along(x, dim)
    return indexing.gathered(call.graph, x, saturated(call.graph, indices), axis)


def _embedding(call: Call, table: GraphArray, indices: GraphArray, *_: object) -> GraphArray:
    return _index_select(call, table, 0, indices)


def _leading(call: Call, x: GraphArray, shape: Sequence[Any]) -> GraphArray:
    """The corner of that shape."""
    return indexing.subscript(call.graph, x, [Slice(0, size) for size in shape])


def _unwrapped(call: Call, indices: GraphArray) -> GraphArray:
    """Indices of which a negative one stays out of bounds, and does not count from the end."""
    indices = saturated(call.graph, indices)
    return indices.typed(indices.dtype, indices.bounds.clamped(Bounds(0, I32_BOUNDS.high)))


def _gather(
    call: Call, x: GraphArray, dim: int, indices: GraphArray, sparse_grad: bool
) -> GraphArray:
    (x, axis), (indices, _) = along(x, dim), along(indices, dim)
    x = _leading(call, x, spliced(indices.shape, axis, x.shape[axis]))
    return indexing.take_along_axis(call.graph, x, _unwrapped(call, indices), axis)


def _scatter(
    adds: bool, call: Call, x: GraphArray, dim: int, indices: GraphArray, new: GraphArray | Number
) -> GraphArray:
    (x, axis), (indices, _), graph = along(x, dim), along(indices, dim), call.graph
    if isinstance(new, GraphArray):
        new = _leading(call, along(new, dim)[0], indices.shape)
    else:
        new = full(graph, indices.shape, x.dtype, new)
    corner = [Slice(0, size) for size in spliced(indices.shape, axis, x.shape[axis])]
    part = indexing.subscript(graph, x, corner)
    keys = _row_keys(call, indices, axis)
    if keys and assignment.goes_by_rows(part, keys, keys[axis].size, adds=adds):
        new = layout.transpose(graph, new, (*keys, *(n for n in range(x.rank) if n not in keys)))
        part = assignment.put_jointly(
            graph, part, keys, new, adjacent=False, adds=adds, wraps=False
        )
    else:
        part = assignment.put_along_axis(
            graph, part, saturated(graph, indices), new, axis, adds=adds
        )
    return assignment.assign(graph, x, corner, part)


def _row_keys(call: Call, indices: GraphArray, axis: int) -> dict[int, GraphArray]:
    """Index arrays for the rows of a scatter, if its indices were expanded along the last axis."""
    strides = cast(Any, call.node.args[2]).meta["val"].stride() or (1,)
    axes = [n for n, size in enumerate(indices.shape) if n == axis or (strides[n] and size != 1)]
    if axes[-1] == indices.rank - 1 or indices.shape[-1] == 1:
        return {}
    picks = _leading(
        call, indices, [size if n in axes else 1 for n, size in enumerate(indices.shape)]
    )
    picks = picks.shaped(tuple(indices.shape[n] for n in axes))
    places = np.indices(sizes(picks), np.int32, sparse=True)
    return {
        n: picks if n == axis else as_tensor(call.graph, place) for n, place in zip(axes, places)
    }


def _index(call: Call, x: GraphArray, keys: Sequence[GraphArray | None]) -> GraphArray:
    return indexing.subscript(call.graph, x, [Slice() if key is None else key for key in keys])


def _index_put(
    call: Call, x: GraphArray, keys: Sequence[GraphArray | None], new: GraphArray, accumulate: bool
) -> GraphArray:
    graph, new = call.graph, call.typed(new)
    given = {axis: key for axis, key in enumerate(keys) if key is not None}
    first, arrays = min(given), list(given.values())
    if any(key.dtype in (BOOL, np.uint8) for key in arrays):
        if len(arrays) > 1 or new.size != 1:
            raise Refusal("a mask can be assigned only one value", "use torch.where")
        mask = arrays[0].shaped((*arrays[0].shape, *[1] * (x.rank - first - arrays[0].rank)))
        new = new.shaped(())
        return where(graph, mask, call(np.add, x, new) if accumulate else new, x)
    adjacent = max(given) - first < len(given)
    return assignment.put_jointly(graph, x, given, new, adjacent=adjacent, adds=accumulate)


def _index_copy(
    call: Call, x: GraphArray, dim: int, indices: GraphArray, new: GraphArray, *, adds: bool = False
) -> GraphArray:
    x, axis = along(x, dim)
    keys = {axis: indices.shaped((indices.size,))}
    new = call.typed(new).shaped(spliced(x.shape, axis, indices.size))
    return assignment.put_jointly(call.graph, x, keys, new, adjacent=True, adds=adds, wraps=False)


def _index_add(
    call: Call, x: GraphArray, dim: int, indices: GraphArray, new: GraphArray, alpha: Number
) -> GraphArray:
    new = new if alpha == 1 else call(np.multiply, *call.promoted(new, alpha))
    return _index_copy(call, x, dim, indices, new, adds=True)


_UNCHANGED = """
    _reshape_alias _to_copy _unsafe_view alias clone detach lift_fresh lift_fresh_copy squeeze
    unsqueeze view.default
"""

RULES: Rules = {
    **dict.fromkeys(_UNCHANGED.split(), _same),
    **dict.fromkeys(("empty", "empty_like", "empty_permuted", "empty_strided"), _empty),
    **dict.fromkeys(("full", "full_like", "fill"), _full),
    "view.dtype": _reinterpreted,
    "scalar_tensor": _scalar_tensor,
    "arange.start_step": _arange,
    "expand": _expand,
    "copy": _copy,
    "permute": _permute,
    "repeat": _repeat,
    "flip": _flip,
    "slice": _slice,
    "select": _select,
    "slice_scatter": _slice_scatter,
    "select_scatter": _select_scatter,
    "split_with_sizes": _split,
    "cat": _cat,
    "constant_pad_nd": _pad,
    **{f"reflection_pad{rank}d": partial(_mirror_pad, "reflect") for rank in (1, 2, 3)},
    **{f"replication_pad{rank}d": partial(_mirror_pad, "edge") for rank in (1, 2, 3)},
    "unfold": _unfold,
    "diagonal": _diagonal,
    "as_strided": _as_strided,
    "as_strided_scatter": _as_strided_scatter,
    "index_select": _index_select,
    "index_copy.default": _index_copy,
    "index_add.default": _index_add,
    "embedding": _embedding,
    "gather": _gather,
    **dict.fromkeys(("scatter.src", "scatter.value"), partial(_scatter, False)),
    "scatter_add": partial(_scatter, True),
    **dict.fromkeys(("index", "_unsafe_index"), _index),
    **dict.fromkeys(("index_put", "_unsafe_index_put"), _index_put),
}
